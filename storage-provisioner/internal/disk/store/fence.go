//go:build linux

package store

import (
	"fmt"
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// A fenced volume's directory is beside its record, under the PV's name and this suffix. An empty file
// is at the volume's path meanwhile, so the kubelet can neither mount the path nor create it.
const fencedSuffix = ".fenced"

// Fence durably takes a volume's directory from its path, so that no new pod can mount it. A pod that has it keeps it.
func (s *Store) Fence(volume string) error {
	return s.withLockedRecord(volume, func(l layout, record Record) error {
		if s.IsFenced(volume) {
			return ErrFenced
		}
		return s.fence(l, record)
	})
}

// fence must be called with the image's lock.
func (s *Store) fence(l layout, record Record) error {
	if record.NeverDelete {
		return ErrNeverDelete
	} else if s.CoveredByOther(record.Volume, record.Path) {
		return l.root.Wrap("fence", record.Path, ErrOverlap)
	} else if err := checkUsable(l.root, record.Path); err != nil {
		return err
	}
	s.setFenced(record.Volume, true)
	if record.Kind == image.KindBlock {
		if err := s.Host.Links.Remove(record.Volume); err != nil {
			return err
		}
	}
	s.step()
	return l.root.InParent(record.Path, func(parent safefs.Dir, name string) error {
		return parent.SwapWithFile(name, l.volumes, record.Volume+fencedSuffix)
	})
}

// Unfence reverses Fence, also one that failed, and attaches a sized volume.
func (s *Store) Unfence(volume string) error {
	if !s.IsFenced(volume) {
		return nil
	}
	return s.withUnwatchedLayout(func(l layout) error {
		path, fenced := s.PathOf(volume), volume+fencedSuffix
		if err := s.finishExchange(l, volume); err != nil {
			return err
		}
		err := l.volumes.CheckDirectory(fenced)
		if err == nil {
			err = s.inEnsuredParent(l, path, func(parent safefs.Dir, name string) error {
				_ = parent.Rmdir(name) // the kubelet creates an empty directory if somebody has removed the file
				s.step()
				return l.volumes.SwapWithFile(fenced, parent, name)
			})
		} else if safefs.IsNoDirectory(err) {
			err = nil
		}
		if err != nil {
			return err
		}
		s.step()
		_ = l.volumes.Unlink(fenced) // if this fails, Open removes the file
		s.setFenced(volume, false)
		return s.attach(l, s.sizedAt(path))
	})
}

// IsFenced reports whether a volume is fenced, from memory.
func (s *Store) IsFenced(volume string) bool {
	return query(s, func(x *index) bool { return x.fenced[volume] })
}

func (s *Store) setFenced(volume string, fenced bool) {
	s.index.setFlag(s.index.fenced, volume, fenced)
}

func (s *Store) checkUnfenced(path string) error {
	return query(s, func(x *index) error {
		if slices.ContainsFunc(x.at[path], func(volume string) bool { return x.fenced[volume] }) {
			return ErrFenced
		}
		return nil
	})
}

// detachFenced fails with image.ErrInUse if anything still holds a sized volume.
func (s *Store) detachFenced(l layout, record Record) error {
	if !s.IsFenced(record.Volume) {
		return fmt.Errorf("volume %s has not been blocked against new mounts", record.Volume)
	}
	return s.backendOf(record).Detach(l.volumes, record.Volume+fencedSuffix)
}

// loadFences takes a listing of the volumes' folder. It finishes what a crash has interrupted, and lifts
// no fence, because only the cluster can tell whether another node has taken the volume.
func (s *Store) loadFences(l layout, files []string) {
	for _, file := range files {
		volume, isFence := strings.CutSuffix(file, fencedSuffix)
		if !isFence {
			if volume, isFence = strings.CutSuffix(file, incomingSuffix); !isFence {
				continue
			}
		}
		s.problems = append(s.problems, s.finishExchange(l, volume))
		switch err := l.volumes.CheckDirectory(volume + fencedSuffix); {
		case safefs.IsNoDirectory(err):
			_ = l.volumes.Unlink(volume + fencedSuffix) // the file is harmless if it stays
		case s.PathOf(volume) == "":
			s.problems = append(s.problems, checkNoStrayFence(l, volume))
		default:
			s.setFenced(volume, true)
		}
	}
	for _, file := range files {
		if volume, found := strings.CutSuffix(file, outgoingSuffix); found {
			s.problems = append(s.problems, s.resumeSuperseding(l, volume))
		}
	}
}

// checkNoStrayFence is for a volume that has no record.
func checkNoStrayFence(l layout, volume string) error {
	if safefs.IsNoDirectory(l.volumes.CheckDirectory(volume + fencedSuffix)) {
		return nil
	}
	return fmt.Errorf("%q holds the data of a volume whose metadata file was deleted, so the agent does not change it; move it to the volume's path, or delete it", l.volumes.Path(volume+fencedSuffix))
}
