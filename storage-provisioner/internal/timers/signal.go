package timers

import (
	"context"
	"time"
)

// Signal wakes a loop that also runs periodically. Make it with a capacity of one, so that no wake-up is lost.
type Signal chan struct{}

// Wake never blocks.
func (s Signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns after a Wake, after the longest time, or when ctx ends.
func (s Signal) Wait(ctx context.Context, longest time.Duration) (woken bool) {
	select {
	case <-s:
		return true
	case <-ctx.Done():
	case <-time.After(longest):
	}
	return false
}
