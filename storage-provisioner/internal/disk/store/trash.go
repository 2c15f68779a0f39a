//go:build linux

package store

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Trash moves a volume, and then its record, into the trash. Unless the Retention has changed, that takes two renames
// and no free space. The path, which the caller takes from the PV, must match the record's. A sized volume is detached.
func (s *Store) Trash(volume, path string) error {
	// Unmounting writes back the volume's cache, which can take longer than the watchdog allows.
	if s.sizedAt(path).Volume == volume {
		if err := s.Detach(volume); errors.Is(err, image.ErrInUse) {
			return err
		}
	}
	return s.withRecord(volume, func(l layout, record Record) error {
		if earlier := record.Retention; earlier != s.Retention {
			// A record with no retention gets one in the trash, so only a record with a wrong one has to wait for room.
			record.Retention = s.Retention
			if err := s.save(l, record); err != nil && earlier != "" {
				return err
			}
		}
		return s.checkAndTrash(l, record, path, newItem(volume))
	})
}

func (s *Store) checkAndTrash(l layout, record Record, path, item string) error {
	switch {
	case record.Path != path:
		return fmt.Errorf("the PV points at %q, but the volume's metadata file names %q", l.root.Path(path), l.root.Path(record.Path))
	case record.NeverDelete:
		return ErrNeverDelete
	}
	return s.trash(l, record, item)
}

// TrashUnrecorded moves a directory that no record covers into the trash, and writes a record of its
// PV there.
func (s *Store) TrashUnrecorded(path, volume string, created time.Time, claim Claim) error {
	if !validPath(path) {
		return invalidPath(path)
	}
	if _, _, ok := parseItem(newItem(volume)); !ok || volume == "" {
		volume = s.standInName(path)
	}
	item, record := newItem(volume), newRecord(volume, path, claim, Origin{})
	record.Created = created
	return s.withLayout(func(l layout) error {
		return s.withHold(l, item, func() error {
			if err := s.writeRecord(l, l.trash, item+recordSuffix, record); err != nil {
				return err
			}
			s.step()
			err := s.trash(l, newRecord("", path, claim, Origin{}), item)
			if moved, statErr := l.trash.Exists(item); !moved && statErr == nil {
				_ = l.trash.Unlink(item + recordSuffix) // if this fails, Purge removes the record
			}
			return err
		})
	})
}

// trash moves a volume into the trash durably. For an unrecorded directory, record.Volume is empty.
func (s *Store) trash(l layout, record Record, item string) error {
	if record.Image.Size > 0 {
		defer s.lockImage(record.Path)()
	}
	if err := s.checkUnfenced(record.Path); err != nil {
		return err
	} else if err := s.detach(l, record); err != nil {
		return err
	}
	s.unreserve(record, l.root, record.Path)
	if err := s.moveToTrash(l, record, item); err != nil {
		return err
	}
	return l.trash.File.Sync()
}

func (s *Store) moveToTrash(l layout, record Record, item string) error {
	s.ioMu.Lock()
	defer s.ioMu.Unlock()
	others := s.index.overlaps(record.Path)
	if record.Volume != "" {
		others--
	}
	if others > 0 {
		return l.root.Wrap("remove", record.Path, ErrOverlap)
	}
	move := func(parent safefs.Dir, name string) error { return parent.MoveDirectory(name, l.trash, item) }
	if err := l.root.InParent(record.Path, move); err == nil {
		s.index.setLeftover(item, nil, parts{data: true})
	} else if exists, statErr := l.root.Exists(record.Path); exists || statErr != nil {
		// The error alone does not tell a missing volume from a trash folder that was just removed.
		return err
	} else {
		// An earlier call may have moved the data and then failed to move the record.
		for earlier, found := range s.index.incomplete {
			if _, volume, _ := parseItem(earlier); volume == record.Volume && found.data {
				item = earlier
			}
		}
	}
	s.step()
	s.removeEmptyParents(l, record.Path)
	s.step()
	if record.Volume == "" {
		s.refreshUnrecorded(l, record.Path)
		return nil
	}
	return s.moveRecordToTrash(l, record.Volume, item)
}

// moveRecordToTrash puts a volume's record beside its data in the trash. The caller holds ioMu.
func (s *Store) moveRecordToTrash(l layout, volume, item string) error {
	if err := l.folderOf(s.Phase(volume)).Rename(volume+recordSuffix, l.trash, item+recordSuffix); err != nil {
		return err
	}
	_ = s.refreshItem(l, item) // after a failure, the next Rescan corrects the index
	s.setRecord(l, volume, NoRecord, Record{}, nil)
	return nil
}

// finishTrashing indexes the incomplete trash items for Open, and moves the records whose data
// reached the trash just before a crash.
func (s *Store) finishTrashing(l layout, items map[string]parts) {
	var newest string
	for item, found := range items {
		if newest = max(newest, item); found.data == found.record {
			continue
		}
		s.index.setLeftover(item, nil, found)
		_, volume, _ := parseItem(item)
		if e := s.entry(volume); found.data && e.phase != NoRecord && !e.unreadable {
			if exists, err := l.root.Exists(e.path); !exists && err == nil {
				s.removeEmptyParents(l, e.path)
				s.problems = append(s.problems, s.moveRecordToTrash(l, volume, item))
			}
		}
	}
	// If TrashUnrecorded was interrupted, the newest item may have left an empty folder behind.
	if record, err := readItem(l, newest); err == nil {
		s.removeEmptyParents(l, record.Path)
	}
}

// maxItemName leaves room in a file's name for the suffixes.
const maxItemName = 240

// parts says which of a trash item's two files exist.
type parts struct{ data, record bool }

// lastStamp keeps the names of trash items unique, however coarse the clock is.
var lastStamp atomic.Int64

// newItem returns a name for a trash item: <nanoseconds>_<PV name>.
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
		!strings.HasSuffix(name, recordSuffix) && !strings.HasSuffix(name, safefs.TempSuffix)
	return time.Unix(0, int64(nanoseconds)).UTC(), volume, ok
}

func readItem(l layout, item string) (Record, error) {
	_, volume, _ := parseItem(item)
	return readRecord(l.trash, item+recordSuffix, volume)
}

// itemsOf groups a listing of the trash by item. It ignores files that the store did not put there.
func itemsOf(files []string) map[string]parts {
	items := make(map[string]parts, len(files)/2)
	for _, file := range files {
		item, isRecord := strings.CutSuffix(file, recordSuffix)
		if _, _, ok := parseItem(item); ok {
			items[item] = parts{items[item].data || !isRecord, items[item].record || isRecord}
		}
	}
	return items
}
