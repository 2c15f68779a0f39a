//go:build linux

package contents

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// source is a PV or a leftover that is being read.
type source struct {
	store.Contents
	description archive.Description
	root        *roots.Root
	image       image.Image
}

// read calls act with the contents of a PV or a leftover, which are neither removed nor replaced meanwhile.
func (t transfer) read(request protocol.Export, act func(source) error) error {
	if err := t.Roots.CheckListed(t.ctx); err != nil && t.PV(request.Volume) == nil {
		return err
	}
	// After a restore of etcd, the trash may have earlier data of a PV that is in use.
	isLive := t.PV(request.Volume) != nil && t.Roots.WithRecord(request.Volume, store.Pending, store.Committed) != nil
	for _, left := range t.Leftovers.Named(request.Volume) {
		if left.Claim.Namespace == request.Namespace && !isLive {
			return explain(left.Root, t.readLeftover(left, act))
		}
	}
	pv, err := t.API.ReadPV(t.ctx, request.Volume)
	if err != nil {
		return err
	} else if pv == nil {
		return volume.NothingToRestore(request.Namespace, request.Volume)
	}
	data, err := t.DataOf(pv, request.Namespace)
	if err != nil {
		return err
	}
	defer t.Roots.PinSource(data.Root, pv.Name)()
	description := describe(t.CurrentClaim(pv, data.Record.Claim), data.Record.Image)
	return explain(data.Root,
		data.Store.Read(data.Path, func(contents store.Contents) error {
			return act(source{contents, description, data.Root, data.Record.Image})
		}))
}

func (t transfer) readLeftover(left trash.Leftover, act func(source) error) error {
	if left.Image.Size > 0 && t.ThisNode.DirectoriesOnly {
		return sizedVolumesOff(left.Root)
	}
	opened, claim, err := left.OpenClaim()
	if err != nil {
		return err
	}
	read := func(contents store.Contents) error {
		return act(source{contents, describe(claim, left.Image), left.Root, left.Image})
	}
	if left.Item != "" {
		return opened.ReadTrash(left.Leftover, read)
	}
	defer t.Roots.PinSource(left.Root, left.Volume)()
	defer func() {
		if left.Image.Size > 0 && !t.IsReferenced(left.Volume) && t.LostClaim(left.Leftover) == nil {
			_ = opened.Detach(left.Volume) // discarding the orphan tries again
		}
	}()
	return opened.Read(left.Path, read)
}

func describe(claim store.Claim, img image.Image) archive.Description {
	// A sized volume differs from its request if an expansion was refused, or if it was restored for a smaller claim.
	if request, _ := resource.ParseQuantity(claim.Size); img.Size > 0 &&
		volume.Image(img).Resized(request).Size != img.Size {
		claim.Size = new(volume.Image(img).Capacity()).String()
	}
	return archive.Description{
		Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, Size: claim.Size, Class: claim.Class,
		Retain: claim.Retain,
		Node:   claim.Node, AccessModes: claim.AccessModes, Labels: claim.Labels, Annotations: claim.Annotations,
		CloneOf: claim.CloneOf, ClassInAnnotation: claim.ClassInAnnotation,
		DataSourceRef: (*archive.DataSource)(claim.DataSourceRef),
	}
}

func consistencyOf(request protocol.Export) store.Consistency {
	if request.Live {
		return store.Live
	} else if request.InUse && request.FenceFor == "" {
		return store.CheckInUse
	}
	return store.CheckUnused
}

// stageCopy copies a source into a store, in the steps that the command gives if the request says so.
func (t transfer) stageCopy(
	to *store.Store, img image.Image, from source, request protocol.Export,
) (staged store.Staged, err error) {
	var live *liveVolume
	if t.onlyReads = true; request.FenceFor != "" {
		v, err := t.reserveLive(request.Volume, request.FenceFor)
		if err != nil {
			return staged, err
		}
		live = &v
		defer v.release()
		defer t.unfence(v)
	}
	var referee store.Referee
	if request.InSteps {
		referee = func(check func() error) (bool, error) { return t.followSteps(from, check, live) }
	}
	return to.StageCopy(t.ctx, img, from.Contents, consistencyOf(request), t.progress, referee)
}

// followSteps does the command's tasks between two passes of a copy. live is nil unless the volume may be fenced.
func (t transfer) followSteps(from source, check func() error, live *liveVolume) (again bool, err error) {
	var reply protocol.Reply
	if live != nil {
		reply.Notes = live.fenceNotes()
	}
	for {
		step, err := t.ask(reply)
		switch reply = (protocol.Reply{Time: time.Now()}); {
		case !step.Proceed:
			return false, cmp.Or(err, relay.ErrLost)
		case step.Task == protocol.CatchUp:
			return true, nil
		case step.Task == protocol.Check:
			if err := check(); err != nil {
				reply.Problem = volume.AsProblem(explain(from.root, err))
			}
		case live == nil:
			return false, nil
		case step.Task == protocol.Fence:
			if err := t.fence(*live); err != nil {
				return false, err
			}
		default:
			t.unfence(*live) // the pods need not wait for the copy to be synced
			return false, nil
		}
	}
}
