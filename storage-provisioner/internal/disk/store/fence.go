//go:build linux

package store

import (
	"fmt"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// These contents are beside the volume's record, under the PV's name and a suffix.
const (
	// While a volume is fenced, an empty file is at its path, so the kubelet can neither mount the path nor create it.
	fencedSuffix   = ".fenced"
	incomingSuffix = ".new"        // the new contents of a replacement
	planSuffix     = ".plan"       // its Replacement
	outgoingSuffix = ".superseded" // for a moment, those of a volume that another node has
)

// Fence durably takes a volume's directory from its path, so that no new pod can mount it. A pod that has it keeps it.
func (s *Store) Fence(volume string) error { return s.withLockedRecord(volume, operation.fence) }

// fence must be called with the image's lock.
func (o operation) fence(record Record) error {
	switch err := checkUsable(o.root, record.Path); {
	case o.IsFenced(record.Volume):
		return ErrFenced
	case record.NeverDelete:
		return ErrNeverDelete
	case o.CoveredByOther(record.Volume, record.Path):
		return o.root.Wrap("fence", record.Path, ErrOverlap)
	case err != nil:
		return err
	}
	o.setFenced(record.Volume, true)
	if record.Kind == image.KindBlock {
		if err := o.Host.Links.Remove(record.Volume); err != nil {
			return err
		}
	}
	o.step()
	return o.root.InParent(record.Path, func(parent safefs.Dir, name string) error {
		return o.despiteFullDisk(func() error {
			return parent.SwapWithFile(name, o.volumes, record.Volume+fencedSuffix)
		})
	})
}

// Unfence reverses Fence, also one that failed, and attaches a sized volume.
func (s *Store) Unfence(volume string) error {
	if !s.IsFenced(volume) {
		return nil
	}
	return s.run(func(o operation) error {
		path, fenced := o.PathOf(volume), volume+fencedSuffix
		if err := o.endReplacement(volume); err != nil {
			return err
		}
		err := o.volumes.CheckDirectory(fenced)
		if err == nil {
			err = o.inEnsuredParent(path, func(parent safefs.Dir, name string) error {
				_ = parent.Rmdir(name) // the kubelet creates an empty directory if somebody has removed the file
				o.step()
				return o.volumes.SwapWithFile(fenced, parent, name)
			})
		} else if safefs.IsNoDirectory(err) {
			err = nil
		}
		if err != nil {
			return err
		}
		o.step()
		_ = o.volumes.Unlink(fenced) // if this fails, Open removes the file
		o.setFenced(volume, false)
		return o.attach(o.sizedAt(path))
	})
}

// IsFenced reports whether a volume is fenced, from memory.
func (s *Store) IsFenced(volume string) bool {
	defer s.lockToRead()()
	return s.fenced[volume]
}

func (x *index) setFenced(volume string, fenced bool) {
	defer x.lockToWrite()()
	put(x.fenced, volume, fenced)
}

func (s *Store) checkUnfenced(path string) error {
	if slices.ContainsFunc(s.volumesAt(path), s.IsFenced) {
		return ErrFenced
	}
	return nil
}

// detachFenced fails with image.ErrInUse while a process still has a sized volume open.
func (o operation) detachFenced(record Record) error {
	if !o.IsFenced(record.Volume) {
		return fmt.Errorf("volume %s has not been blocked against new mounts", record.Volume)
	}
	return o.inImage(o.volumes, record.Volume+fencedSuffix, record, image.Volume.Detach)
}

// loadFences takes a listing of the volumes' folder. It finishes what a crash has interrupted, and lifts
// no fence, because only the cluster can tell whether another node has taken the volume.
func (o operation) loadFences(files []string) {
	for _, volume := range append(withSuffix(files, incomingSuffix), withSuffix(files, fencedSuffix)...) {
		_, err := o.finishExchange(volume)
		o.noteProblem(err)
		if err := o.checkNoFencedData(volume); err == nil {
			_ = o.volumes.Unlink(volume + fencedSuffix) // the file is harmless if it stays
		} else if o.PathOf(volume) == "" {
			o.noteProblem(err)
		} else {
			o.setFenced(volume, true)
		}
	}
	for _, volume := range withSuffix(files, outgoingSuffix) {
		o.noteProblem(o.resumeSuperseding(volume))
	}
}

// checkNoFencedData returns the error for fenced contents that have no record.
func (o operation) checkNoFencedData(volume string) error {
	if safefs.IsNoDirectory(o.volumes.CheckDirectory(volume + fencedSuffix)) {
		return nil
	}
	return fmt.Errorf(
		"%q holds the data of a volume whose metadata file was deleted, so the agent does not change it; move it to the volume's path, or delete it",
		o.volumes.Path(volume+fencedSuffix))
}
