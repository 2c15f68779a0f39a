//go:build linux

package contents

import (
	"errors"
	"maps"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func (t transfer) export(request protocol.Export) error {
	err := t.read(request, func(contents store.Contents, description archive.Description) error {
		if request.InUse && !request.Live && !contents.Parent.ShowsEveryChange() {
			return volume.Problemf(volume.CodeSourceChanging,
				"A pod is using the volume, whose filesystem (such as tmpfs, ZFS or NFS) does not let the agent detect every change.").
				WithCure("Stop the pod, and try again.")
		}
		return t.pack(contents, t.withSourceOfSnapshot(description))
	})
	if _, changed := errors.AsType[safefs.ChangedError](err); err != nil && (!changed || !request.Live) {
		return err
	}
	return t.EndData()
}

// withSourceOfSnapshot lets the archive of a snapshot stand in for the snapshot's source, if that still exists.
// A snapshot that was created from a manifest does not have its source's metadata.
func (t transfer) withSourceOfSnapshot(d archive.Description) archive.Description {
	source := t.Claim(d.Namespace + "/" + d.Annotations[volume.AnnSnapshotOf])
	if source == nil {
		return d
	} else if pv := t.PV(source.VolumeName); pv != nil && !pv.DeletePolicy {
		d.Retain = true
	}
	if d.Annotations[volume.AnnSourceMetadata] == "" {
		d.Annotations = maps.Clone(d.Annotations)
		d.Annotations[volume.AnnSourceMetadata] = source.EncodeMetadata()
	}
	return d
}

// pack sends an archive, and does not end the data. It returns a safefs.ChangedError after a whole archive.
func (t transfer) pack(contents store.Contents, description archive.Description) error {
	return contents.Parent.ReadUnchanged(t.ctx, contents.Name, func(total safefs.Usage) error {
		t.progress.Total.Store(&total)
		description.Block, description.Bytes, description.Inodes = contents.IsImage, total.Bytes, total.Inodes
		return archive.Pack(t.ctx, t.Conn, contents.Parent, contents.Name, description, t.progress)
	})
}

// read calls act with the contents of a PV or a leftover, which are neither removed nor replaced meanwhile.
func (t transfer) read(request protocol.Export, act func(store.Contents, archive.Description) error) error {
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
	data, err := t.DataOf(pv, request.Namespace, view.Cures{})
	if err != nil {
		return err
	}
	defer t.Roots.PinSource(data.Root, pv.Name)()
	description := describe(t.CurrentClaim(pv, data.Record.Claim), data.Record.Image)
	return explain(data.Root,
		data.Store.Read(data.Path, func(contents store.Contents) error { return act(contents, description) }))
}

func (t transfer) readLeftover(left trash.Leftover, act func(store.Contents, archive.Description) error) error {
	if left.Image.Size > 0 && t.ThisNode.DirectoriesOnly {
		return sizedVolumesOff(left.Root)
	}
	opened, claim, err := left.OpenClaim()
	if err != nil {
		return err
	}
	read := func(contents store.Contents) error { return act(contents, describe(claim, left.Image)) }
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
