package kube

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

// FirstRetryPause is the first pause of Retry.
const FirstRetryPause = 500 * time.Millisecond

const retryLogPeriod = time.Minute

// Retry repeats call for as long as retry accepts its error, with pauses that grow to
// slowest, and logs that once a minute.
func Retry[T any](ctx context.Context, what string, slowest time.Duration, retry func(error) bool, call func() (T, error)) (T, error) {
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

// Wake wakes whoever waits on a channel of size one, and never blocks.
func Wake(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Sleep reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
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
