package timers

import (
	"context"
	"time"
)

// Signal wakes a loop that also runs periodically.
type Signal chan struct{}

// NewSignal returns a Signal that keeps one Wake for the next Wait.
func NewSignal() Signal { return make(Signal, 1) }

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
