package timers

import (
	"errors"
	"io"
	"sync/atomic"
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
			if err := w.Run(func() error { called = true; return nil }); !errors.Is(err, want) ||
				called != (want == nil) {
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

func TestASlowCallIsOverdueOnlyWhileItsProbeIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Watchdog
		var hangs atomic.Bool
		var probes atomic.Int32
		want := func(when string, want error) {
			if time.Sleep(2 * Unresponsive); !errors.Is(w.Check(), want) {
				t.Errorf("%s: got %v", when, w.Check())
			}
		}
		_ = w.RunCall(func(call *Call) error {
			call.TimeInstead(func() error {
				for probes.Add(1); hangs.Load(); {
					time.Sleep(time.Second)
				}
				return nil
			})
			want("while the disk responds", nil)
			hangs.Store(true)
			want("while the disk hangs", ErrUnresponsive)
			hangs.Store(false)
			want("once it responds again", nil)
			return nil
		})
		synctest.Wait()
		before := probes.Load()
		if want("after the call", nil); probes.Load() != before {
			t.Error("the probes outlast the call")
		}
	})
}
