package volumes

import (
	"cmp"
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// ImportOptions says which claim gets an archive. With no name, the claim has the name that the archive gives.
type ImportOptions struct {
	Set                    // with no namespace for a backup of a cluster
	File            string // the archive, StandardStream, or the directory
	All             bool   // each archive in the directory is for the claim that the file is named for
	Size, Class     string // "" for the archive's
	Replace         bool
	StripComponents int
	// These are for the archives of a directory.
	// by the node that an earlier archive was exported from, and by its unitKey
	newNodes map[string]string
	units    map[string][]*archive.Description // by unitKey, the archives that have no claim yet
	placer   *placer                           // if not nil, it has the cluster as it was before the first archive
	backup   *backup                           // nil unless the directory is a part of one
}

// isMetBy reports whether an existing claim satisfies the flags for a new claim.
func (o ImportOptions) isMetBy(existing boundClaim) bool {
	size, _ := resource.ParseQuantity(o.Size) // zero without the flag
	class, _ := volume.ClassOf(existing.PersistentVolumeClaim)
	return size.Cmp(existing.pv.Capacity) <= 0 && cmp.Or(o.Class, class) == class &&
		cmp.Or(o.Targets[0].Node, existing.node) == existing.node
}

// importJob is an archive and the claim that is to get it.
type importJob struct {
	Target
	file    string
	archive *archive.Description // set for the archives of a directory
	err     error                // why the file cannot be imported
}

// Import creates claims that hold the contents of archives, or with Replace gives those to existing claims.
func (c *Cluster) Import(ctx context.Context, o ImportOptions) error {
	if o.namespace() == "" {
		return c.importCluster(ctx, o)
	} else if !o.All {
		return c.importSet(ctx, o, []importJob{{Target: o.Targets[0], file: o.File}})
	}
	jobs, err := listArchives(o.File, o.Targets[0])
	if err != nil {
		return err
	}
	return c.importEach(ctx, o, jobs)
}

// importSet takes either one archive, or those of existing claims that are replaced together.
func (c *Cluster) importSet(ctx context.Context, o ImportOptions, jobs []importJob) error {
	var s state
	if o.placer != nil {
		s = o.placer.state
	}
	var all []replacement
	for _, job := range jobs {
		in := &input{}
		// Opening a pipe can wait for any length of time, and Ctrl-C must end that.
		if err := interruptibly(ctx, func() error { return in.open(job.file) }); err != nil {
			return withOutcome(cmp.Or(ctx.Err(), err), "Nothing was changed.")
		}
		defer func() { _ = in.file.Close() }()
		// Without -n or a claim's name from the user, a claim in another namespace matches only by chance.
		isMeant := job.Chosen || job.Name != "" && o.newNodes == nil ||
			cmp.Or(in.Namespace, job.Namespace) == job.Namespace
		if job.Name = cmp.Or(job.Name, in.Name); len(validation.IsDNS1123Subdomain(job.Name)) > 0 {
			return fmt.Errorf("%s does not say which claim it belongs to; name the claim: import CLAIM -f FILE", in)
		}
		err := c.checkForDryRun(ctx, o, in)
		if err == nil && s.State == nil {
			s, err = c.readWithPods(ctx, job.Namespace)
		}
		if err != nil {
			return err
		}
		key := job.key()
		target, err := s.toReplace(key)
		switch existing := s.ClaimsByKey[key]; {
		case existing == nil && len(jobs) == 1: // also with Replace, so that one command both seeds and resets
			return c.importNew(ctx, s, o, job.Target, in)
		case o.backup != nil && err == nil && s.mayHaveLostData(target):
			return fmt.Errorf(
				"claim %s exists, but its node or its data is missing; run `storage-provisioner doctor %[1]s`, and if the data is lost, delete the claim and its pods and import again",
				key)
		case !o.Replace && o.backup.has(existing, &in.Description):
			c.Say(
				"Claim %s is there already. With --replace, every such claim would get the contents of the backup again.",
				key)
			if existing.Status.Phase == v1.ClaimBound || c.DryRun {
				return nil
			}
			// An interrupted import has left the claim Pending.
			return c.waitUntilRestored(ctx, existing, volume.OriginOf(existing).Restore, new(time.Now()))
		case existing == nil, existing.Spec.VolumeName == "", existing.Status.Phase == v1.ClaimLost:
			return err
		case !o.Replace:
			return fmt.Errorf(
				"claim %s exists; add --replace to replace its contents, or import the archive under another name", key)
		case !isMeant:
			return fmt.Errorf(
				"%s is from namespace %s, and would replace the contents of claim %s; choose the namespace with -n",
				in, text.Quote(in.Namespace), key)
		case err != nil:
			return err
		case !o.isMetBy(target):
			return fmt.Errorf(
				"claim %s exists and does not match --size, --class or --node, which --replace cannot change; omit those flags, or import the archive under another name",
				key)
		}
		all = append(all,
			replacement{target, source{what: "the archive in " + in.String()}, in.contents, o.StripComponents})
	}
	return c.replace(ctx, s, o.Set, "import", all)
}

// checkForDryRun reads an archive to its end, as the agent would.
func (c *Cluster) checkForDryRun(ctx context.Context, o ImportOptions, in *input) error {
	if !c.DryRun {
		return nil
	}
	defer c.showBytes(in.progress)()
	return interruptibly(ctx, func() error {
		notes, err := archive.Check(in.whole, archive.Options{StripComponents: o.StripComponents, MaySkip: true})
		if c.sayNotes(in, protocol.Reply{Notes: notes}); err != nil {
			return fmt.Errorf("%s cannot be imported: %w", in, err)
		}
		c.Say("Read %s to its end, and checked any checksums that it has.", in)
		return nil
	})
}

func (c *Cluster) importNew(ctx context.Context, s state, o ImportOptions, t Target, in *input) error {
	r, err := cmp.Or(o.placer, s.newPlacer()).planImport(o, t, &in.Description)
	if err != nil {
		return err
	} else if err := c.checkNewClaim(ctx, s, r.claim); err != nil {
		return err
	} else if c.DryRun {
		c.Say("Would create claim %s of %s in class %s, %s.",
			r.key, r.claim.Spec.Resources.Requests.Storage(), r.Class, where(r.Located))
		return nil
	} else if o.backup != nil {
		r.claim.Annotations[volume.AnnImportedFrom] = o.backup.mark(&in.Description)
	}
	const noClaim = "Claim %s was not created."
	conn, err := c.dial(ctx, s, r.Node, protocol.Request{Import: &protocol.Import{
		Claim: r.claim, Size: in.size(), Retain: in.Retain, StripComponents: o.StripComponents,
	}})
	if err != nil {
		return withOutcome(err, noClaim, r.key)
	}
	defer conn.Close()
	reply, err := c.upload(conn, in.contents)
	if err != nil {
		return withOutcome(err, noClaim, r.key)
	}
	c.sayNotes(in, reply)
	r.Volume, r.Usage = reply.ID, &protocol.Usage{Bytes: reply.Bytes}
	r.completeClaim()
	// Ctrl-C does not cancel this call, or it would be unknown whether the claim exists.
	if err := c.create(context.WithoutCancel(ctx), r.claim); kube.MayHaveWritten(err) {
		return withOutcome(err, "If claim %s was created, it gets the data. Otherwise import the archive again.", r.key)
	} else if err != nil {
		return withOutcome(sessions{{Conn: conn}}.turnBack(fmt.Errorf("cannot create the claim: %w", err)), noClaim,
			r.key)
	}
	_, _ = proceed(conn) // the claim gets its data whatever becomes of the connection
	c.Say("Imported %s as claim %s, %s (%s of data).", in, r.key, where(r.Located), text.Bytes(reply.Bytes))
	return c.waitUntilRestored(ctx, r.claim, r.Volume, new(time.Now()))
}

// sayNotes names the source, because one command may read many.
func (c *Cluster) sayNotes(source any, reply protocol.Reply) {
	for _, note := range reply.Notes {
		c.Say("%s: %s", source, note)
	}
}
