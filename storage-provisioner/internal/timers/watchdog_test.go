package timers

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsFailOnlyWhileAnEarlierOneIsOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Watchdog
		respond, result := make(chan struct{}), make(chan error)
		go func() { result <- w.Run(func() error { <-respond; return io.EOF }) }()
		want := func(when string, want error) {
			called := false
			if err := w.Run(func() error { called = true; return nil }); !errors.Is(err, want) || called != (want == nil) {
				t.Errorf("%s: got %v, called %v", when, err, called)
			}
		}
		time.Sleep(Unresponsive - time.Second)
		want("before the limit", nil)
		time.Sleep(2 * time.Second)
		want("after the limit", ErrUnresponsive)
		close(respond)
		if err := <-result; !errors.Is(err, io.EOF) {
			t.Errorf("the overdue call gave %v", err)
		}
		want("after it has returned", nil)
	})
}

func TestAwaitGivesUpOnlyWhenToldTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, giveUp := range []bool{true, false} {
			got, finished := Await(func() int { time.Sleep(time.Hour); return 7 }, func() bool { return giveUp })
			if finished == giveUp || finished != (got == 7) {
				t.Errorf("with giveUp %v: got %d, %v", giveUp, got, finished)
			}
		}
		time.Sleep(time.Hour)
	})
}
