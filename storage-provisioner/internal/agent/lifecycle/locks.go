//go:build linux

package lifecycle

import "sync"

// volumeLocks has one lock for each PV name that is in use. No two volumes share a lock, as they
// would with hashed keys, because a volume on a root that hangs keeps its lock for any length of time.
type volumeLocks struct {
	mu     sync.Mutex
	byName map[string]*volumeLock
}

type volumeLock struct {
	sync.Mutex
	users int // those that hold it or wait for it; guarded by volumeLocks.mu
}

func (l *volumeLocks) lock(name string) (unlock func()) {
	l.mu.Lock()
	if l.byName == nil {
		l.byName = map[string]*volumeLock{}
	}
	if l.byName[name] == nil {
		l.byName[name] = &volumeLock{}
	}
	lock := l.byName[name]
	lock.users++
	l.mu.Unlock()

	lock.Lock()
	return func() {
		lock.Unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		if lock.users--; lock.users == 0 {
			delete(l.byName, name)
		}
	}
}
