package timers

import (
	"context"
	"errors"
	"sync"
	"time"
)

// This file detects calls that do not return, and lets their callers go on without them.
// A system call on a disk that hangs cannot be cancelled, so no call is ever abandoned: it keeps
// its locks, and finishes when the disk responds.

// patience is how long a call may delay the unrelated work that waits behind it.
const patience = 2 * time.Second

// ErrUnresponsive means that a call was not made, because an earlier one has run for longer than Unresponsive.
var ErrUnresponsive = errors.New("an earlier operation on it has not finished")

// Watchdog times the calls in progress on one disk. Its zero value is ready for use.
type Watchdog struct {
	started sync.Map // the start time of each *Call that is being timed
}

// Check returns ErrUnresponsive while a call has been timed for longer than Unresponsive.
func (w *Watchdog) Check() error {
	for _, start := range w.started.Range {
		if time.Since(start.(time.Time)) > Unresponsive {
			return ErrUnresponsive
		}
	}
	return nil
}

// Run makes a call that is expected to be short, unless Check fails.
func (w *Watchdog) Run(work func() error) error {
	return w.RunCall(func(*Call) error { return work() })
}

// RunCall is Run for a call that may turn out to be long.
func (w *Watchdog) RunCall(work func(*Call) error) error {
	if err := w.Check(); err != nil {
		return err
	}
	call := &Call{w, NewSignal()}
	w.started.Store(call, time.Now())
	defer call.ended.Wake()
	defer call.StopTiming()
	return work(call)
}

// Call is a call in progress.
type Call struct {
	watchdog *Watchdog
	ended    Signal
}

// StopTiming lets the rest of the call take any time. It reports whether the call was timed until now.
func (c *Call) StopTiming() bool {
	_, wasTimed := c.watchdog.started.LoadAndDelete(c)
	return wasTimed
}

// TimeInstead lets the rest of a timed call take any time. Until the call ends, the watchdog times a short probe of
// the disk every two seconds instead, which tells a slow call from a disk that hangs.
func (c *Call) TimeInstead(probe func() error) {
	if !c.StopTiming() {
		return
	}
	go func() {
		for !c.ended.Wait(context.Background(), patience) {
			_ = c.watchdog.Run(probe) // a probe that fails has not hung
		}
	}()
}

// Await returns the result of work. Every two seconds it asks giveUp whether to stop waiting, and
// work then goes on in the background.
func Await[T any](work func() T, giveUp func() bool) (result T, finished bool) {
	done := make(chan T, 1)
	go func() { done <- work() }()
	for {
		select {
		case result = <-done:
			return result, true
		case <-time.After(patience):
			if giveUp() {
				return result, false
			}
		}
	}
}

// Drain calls work for one item after another, until next reports that it has stopped. A call that
// takes more than two seconds goes on in the background, and Drain does not wait for it.
func Drain[T any](next func() (item T, stopped bool), work func(T)) {
	done := make(chan struct{})
	var loop func()
	loop = func() {
		for item, stopped := next(); !stopped; item, stopped = next() {
			successor := time.AfterFunc(patience, loop)
			if work(item); !successor.Stop() {
				return
			}
		}
		close(done)
	}
	go loop()
	<-done
}
