package leader

import "time"

// waitState says what an object is waiting for, and since when.
type waitState struct {
	reason string
	since  time.Time
}

// waitTimer measures, across reconciles, how long one object has been waiting for the same reason.
type waitTimer struct {
	waitState
	save         func(waitState)
	requeueAfter func(time.Duration)
}

// resumeTimer returns the timer for one reconcile of a task. The wait ends unless that reconcile calls waited.
func (l *leader) resumeTimer(t task) *waitTimer {
	state := l.waits[t]
	delete(l.waits, t)
	return &waitTimer{
		waitState:    state,
		save:         func(state waitState) { l.waits[t] = state },
		requeueAfter: func(d time.Duration) { l.queue.AddAfter(t, d) },
	}
}

// waited reports whether the object has been waiting for this reason for d. If not, it is requeued for that time.
func (t *waitTimer) waited(reason string, d time.Duration) bool {
	if t.reason != reason {
		t.waitState = waitState{reason, time.Now()}
	}
	t.save(t.waitState)
	left := d - time.Since(t.since)
	if left > 0 {
		t.requeueAfter(left)
	}
	return left <= 0
}
