//go:build linux

package roots

import (
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Term identifies a period in which this agent manages the shared root, and no other can have done so.
// The zero Term means that this agent does not manage it now.
type Term struct {
	Number int
	RootID string // as the cluster remembers it
}

// AddShared adds the shared root, which is open only during a Term. Call it before the set is used.
func (s *Set) AddShared(path string, term func() Term) {
	first := s.All[0]
	s.Shared = &Root{Path: path, Retention: first.Retention, changed: first.changed, sweeps: make(chan struct{}, 1), term: term}
	s.All = append(s.All, s.Shared)
}

// IsShared reports whether r is the shared root. r may be nil.
func (r *Root) IsShared() bool { return r != nil && r.term != nil }

// IsManaged reports whether r is the shared root, and this agent manages it right now. r may be nil.
func (r *Root) IsManaged() bool { return r.IsShared() && r.term() != Term{} }

// isLeftToOthers is true of the shared root while it is not this agent's to touch.
func (r *Root) isLeftToOthers() bool { return r.IsShared() && !r.IsManaged() }

// openShared gives a store that works for one Term. Another agent may change the root between two, so the records are read again.
func (r *Root) openShared() (*store.Store, error) {
	term := r.term()
	guard := func() error {
		if term == (Term{}) || r.term() != term {
			return store.ErrNotManager
		}
		return nil
	}
	return store.OpenShared(r.Path, term.RootID, guard, r.changed)
}

// EndTerm closes the shared root after a Term, which frees its file lock. It does not wait long for storage that hangs.
func (r *Root) EndTerm() {
	if s := r.store.Swap(nil); s != nil {
		r.former.Store(s)
		timers.Await(func() bool {
			s.Close()
			return true
		}, func() bool { return true })
	}
}

// CheckAccess returns a Problem if a class asks for a mode or an owner that a shared root is known not to keep.
func (r *Root) CheckAccess(request volume.Request) error {
	opened := r.Store()
	if opened == nil {
		return nil
	}
	switch _, uid, gid := request.Access(); {
	case (uid != -1 || gid != -1) && slices.Contains(opened.Lacks(), safefs.Owners):
		return volume.Problemf(volume.CodeInvalidClass, "The class sets uid or gid, but the %s does not let the agent change a file's owner. NFS with root_squash is a common cause.", r).
			WithCure("Export the storage with no_root_squash and restart the agents, or recreate the StorageClass without those parameters.")
	case request.SetsMode() && slices.Contains(opened.Lacks(), safefs.Modes):
		return volume.Problemf(volume.CodeInvalidClass, "The class sets a mode, but the filesystem of the %s does not store file modes.", r).
			WithCure("Set the mode in the storage's mount options, and recreate the StorageClass without that parameter.")
	}
	return nil
}
