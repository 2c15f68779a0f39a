//go:build linux

package store

import (
	"cmp"
	"errors"
	"io/fs"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Rescan updates the index with changes that other programs or an administrator made to the root.
// It does not read a record again that it has read successfully. It is safe beside any other call:
// its listings only suggest what may differ, and each difference is checked again under ioMu.
func (s *Store) Rescan() error {
	return s.run(func(o operation) error {
		keys, err := o.listKeys()
		// The first scan of a large trash can take long, so each of its steps is timed separately.
		o.StopTiming()
		o.keepDifferences(keys)
		for key := range keys {
			err = cmp.Or(o.watchdog.Run(func() error { return o.refresh(key) }), err)
		}
		o.scanned.CompareAndSwap(false, err == nil)
		return err
	})
}

// IsScanned reports whether a Rescan has succeeded, so that the trash and the orphans are known.
func (s *Store) IsScanned() bool { return s.scanned.Load() }

// listKeys returns the keys for index.leftovers that are on the disk. An incomplete trash item has the value false.
func (o operation) listKeys() (map[string]bool, error) {
	trash, trashErr := o.trash.Names()
	records, recordsErr := o.volumes.Names()
	namespaces, rootErr := o.root.Names()
	keys := map[string]bool{}
	for item, found := range itemsOf(trash) {
		keys[item] = found.data && found.record
	}
	for _, volume := range withSuffix(records, recordSuffix) {
		keys[volume+recordSuffix] = true
	}
	for _, namespace := range namespaces {
		if localPathName.MatchString(namespace) {
			put(keys, namespace, !o.Covers(namespace))
		} else if folder, err := o.root.OpenAcrossMounts(namespace); err == nil {
			entries, _ := folder.File.ReadDir(0)
			folder.Close()
			for _, entry := range entries {
				if path := namespace + "/" + entry.Name(); entry.IsDir() && validPath(namespace) && !o.Covers(path) {
					keys[path] = true
				}
			}
		}
	}
	return keys, errors.Join(trashErr, recordsErr, rootErr)
}

// keepDifferences turns the result of listKeys into the keys for which the index may be out of date.
func (s *Store) keepDifferences(keys map[string]bool) {
	uncommitted := s.Uncommitted()
	defer s.lockToRead()()
	for key, left := range s.leftovers {
		put(keys, key, !keys[key] || left.Err != nil)
	}
	for item := range s.incomplete {
		keys[item] = true
	}
	for _, volume := range uncommitted {
		keys[volume+recordSuffix] = true
	}
}

// refresh updates the index for one of its keys.
func (o operation) refresh(key string) error {
	defer o.lockIO()()
	volume, isRecord := strings.CutSuffix(key, recordSuffix)
	switch e := o.entry(volume); {
	case strings.Contains(key, "/"), localPathName.MatchString(key):
		o.refreshUnrecorded(key)
	case !isRecord:
		return o.refreshItem(key)
	case e.unreadable || !e.phase.Uncommitted(): // a new volume is indexed before its record is written
		_, _ = o.refreshRecord(volume) // the volume's Leftover carries the error
	}
	return nil
}

// reload reads a volume's record from the disk, where it may have been repaired or removed by hand.
func (o operation) reload(volume string) (Record, error) {
	if o.Phase(volume) == NoRecord {
		return Record{}, ErrNoRecord
	}
	defer o.lockIO()()
	return o.refreshRecord(volume)
}

// The methods below update the index from the disk. Their caller holds ioMu. Every change to the
// disk is followed by one of them, so the last update always reflects the last change.

func (o operation) refreshRecord(volume string) (Record, error) {
	e := o.entry(volume)
	record, err := readRecord(o.folderOf(e.phase), volume, volume)
	rejected := errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewerFormat)
	// A record that was readable before keeps its entry, which still protects its path.
	wasReadable := e.phase != NoRecord && !e.unreadable
	if errors.Is(err, fs.ErrNotExist) {
		o.forget(volume)
		return record, ErrNoRecord
	} else if err == nil || rejected && !wasReadable {
		o.setRecord(volume, cmp.Or(e.phase, Committed), record, err)
	}
	return record, err
}

func (o operation) setRecord(volume string, phase Phase, record Record, err error) {
	oldPath := o.PathOf(volume)
	if o.setEntry(volume, phase, record, err); oldPath != record.Path {
		o.refreshUnrecorded(oldPath)
		o.refreshUnrecorded(record.Path)
	}
}

func (o operation) forget(volume string) { o.setRecord(volume, NoRecord, Record{}, nil) }

func (o operation) refreshItem(item string) error {
	hasData, dataErr := o.trash.Exists(item)
	hasRecord, recordErr := o.trash.Exists(item + recordSuffix)
	if err := cmp.Or(dataErr, recordErr); err != nil {
		return err
	}
	left := o.leftovers[item]
	if !hasData || !hasRecord {
		left = nil
	} else if left == nil || left.Err != nil {
		deleted, volume, _ := parseItem(item)
		record, err := o.readItem(item)
		left = newLeftover(volume, record, err)
		left.Item, left.Deleted, left.Empty = item, deleted,
			o.inVolume(o.trash, item, record, image.Volume.CheckEmpty) == nil
	}
	o.setLeftover(item, left, parts{hasData, hasRecord})
	return nil
}

// refreshUnrecorded checks whether the <namespace>/<name> or the localPathName at the start of path is an
// unrecorded directory. If path is another top-level folder, it checks the unrecorded directories known to be in it.
func (o operation) refreshUnrecorded(path string) {
	switch elements := strings.Split(path, "/"); {
	case path == "":
		return
	case localPathName.MatchString(elements[0]):
		path = elements[0]
	case len(elements) > 1:
		path = elements[0] + "/" + elements[1]
	default:
		for key := range o.leftovers {
			if strings.HasPrefix(key, path+"/") {
				o.refreshUnrecorded(key)
			}
		}
		return
	}
	var left *Leftover
	if !o.Covers(path) && !safefs.IsNoDirectory(o.root.CheckDirectory(path)) {
		left = newLeftover(o.standInName(path), Record{Path: path}, nil)
		left.Unrecorded = true
	}
	o.setLeftover(path, left, parts{})
}
