//go:build linux

package contents

import (
	"errors"
	"io"
	"maps"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func (t transfer) export(request protocol.Export) error {
	return t.read(request, func(from source) error {
		description := t.withSourceOfSnapshot(from.description)
		if description.Unit, description.Moment = request.Unit, request.Moment; request.CopyFirst {
			return t.exportCopy(from, description, request)
		} else if consistencyOf(request) == store.CheckInUse && !from.Parent.ShowsEveryChange() {
			return store.ErrChangesHidden
		}
		check, err := t.pack(from.Contents, description, request.Compression)
		if _, changed := errors.AsType[safefs.ChangedError](err); err != nil && (!changed || !request.Live) {
			return err
		} else if err := t.EndData(); err != nil || !request.InSteps {
			return err
		}
		_, err = t.followSteps(from, check, nil)
		return err
	})
}

// exportCopy sends the archive of a copy that is no volume, so that Purge removes it whatever happens.
func (t transfer) exportCopy(from source, description archive.Description, request protocol.Export) error {
	opened, err := from.root.Open()
	if err != nil {
		return err
	}
	from.image.Sparse = from.image.Size > 0
	staged, err := t.stageCopy(opened, from.image, from, request)
	if err != nil {
		return err
	}
	defer staged.Close()
	t.progress.Bytes.Store(0)
	return opened.ReadStaged(staged, func(contents store.Contents) error {
		if _, err := t.pack(contents, description, request.Compression); err != nil {
			return err
		}
		return t.EndData()
	})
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

// pack sends an archive, and does not end the data. It returns a safefs.ChangedError after a whole archive. check
// repeats that test.
func (t transfer) pack(
	contents store.Contents, description archive.Description, compression string,
) (check func() error, err error) {
	total, check, err := contents.Parent.Watch(t.ctx, contents.Name)
	if err != nil {
		return nil, err
	}
	t.progress.Total.Store(&total)
	description.Block, description.Bytes, description.Inodes = contents.IsImage, total.Bytes, total.Inodes
	if err := archive.Compress(t.Conn, compression, func(plain io.Writer) error {
		return archive.Pack(t.ctx, plain, contents.Parent, contents.Name, description, t.progress)
	}); err != nil {
		return nil, err
	}
	return check, check()
}
