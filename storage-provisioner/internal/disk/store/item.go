//go:build linux

package store

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// A trash item is a directory and its record, which are side by side in the trash under one name.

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
	ok = ok && err == nil && validName(name) && len(name) <= maxItemName &&
		!strings.HasSuffix(name, recordSuffix) && !strings.HasSuffix(name, safefs.TempSuffix)
	return time.Unix(0, int64(nanoseconds)).UTC(), volume, ok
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

func (o operation) readItem(item string) (Record, error) {
	_, volume, _ := parseItem(item)
	return readRecord(o.trash, item, volume)
}

// useItem keeps other operations away from a trash item while act runs, and then updates the index with what act
// did to the item. users is the index's takers or its readers. For an orphan, item is "" and only act is called.
func (o operation) useItem(users map[string]int, item string, act func() error) error {
	if item == "" {
		return act()
	}
	o.ioMu.Lock()
	err := o.checkUnused(item)
	if err == nil {
		o.addUser(users, item, +1)
		defer o.addUser(users, item, -1)
		defer func() { _ = o.refresh(item) }() // after a failure, the next Rescan corrects the index
	}
	if o.ioMu.Unlock(); err != nil {
		return err
	}
	return act()
}

// checkUnused fails if a trash item has a taker or a reader. While the caller holds ioMu, the item gets none.
func (x *index) checkUnused(item string) error {
	defer x.lockToRead()()
	if _, _, ok := parseItem(item); !ok || x.takers[item] > 0 {
		return ErrGone
	} else if x.readers[item] > 0 {
		return ErrBeingRead
	}
	return nil
}

// withNewItem writes a record into the trash, and then calls move to put the data beside it. The record comes
// first, because Purge removes data that has none.
func (o operation) withNewItem(record Record, move func(item string) error) error {
	item := newItem(record.Volume)
	return o.useItem(o.takers, item, func() error {
		if err := o.writeRecord(o.trash, item, record); err != nil {
			return err
		}
		return move(item)
	})
}

// SetReferenced notes in a trash item's record that the cluster has begun or has ceased to refer to the item. A record
// with no Retention gets one. The index has the change even if the record cannot be written, so that a full disk can
// still be purged.
func (s *Store) SetReferenced(left Leftover, referenced bool) error {
	return s.run(func(o operation) error {
		if left.Retention == "" && left.Image.Size > 0 { // the release that wrote this record left the space reserved
			_ = o.useItem(o.readers, left.Item, func() error {
				return o.inImage(o.trash, left.Item, left.Record, image.Volume.Unreserve)
			})
		}
		o.ioMu.Lock()
		defer o.ioMu.Unlock()
		indexed := o.leftovers[left.Item]
		if indexed == nil || errors.Is(o.checkUnused(left.Item), ErrGone) {
			return ErrGone
		}
		record, err := o.recordOf(left)
		if err != nil {
			return err
		}
		if record.Referenced = referenced; !referenced {
			record.ReferencedUntil = time.Now().UTC()
		}
		updated := *indexed
		updated.Referenced, updated.ReferencedUntil, updated.Retention = referenced, record.ReferencedUntil,
			cmp.Or(record.Retention, o.Retention)
		o.setLeftover(left.Item, &updated, parts{data: true, record: true})
		return o.writeRecord(o.trash, left.Item, record)
	})
}
