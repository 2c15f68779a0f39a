//go:build linux

package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

// Leftover is data that has no PV: an item of the trash, or an orphan.
type Leftover struct {
	Record               // without the claim's labels and annotations
	Item       string    // "" for an orphan
	Deleted    time.Time // zero for an orphan
	Unrecorded bool      // all that is known of it is its path
	Err        error     // why its record cannot be read
}

// Trashed lists what could be restored from the trash, oldest first.
func (s *Store) Trashed() (found []Leftover, err error) {
	l, err := s.enter()
	if err != nil {
		return nil, err
	}
	defer l.close()
	items, err := s.looseItems(l)
	found, listed := slices.Grow(found, len(items)), make(map[string]bool, len(items))
	for _, i := range items {
		if !i.data || !i.record {
			continue
		}
		left := s.summarize(l.trash, i.name, i.volume)
		if left.Item, left.Deleted = i.name, i.deleted; !errors.Is(left.Err, fs.ErrNotExist) {
			found, listed[i.name] = append(found, left), true
		}
	}
	for key := range s.summaries.Range {
		if _, _, isItem := parseItem(key.(string)); isItem && !listed[key.(string)] {
			s.summaries.Delete(key)
		}
	}
	return found, err
}

// Orphans lists the committed volumes that have no PV, and then the directories that are where a
// volume would be and that no record covers. Only the caller can know if a PV points at any of them.
func (s *Store) Orphans(hasPV func(volume string) bool) (found []Leftover, err error) {
	l, err := s.enter()
	if err != nil {
		return nil, err
	}
	defer l.close()
	for _, volume := range s.Committed() {
		if hasPV(volume) {
			continue
		}
		if left := s.summarize(l.volumes, volume, volume); !errors.Is(left.Err, fs.ErrNotExist) {
			found = append(found, left)
		}
	}
	namespaces, err := l.root.names()
	for _, namespace := range namespaces {
		found = append(found, s.unrecordedIn(l, namespace)...)
	}
	return found, err
}

func (s *Store) unrecordedIn(l layout, namespace string) (found []Leftover) {
	if !validPath(namespace) {
		return nil
	}
	folder, err := l.root.openAcrossMounts(namespace)
	if err != nil {
		return nil
	}
	defer folder.close()
	entries, _ := folder.file.ReadDir(0)
	for _, entry := range entries {
		if p := path.Join(namespace, entry.Name()); entry.IsDir() && !s.Covers(p) {
			claim, _, _ := strings.Cut(entry.Name(), "_")
			found = append(found, Leftover{Record: Record{Volume: s.nameFor(p), Path: p, Claim: Claim{Namespace: namespace, Name: claim}}, Unrecorded: true})
		}
	}
	return found
}

// nameFor stands in for the PV's name of a directory that has no record.
func (s *Store) nameFor(path string) string {
	sum := sha256.Sum256([]byte(s.id + "/" + path))
	return fmt.Sprintf("dir-%x", sum[:6])
}

// summarize reads a good record only once. A bad one may be repaired.
func (s *Store) summarize(folder dir, name, volume string) Leftover {
	if record, ok := s.summaries.Load(name); ok {
		return Leftover{Record: record.(Record)}
	}
	record, err := readRecord(folder, name+recordSuffix, volume)
	record.Volume, record.Claim.Labels, record.Claim.Annotations = volume, nil, nil
	if err == nil {
		s.summaries.Store(name, record)
	}
	return Leftover{Record: record, Err: err}
}

// ClaimOf returns all that is known of a leftover's claim.
func (s *Store) ClaimOf(left Leftover) (Claim, error) {
	l, err := s.enter()
	if err != nil {
		return Claim{}, err
	}
	defer l.close()
	record, err := s.recordOf(l, left)
	return record.Claim, err
}

func (s *Store) recordOf(l layout, left Leftover) (record Record, err error) {
	switch {
	case left.Unrecorded:
		record = left.Record
	case left.Item != "":
		record, err = readRecord(l.trash, left.Item+recordSuffix, left.Volume)
	default:
		record, err = s.peek(l, left.Volume)
	}
	return record, missingIsGone(err)
}

// Discard gives a leftover up to the next Purge. Of an adopted directory it drops the record, but
// only once somebody else has removed the directory.
func (s *Store) Discard(left Leftover) error {
	if left.Item != "" {
		return s.Condemn(left.Item)
	}
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	if left.Unrecorded {
		return s.trash(l, "", left.Path, newItem(""))
	}
	item := newItem(left.Volume)
	err = s.trashRecorded(l, left.Volume, left.Path, item)
	if errors.Is(err, ErrAdopted) && errors.Is(lookAt(l.root, left.Path), fs.ErrNotExist) {
		return s.abandon(l, left.Record)
	} else if err != nil {
		return missingIsGone(err)
	}
	s.step()
	return s.Condemn(item)
}
