package doctor

import (
	"cmp"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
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

// checkSnapshot explains a VolumeSnapshot that is not ready, unless it is of another provisioner's volume.
func (d *diagnosis) checkSnapshot(s *snapshot.VolumeSnapshot) (found findings) {
	const id = "snapshot-not-ready"
	source, warning := d.claims[s.SourceKey()], d.eventsOf[s.UID].latest(kube.ReasonSnapshotFailed)
	switch isBound := source != nil && source.isBound(); {
	case s.Status.Ready, isBound && !source.mayBeOurs():
		return nil
	case isBound && d.seesReports && !d.Setup.VolumeSnapshots:
		found = problem(id, "The VolumeSnapshot is not served, because the agents run without --volume-snapshots.").
			cure("Install with that flag.").run(d.ownCommand("install", "--volume-snapshots"))
	case s.Status.Error != nil && warning != nil: // the error may be that of Kubernetes' snapshot controller
		found = reported(id, warning.Problem)
	case !isBound && s.Spec.Source.Claim != "":
		found = problem(id, "The VolumeSnapshot is waiting for its source claim to be Bound.").
			cure("Create the claim %s, and a pod that uses it if its class waits for one.", s.SourceKey())
	case d.isNew(s):
		found = inProgress
	case d.claims[s.Namespace+"/"+s.ContentName()] != nil && s.Status.Error == nil:
		found = note(id, "The VolumeSnapshot's data is being copied.").cure("Wait until claim %s is Bound.",
			s.ContentName())
	default:
		found = problem(id, "No provisioner has made the VolumeSnapshot ready.").
			cure("Check that its class or its content exists and is storage-provisioner's, and that the agents run with --volume-snapshots.")
	}
	failure := cmp.Or(s.Status.Error, &snapshot.Error{}).Message
	return found.evidence("VolumeSnapshot %s has not been ready for %s.", s, d.ageOf(s)).evidenceLines(trim(failure)).
		with(func(f *Finding) { f.claim = s.SourceKey() })
}
