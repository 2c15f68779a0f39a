package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const defaultRequestTimeout = 30 * time.Second

// timeoutFlag takes what kubectl's --request-timeout takes: a duration, or a number of seconds.
type timeoutFlag time.Duration

func (t *timeoutFlag) Set(value string) error {
	timeout, err := clientcmd.ParseTimeout(text.Fold(value))
	if err != nil || timeout < 0 {
		return errors.New("use a time such as 30s or 2m, or 0 for no limit")
	}
	*t = timeoutFlag(timeout)
	return nil
}

func (t *timeoutFlag) String() string { return time.Duration(*t).String() }

func (*timeoutFlag) Type() string { return "duration" }

// limit applies the timeout to a transport. rest.Config.Timeout would also count the time that a credential plugin
// takes, and such a plugin may wait for its user to log in. For an exec, the limit ends once the stream is open.
func (t *timeoutFlag) limit(next http.RoundTripper) http.RoundTripper {
	if *t == 0 {
		return next
	}
	return timeLimiter{next, time.Duration(*t)}
}

type timeLimiter struct {
	next    http.RoundTripper
	timeout time.Duration
}

func (l timeLimiter) RoundTrip(request *http.Request) (*http.Response, error) {
	late := fmt.Errorf("the request took longer than the --request-timeout of %v", l.timeout)
	ctx, cancel := context.WithTimeoutCause(request.Context(), l.timeout, late)
	response, err := l.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		if errors.Is(context.Cause(ctx), late) && !errors.Is(err, late) {
			err = late // HTTP/2 does not return a context's cause
		}
		cancel()
		return nil, err
	}
	response.Body = cancelOnClose{response.Body, cancel}
	return response, nil
}

func (l timeLimiter) WrappedRoundTripper() http.RoundTripper { return l.next }

// cancelOnClose keeps a request's context alive while its response is being read.
type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
