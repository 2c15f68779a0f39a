package kube

import (
	"testing"
	"time"
)

func TestRetriesStartWithinASecondAndStayFrequent(t *testing.T) {
	backoff := NewBackoff[string]()
	if first := backoff.When("claim"); first >= time.Second {
		t.Errorf("the first retry comes after %v", first)
	}
	for failure := range 1000 {
		if delay := backoff.When("claim"); delay <= 0 || delay > 10*time.Second {
			t.Fatalf("after %d failures the delay is %v", failure, delay)
		}
	}
}
