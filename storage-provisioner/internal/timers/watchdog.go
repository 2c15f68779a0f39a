package timers

import (
	"container/list"
	"errors"
	"sync"
	"time"
)

// This file detects calls that do not return, and lets their callers go on without them.
// A system call on a disk that hangs cannot be cancelled, so no call is ever abandoned: it keeps
// its locks, and finishes when the disk responds.

const (
	// patience is how long a call may delay the unrelated work that waits behind it.
	patience = 2 * time.Second
)

// ErrUnresponsive means that a call was not made, because an earlier one has run for longer than Unresponsive.
var ErrUnresponsive = errors.New("an earlier operation on it has not finished")

// Watchdog tracks the calls in progress on one disk. Its zero value is ready for use.
type Watchdog struct {
	mu      sync.Mutex
	started list.List // the start time of each call, oldest first
}

// Check returns ErrUnresponsive while a call has been running for longer than Unresponsive.
func (w *Watchdog) Check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if oldest := w.started.Front(); oldest != nil && time.Since(oldest.Value.(time.Time)) > Unresponsive {
		return ErrUnresponsive
	}
	return nil
}

// Run makes a call that is expected to be short, unless Check fails.
func (w *Watchdog) Run(call func() error) error {
	if err := w.Check(); err != nil {
		return err
	}
	w.mu.Lock()
	entry := w.started.PushBack(time.Now())
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.started.Remove(entry)
	}()
	return call()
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
