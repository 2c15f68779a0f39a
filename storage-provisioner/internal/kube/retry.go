package kube

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// FirstRetryPause is the first pause of Retry.
const FirstRetryPause = 500 * time.Millisecond

const retryLogPeriod = time.Minute

// Retry repeats call for as long as retry accepts its error, with pauses that grow to
// slowest, and logs that once a minute.
func Retry[T any](
	ctx context.Context, what string, slowest time.Duration, retry func(error) bool, call func() (T, error),
) (T, error) {
	var logged time.Time
	for pause := FirstRetryPause; ; pause = min(2*pause, slowest) {
		result, err := call()
		if err == nil || ctx.Err() != nil || !retry(err) {
			return result, err
		}
		if time.Since(logged) > retryLogPeriod {
			klog.ErrorS(err, "Cannot go on yet; trying again", "step", what)
			logged = time.Now()
		}
		if !Sleep(ctx, pause) {
			return result, ctx.Err()
		}
	}
}

// Sleep reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timers.Signal(nil).Wait(ctx, d)
	return ctx.Err() == nil
}

// Poll calls done now and after each pause, and reports whether that became true before the timeout or the end of ctx.
func Poll(ctx context.Context, pause, timeout time.Duration, done func() bool) bool {
	return wait.PollUntilContextTimeout(ctx, pause, timeout, true, func(context.Context) (bool, error) {
		return done(), nil
	}) == nil
}

// ErrorLog logs an error when it first occurs or changes, and not each time that it repeats.
type ErrorLog struct{ last string }

// Report takes nil once the error is over.
func (l *ErrorLog) Report(err error, message string) {
	if err == nil {
		l.last = ""
	} else if err.Error() != l.last {
		l.last = err.Error()
		klog.ErrorSDepth(1, err, message)
	}
}

// RetryThrottled sends a request again for as long as the API server answers 429, which means that it has not acted on
// the request. client-go alone gives up after a few attempts, and at once if the answer has no Retry-After.
// Only the end of the request's context stops the attempts.
func RetryThrottled(next http.RoundTripper) http.RoundTripper { return throttleRetrier{next} }

type throttleRetrier struct{ next http.RoundTripper }

func (t throttleRetrier) RoundTrip(request *http.Request) (*http.Response, error) {
	for attempt := request; ; {
		response, err := t.next.RoundTrip(attempt)
		canResend := request.GetBody != nil || request.Body == nil || request.Body == http.NoBody
		if err != nil || response.StatusCode != http.StatusTooManyRequests || !canResend {
			return response, err
		}
		_ = response.Body.Close()
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		if !Sleep(request.Context(), max(time.Duration(seconds)*time.Second, firstRetry)) {
			return nil, fmt.Errorf("the API server is overloaded and answers 429 Too Many Requests (%w)",
				context.Cause(request.Context()))
		}
		if attempt = request.Clone(request.Context()); request.GetBody != nil {
			if attempt.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

func (t throttleRetrier) WrappedRoundTripper() http.RoundTripper { return t.next }
