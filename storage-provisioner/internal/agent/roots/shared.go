//go:build linux

package roots

import (
	"context"
	"slices"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Term identifies a period in which this agent manages the shared root, and no other can have done so.
// The zero Term means that this agent does not manage it now.
type Term struct {
	Number int
	RootID string // as the cluster remembers it
}

// The shared root is a root that is open only while this agent wins an election. These methods of Set are all that the
// rest of the agent needs for that, and they do nothing if there is no shared root.

// Share adds the shared root of api.Setup, and makes no API call. Call it before the set is used. identity is the
// agent's in its elections.
func (s *Set) Share(api *kube.API, identity string) {
	if api.Setup.SharedRoot == "" {
		return
	}
	first := s.All[0]
	m := &manager{api: api, node: first.node, path: api.Setup.SharedRoot, wake: timers.NewSignal()}
	m.lease = election.NewLease(api, protocol.SharedLeaseName, identity, m.wake.Wake)
	s.manager = m
	s.shared = s.add(&Root{Path: m.path, Retention: first.Retention, changed: first.changed, term: m.term})
}

// OnNode returns the roots on the node's own disks.
func (s *Set) OnNode() []*Root { return slices.DeleteFunc(slices.Clone(s.All), (*Root).IsShared) }

// NewInformers is called once, when the agent knows its namespaces. They must be in sync before RunElection is called.
func (s *Set) NewInformers() []kube.Informer {
	m := s.manager
	if m == nil {
		return nil
	}
	m.remembered = m.api.Informer(
		kube.Source{
			Resource: "configmaps", Namespace: m.api.Namespaces.Reports(), Fields: kube.Named(protocol.SharedRootName),
		})
	return []kube.Informer{m.lease.Informer, m.remembered}
}

// RunElection takes part in the election whenever the node has the storage. It calls termChanged when the agent has
// begun or has ceased to manage the root. It returns once ctx has ended and the Lease is released.
func (s *Set) RunElection(ctx context.Context, env *Env, termChanged func()) {
	if m := s.manager; m != nil {
		m.run(ctx, env, func(ctx context.Context, _ string) { m.manage(ctx, s.shared, termChanged) })
	}
}

// Holder is election.Lease.Holder for the Lease of the shared root.
func (s *Set) Holder() (node, renewal string) {
	if s.manager == nil {
		return "", ""
	}
	return s.manager.lease.Holder()
}

// AwaitOpen waits a little for the shared root to be opened if its Lease names this agent, as it does just after a
// restart. Commands then send their requests for that root here.
func (s *Set) AwaitOpen(ctx context.Context) {
	kube.Poll(ctx, 50*time.Millisecond, 2*timers.QuickCheck, func() bool {
		holder, _ := s.Holder()
		return s.manager == nil || holder != s.manager.node || s.shared.Store() != nil
	})
}

// Elected opens and returns the store that this agent has by winning the election, or nil.
func (s *Set) Elected(ctx context.Context) *store.Store {
	if s.shared.IsMine() && s.shared.Store() == nil {
		_ = s.shared.Rescan(ctx) // the caller's own Rescan gets the same error
	}
	return s.shared.Store()
}

// Describe returns the part of an inventory that is about the roots. listed is the last result of Elected whose
// entries are all in the inventory. Readers take the disk of the shared root as the sign of that.
func (s *Set) Describe(listed *store.Store) (disks []protocol.Disk, problem volume.Problem) {
	for _, root := range s.All {
		disk := root.LastDisk()
		if isKnown := disk.Problem.Code != "" || listed != nil && root.Store() == listed; !root.IsShared() ||
			root.IsMine() && isKnown {
			disks = append(disks, disk)
		}
	}
	if s.manager != nil {
		problem = s.manager.lastProblem()
	}
	return disks, problem
}

// IsShared reports whether r is the shared root. r may be nil.
func (r *Root) IsShared() bool { return r != nil && r.term != nil }

// IsMine reports whether this agent may touch the root right now. r may be nil.
func (r *Root) IsMine() bool { return r != nil && (r.term == nil || r.term() != Term{}) }

// openShared gives a store that works for one Term. Another agent may change the root between two, so the records are
// read again.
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

// endTerm closes the shared root after a Term, which frees its file lock. It does not wait long for storage that hangs.
func (r *Root) endTerm() {
	if s := r.store.Swap(nil); s != nil {
		r.former.Store(s)
		timers.Await(func() bool {
			s.Close()
			return true
		}, func() bool { return true })
	}
}

// AccessFor returns the mode and the owner that a class asks for, or a Problem if a shared root is known not to keep
// them.
func (r *Root) AccessFor(request volume.Request, opened *store.Store) (access image.Access, err error) {
	access.Mode, access.UID, access.GID = request.Access()
	switch {
	case (access.UID != -1 || access.GID != -1) && slices.Contains(opened.Lacks, safefs.Owners):
		err = volume.Problemf(volume.CodeInvalidClass,
			"The class sets uid or gid, but the %s does not let the agent change a file's owner. NFS with root_squash is a common cause.",
			r).
			WithCure("Export the storage with no_root_squash and restart the agents, or recreate the StorageClass without those parameters.")
	case request.SetsMode() && slices.Contains(opened.Lacks, safefs.Modes):
		err = volume.Problemf(volume.CodeInvalidClass,
			"The class sets a mode, but the filesystem of the %s does not store file modes.", r).
			WithCure("Set the mode in the storage's mount options, and recreate the StorageClass without that parameter.")
	}
	return access, err
}
