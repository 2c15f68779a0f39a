package kube

import (
	"context"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestAKeyThatHangsBlocksOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		calls, respond := map[string]int{}, make(chan struct{})
		queue := NewQueue(func(_ context.Context, key string) error {
			mu.Lock()
			calls[key]++
			mu.Unlock()
			if key != "healthy" {
				<-respond
			}
			return nil
		})
		want := func(want map[string]int) {
			time.Sleep(time.Minute)
			mu.Lock()
			defer mu.Unlock()
			if !maps.Equal(calls, want) {
				t.Errorf("got %v, want %v", calls, want)
			}
		}
		go queue.RunPastSlowKeys(t.Context())
		for _, key := range []string{"a", "b", "healthy"} {
			queue.Add(key)
		}
		want(map[string]int{"a": 1, "b": 1, "healthy": 1})
		queue.Add("a")
		queue.Add("healthy")
		want(map[string]int{"a": 1, "b": 1, "healthy": 2})
		close(respond)
		want(map[string]int{"a": 2, "b": 1, "healthy": 2})
	})
}
