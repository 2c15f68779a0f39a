//go:build linux

package store

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// maxItemName leaves room in a file's name for the suffixes.
const maxItemName = 240

// ErrGone means that data which was listed has since been purged, or taken by another claim.
var ErrGone = errors.New("it has just been purged, or restored for another claim")

// item is a name in the trash, <nanoseconds>_<PV name>, that a directory or a record or both have.
type item struct {
	name, volume string
	deleted      time.Time
	data, record bool
}

// lastStamp keeps the names of two items apart, however coarse the clock is.
var lastStamp atomic.Int64

func newItem(volume string) string {
	for {
		last := lastStamp.Load()
		if stamp := max(time.Now().UnixNano(), last+1); lastStamp.CompareAndSwap(last, stamp) {
			return strconv.FormatInt(stamp, 10) + "_" + volume
		}
	}
}

func parseItem(name string) (deleted time.Time, volume string, ok bool) {
	stamp, volume, ok := strings.Cut(name, "_")
	nanoseconds, err := strconv.ParseUint(stamp, 10, 63)
	ok = ok && err == nil && checkName(name) == nil && len(name) <= maxItemName &&
		!strings.HasSuffix(name, recordSuffix) && !strings.HasSuffix(name, tempSuffix)
	return time.Unix(0, int64(nanoseconds)).UTC(), volume, ok
}

// listItems returns the oldest first. It passes over files that the store did not put there.
func listItems(l layout) (items []item, err error) {
	files, err := l.trash.names()
	seen := make(map[string]int, len(files))
	for _, file := range files {
		name, isRecord := strings.CutSuffix(file, recordSuffix)
		deleted, volume, ok := parseItem(name)
		if !ok {
			continue
		}
		if _, known := seen[name]; !known {
			seen[name], items = len(items), append(items, item{name: name, volume: volume, deleted: deleted})
		}
		i := &items[seen[name]]
		i.data, i.record = i.data || !isRecord, i.record || isRecord
	}
	slices.SortFunc(items, func(a, b item) int { return a.deleted.Compare(b.deleted) })
	return items, err
}

// looseItems leaves out those that an operation is in the middle of.
func (s *Store) looseItems(l layout) ([]item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	items, err := listItems(l)
	if err != nil {
		// In half a listing, an item may seem to have no record.
		return nil, err
	}
	return slices.DeleteFunc(items, func(i item) bool {
		_, recordIsToFollow := s.index.entries[i.volume]
		return s.index.held[i.name] > 0 || recordIsToFollow && !i.record
	}), nil
}

// hold keeps every other operation off an item until release is called.
func (s *Store) hold(item string) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index.held[item] > 0 {
		return nil, ErrGone
	}
	add(s.index.held, item, +1)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		add(s.index.held, item, -1)
	}, nil
}

func missingIsGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNoRecord) {
		return ErrGone
	}
	return err
}
