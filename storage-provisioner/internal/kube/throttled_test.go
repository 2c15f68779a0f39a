package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// scriptedServer gives its answers in order, and then repeats the last answer.
type scriptedServer struct {
	statuses   []int
	retryAfter string
	bodies     []string
}

func (s *scriptedServer) RoundTrip(request *http.Request) (*http.Response, error) {
	status := s.statuses[min(len(s.bodies), len(s.statuses)-1)]
	body, err := io.ReadAll(request.Body)
	s.bodies = append(s.bodies, string(body))
	return &http.Response{
		StatusCode: status, Header: http.Header{"Retry-After": {s.retryAfter}}, Body: http.NoBody,
	}, err
}

func (s *scriptedServer) post(ctx context.Context, body io.Reader) (status int, err error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/", body)
	response, err := RetryThrottled(s).RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func TestAThrottledWriteIsSentAgainInFull(t *testing.T) {
	for retryAfter, pause := range map[string]time.Duration{"3": 3 * time.Second, "": firstRetry, "-1": firstRetry} {
		synctest.Test(t, func(t *testing.T) {
			server := &scriptedServer{statuses: append(slices.Repeat([]int{429}, 20), 201), retryAfter: retryAfter}
			start := time.Now() // by the test's fake clock
			status, err := server.post(t.Context(), strings.NewReader("claim"))
			if status != 201 || !slices.Equal(server.bodies, slices.Repeat([]string{"claim"}, 21)) ||
				time.Since(start) != 20*pause {
				t.Errorf("Retry-After %q: got %d, %v after %v, with the bodies %q",
					retryAfter, status, err, time.Since(start), server.bodies)
			}
		})
	}
}

func TestOtherRequestsAreSentOnce(t *testing.T) {
	// The server may have acted on the first request. The second has a body that can be read only once.
	for want, body := range map[int]io.Reader{
		503: strings.NewReader("claim"), 429: io.MultiReader(strings.NewReader("claim")),
	} {
		if status, err := (&scriptedServer{statuses: []int{want, 201}}).post(t.Context(), body); status != want {
			t.Errorf("got %d, %v, want %d", status, err, want)
		}
	}
}

func TestThrottlingEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := (&scriptedServer{statuses: []int{429}}).post(ctx, strings.NewReader("claim"))
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "429") {
			t.Errorf("got %v", err)
		}
	})
}
