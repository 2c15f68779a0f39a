package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// importCluster imports the newest complete backup in a directory, or the backup that the directory itself is.
func (c *Cluster) importCluster(ctx context.Context, o ImportOptions) (err error) {
	if o.backup, err = c.chooseBackup(o.File); err != nil {
		return err
	}
	b := o.backup
	c.Say("Using the backup in %s, of %s.", text.Quote(b.folder), b.Time.Format(time.RFC3339))
	// The index, and not the folder, says what belongs to the backup: the folder may have the archive of a claim that
	// has been deleted since, or may have lost one.
	var jobs []importJob
	for _, key := range b.Claims {
		t := targetOf(key)
		if len(validation.IsDNS1123Label(t.Namespace))+len(validation.IsDNS1123Subdomain(t.Name)) > 0 {
			return fmt.Errorf("%s is damaged, because %s cannot be a claim", indexFile, text.Quote(key))
		}
		jobs = append(jobs, importJob{Target: t, file: b.fileOf(t)})
	}
	err = cmp.Or(
		createMissing(ctx, c, c.Core.Namespaces(), "namespace", b.Namespaces),
		createMissing(ctx, c, c.Storage.StorageClasses(), "class", b.Classes),
		c.importEach(ctx, o, jobs))
	if !b.Complete {
		return withOutcome(cmp.Or(err, errors.New("the backup is not complete")),
			"Its export did not succeed, so an archive may be missing, or from an earlier export.")
	}
	return err
}

func (c *Cluster) chooseBackup(directory string) (*backup, error) {
	folders, err := datedFolders(directory)
	chosen, unusable := readBackup(directory)
	if err != nil || unusable != nil && !errors.Is(unusable, fs.ErrNotExist) {
		return nil, cmp.Or(err, unusable)
	}
	for _, folder := range folders {
		switch b, err := readBackup(folder); {
		case b.Complete && (!chosen.Complete || b.Time.After(chosen.Time)):
			chosen, unusable = b, nil
		case !chosen.Complete:
			c.Say("Skipped: the backup in %s is not complete (%v).",
				text.Quote(folder), cmp.Or[any](err, "its export did not succeed"))
		case b.Complete && b.Cluster != chosen.Cluster: // the newest may be of a rebuilt cluster's empty volumes
			c.Say("An earlier cluster's last backup is in %s. To import that one, give it to -f.", text.Quote(folder))
			return chosen, nil
		}
	}
	if unusable != nil {
		return nil, fmt.Errorf(
			"%s has no complete backup from `export -A`; to import what an incomplete one has, give -f its folder, and for one namespace's archives use --all",
			text.Quote(directory))
	}
	return chosen, nil
}

// creator is the part of a typed client that createMissing needs.
type creator[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

// createMissing changes no object that exists. It goes on after a failure.
func createMissing[T metav1.Object](
	ctx context.Context, c *Cluster, client creator[T], kind string, objects []T,
) (failure error) {
	for _, object := range objects {
		name := text.Quote(object.GetName())
		if _, err := client.Get(ctx, object.GetName(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			continue
		} else if c.DryRun {
			c.Say("Would create %s %s.", kind, name)
		} else if _, err := client.Create(ctx, object, metav1.CreateOptions{}); err != nil {
			failure = fmt.Errorf("cannot create %s %s: %w", kind, name, err)
		} else {
			c.Say("Created %s %s.", kind, name)
		}
	}
	return failure
}

// mark returns the value of volume.AnnImportedFrom for the claim of an archive.
func (b *backup) mark(d *archive.Description) string {
	return b.Time.Format(time.RFC3339Nano) + "/" + d.UID
}

// has reports whether a claim is the very one that an archive of the backup is from, or was imported from that
// archive. b may be nil.
func (b *backup) has(claim *v1.PersistentVolumeClaim, d *archive.Description) bool {
	return b != nil && claim.DeletionTimestamp == nil && claim.Status.Phase != v1.ClaimLost &&
		(string(claim.UID) == d.UID || claim.Annotations[volume.AnnImportedFrom] == b.mark(d))
}

func (s state) mayHaveLostData(claim boundClaim) bool {
	agent, err := s.agentOn(claim.node)
	problem := agent.Inventory.Volumes[claim.pv.Name].Problem
	return err != nil || problem == protocol.Missing || problem == protocol.OtherRoot
}
