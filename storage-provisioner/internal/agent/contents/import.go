//go:build linux

package contents

import (
	"cmp"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// importRetention is how long imported contents wait for their claim. They stay for as long as a claim asks for them.
const importRetention = "5m"

func (t transfer) importArchive(request protocol.Import) error {
	claim := volume.SummarizeClaim(request.Claim)
	t.await(func() bool { return t.OurClass(claim.Class) != nil }) // the command may have just created it
	class := t.OurClass(claim.Class)
	if class == nil {
		return volume.Problemf(volume.CodeInvalidClass,
			"The agent cannot find the StorageClass %q among the classes that it provisions volumes for.", claim.Class).
			WithCure("If you have just created the StorageClass, try again.")
	}
	checked, err := volume.NewRequest(request.Claim, class, t.Self())
	if err != nil {
		return err
	}
	root := t.Roots.At(checked.Root())
	opened, err := root.Open()
	if err != nil {
		return err
	}
	access, err := root.AccessFor(checked, opened)
	if err != nil {
		return err
	}
	var staged store.Staged
	var notes []string
	if img, from := image.Image(checked.Image()), request.From; from == nil {
		staged, notes, err = t.stageArchive(opened, img, false, access, request.Size,
			archive.Options{StripComponents: request.StripComponents, MaySkip: true})
	} else {
		from.Namespace = claim.Namespace // data never crosses namespaces
		err = t.read(*from, func(original source) (err error) {
			staged, err = t.stageCopy(opened, img, original, *from)
			return explain(root, err)
		})
	}
	if err != nil {
		return explain(root, err)
	}
	reply := protocol.Reply{Notes: notes, Bytes: t.progress.Bytes.Load()}
	described := view.DescribeClaim(claim, checked.NodeName(), importRetention)
	described.Retain = request.Retain
	reply.ID, err = opened.KeepForClaim(staged, described)
	if staged.Close(); err != nil {
		return root.Explain(err)
	}
	// If the command has gone, it may have created the claim first.
	if proceed, err := t.askToProceed(reply); proceed || err != nil {
		return err
	}
	return t.Leftovers.Discard(t.ctx, reply.ID)
}

// stageArchive unpacks the data that follows. With isImage, the archive holds the image of a sized volume, whatever
// that contains. access is for the directories that the archive has no entry for.
func (t transfer) stageArchive(
	opened *store.Store, img image.Image, isImage bool, access image.Access, size protocol.Size,
	options archive.Options,
) (staged store.Staged, notes []string, err error) {
	unpack := func(to store.Target) (err error) {
		if err := to.ReserveTotal(); err != nil {
			return err
		}
		target := archive.Target{Options: options, Parent: to.Parent, Name: to.Name, Block: to.IsImage,
			Mode: access.Mode,
			UID:  access.UID, GID: access.GID, Reserve: func(more safefs.Usage) error {
				t.progress.Bytes.Add(more.Bytes)
				t.progress.Entries.Add(more.Inodes)
				return cmp.Or(t.ctx.Err(), to.Wrote(more))
			}}
		notes, err = archive.Unpack(t.Conn, target)
		return err
	}
	from := store.Source{
		Total: safefs.Usage{Bytes: size.Bytes, Inodes: size.Inodes}, IsImage: isImage || img.Kind() == image.KindBlock,
		Progress: t.progress, Write: unpack, MayBeFull: size.Bytes > 0, // only our own archives tell their size
	}
	staged, err = opened.Stage(t.ctx, img, from)
	return staged, notes, err
}
