//go:build linux

package store

// withHold keeps other operations away from a trash item while act runs, and then updates the index
// with what act did to the item. An orphan has no item to hold.
func (s *Store) withHold(l layout, item string, act func() error) error {
	if item == "" {
		return act()
	} else if err := s.beginHold(item); err != nil {
		return err
	}
	defer s.locked(func() {
		_ = s.refreshItem(l, item) // after a failure, the next Rescan corrects the index
		s.index.setHold(item, -1)
	})
	return act()
}

// hold is withHold for a hold that outlasts one operation.
func (s *Store) hold(item string) (release func(), err error) {
	return func() {
		_ = s.withUnwatchedLayout(func(l layout) (err error) { // after a failure, the next Rescan corrects the index
			s.locked(func() { err = s.refreshItem(l, item) })
			return err
		})
		s.locked(func() { s.index.setHold(item, -1) })
	}, s.beginHold(item)
}

func (s *Store) beginHold(item string) (err error) {
	s.locked(func() {
		if err = s.index.checkFree(item); err == nil {
			s.index.setHold(item, +1)
		}
	})
	return err
}

// checkFree returns ErrGone if a trash item is held. The caller holds ioMu.
func (x *index) checkFree(item string) error {
	if _, _, ok := parseItem(item); !ok || x.held[item] > 0 {
		return ErrGone
	} else if x.reading[item] {
		return ErrBeingRead
	}
	return nil
}
