package doctor

import (
	"cmp"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func (d *diagnosis) checkSnapshotAPI() findings {
	if !d.Setup.VolumeSnapshots || !d.LacksSnapshotAPI {
		return nil
	}
	return problem("snapshot-api-missing", "The cluster does not have the CRDs of VolumeSnapshots.").
		evidence("The agents run with --volume-snapshots.").
		cure("Apply Kubernetes' CRDs. The agents then begin to serve them.").
		run(strings.TrimSpace(snapshot.ApplyCRDs + " " + text.ShellQuote(d.options.ClusterFlags...)))
}

// checkSnapshot explains a VolumeSnapshot that may be ours, and is not ready or cannot be deleted.
func (d *diagnosis) checkSnapshot(s *snapshot.VolumeSnapshot) (found findings) {
	const id = "snapshot-not-ready"
	source, warning := d.claims[s.SourceKey()], d.eventsOf[s.UID].latest(kube.ReasonProvisioningFailed)
	isOff := d.seesReports && !d.Setup.VolumeSnapshots
	isOfOurs := source != nil && (source.mayBeOurs() || d.Setup.Serves(source.class.Provisioner))
	switch {
	case isOff && volume.HasFinalizer(s):
		found = problem(id,
			"The VolumeSnapshot cannot be deleted, because it has our finalizer and no agent serves it.").
			cure("Run `%s`, which keeps its data.", d.ownCommand("install"))
	case s.Status.Ready, !isOfOurs && (source != nil || isOff):
		return nil
	case isOff:
		found = problem(id, "The VolumeSnapshot is not served, because the agents run without --volume-snapshots.").
			cure("Install with that flag.").run(d.ownCommand("install", "--volume-snapshots"))
	case s.Status.Error != nil && warning != nil: // the error may be that of Kubernetes' snapshot controller
		found = reported(id, warning.Problem)
	case s.Spec.Source.Claim != "" && (source == nil || !source.isBound()):
		found = problem(id, "The VolumeSnapshot is waiting for its source claim, %s, to be Bound.", s.SourceKey()).
			cure("Create that claim, and a pod that uses it if its class waits for one.")
	case d.isNew(s):
		found = inProgress
	case d.claims[s.Namespace+"/"+s.ContentName()] != nil && s.Status.Error == nil:
		found = note(id, "The VolumeSnapshot's data is being copied.").cure("Wait until claim %s is Bound.",
			s.ContentName())
	default:
		found = problem(id, "No driver has made the VolumeSnapshot ready.").
			evidenceLines(trim(cmp.Or(s.Status.Error, &snapshot.Error{}).Message)).
			cure("Check that its class or its content exists, and that their driver runs. Ours needs --volume-snapshots.")
	}
	return found.evidence("VolumeSnapshot %s was created %s ago.",
		cluster.Key(s), d.ageOf(s)).
		with(func(f *Finding) { f.claim = s.SourceKey() })
}
