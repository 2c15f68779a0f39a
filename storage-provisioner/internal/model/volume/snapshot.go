package volume

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// The annotations that make a clone a snapshot.
const (
	// On a snapshot, the source claim's name and the time of the data. Any clone that has the first is a snapshot.
	AnnSnapshotOf   = "storage-provisioner/snapshot-of"
	AnnSnapshotTime = "storage-provisioner/snapshot-time"
	// On a clone or a snapshot: `live` copies files while they change, and `unused` states that no pod
	// uses the source.
	AnnSnapshotMode = "storage-provisioner/snapshot-mode"
)

// The annotations by which claims serve VolumeSnapshots.
const (
	// On claims, the VolumeSnapshot that one holds, and the claim that one is copied from.
	AnnVolumeSnapshot = "storage-provisioner/volume-snapshot"
	AnnSnapshotClaim  = "storage-provisioner/snapshot-claim"
)

// The labels of claims.
const (
	// A label on each claim of a snapshot of several claims, with the snapshot's name.
	LabelSnapshot = "storage-provisioner/snapshot"
	// A label for any claim: `skip` leaves it out of `export -A`, and `restart-pods` lets that command restart its
	// pods.
	LabelBackup = "storage-provisioner/backup"
)

// AnnDecision is on the first of several claims that are being replaced, followed by an ID. Its value says whether
// they get their new contents. Remove it only while every agent is running.
const AnnDecision = "storage-provisioner/old-"

// AnnImportedFrom is on a claim that `import -A` has created, where it names the backup and the original claim.
const AnnImportedFrom = "storage-provisioner/imported-from"

// SnapshotName returns the name of the snapshot that a claim is, or is a part of, or else "".
func SnapshotName(claim metav1.Object) string {
	if claim.GetAnnotations()[AnnSnapshotOf] == "" {
		return ""
	}
	return cmp.Or(claim.GetAnnotations()[AnnVolumeSnapshot], claim.GetLabels()[LabelSnapshot], claim.GetName())
}

// The values of AnnSnapshotMode.
const (
	SnapshotLive   = "live"   // the source may change during the copy
	SnapshotUnused = "unused" // no pod was using the source
)

func describesSnapshot(key string) bool {
	return slices.Contains(
		[]string{AnnSnapshotOf, AnnSnapshotTime, AnnSourceMetadata, AnnVolumeSnapshot, LabelSnapshot}, key)
}

// SnapshotTime returns when a snapshot was taken. One that has been restored or imported is older than its claim.
func SnapshotTime(claim *v1.PersistentVolumeClaim) time.Time {
	if taken, err := time.Parse(time.RFC3339, claim.Annotations[AnnSnapshotTime]); err == nil {
		return taken.UTC()
	}
	return claim.CreationTimestamp.UTC()
}

// SnapshotFailed ends the cure of every failure of a snapshot's copy.
const SnapshotFailed = "This snapshot has failed for good and holds no data, so take a new one."

// SourceWasDeleted is the Problem of a snapshot that came too late. A later claim of that name has other data.
func SourceWasDeleted(name string) Problem {
	return Problemf(CodeSourceUnusable, "Claim %s was deleted before its snapshot was taken.", name).
		WithCure("`storage-provisioner restore` can bring its data back from the trash. " + SnapshotFailed)
}

// NewSnapshot returns a snapshot of a Bound claim. It leaves out the claim's labels and owners, with which Helm or
// Argo CD would delete the snapshot. mode is a value of AnnSnapshotMode, or "".
func (c *Claim) NewSnapshot(pv *PV, name, mode string) *v1.PersistentVolumeClaim {
	annotations := map[string]string{AnnSnapshotOf: c.Name, AnnSourceMetadata: c.EncodeMetadata()}
	if mode != "" {
		annotations[AnnSnapshotMode] = mode
	}
	return &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Annotations: annotations},
		Spec: v1.PersistentVolumeClaimSpec{
			StorageClassName: &c.Class, Selector: OwnVolumeOnly(), AccessModes: c.Modes, VolumeMode: &pv.VolumeMode,
			Resources:  v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: pv.Capacity}},
			DataSource: &v1.TypedLocalObjectReference{Kind: ClaimKind, Name: c.Name},
		},
	}
}

// SnapshotMode returns the mode that the parameters of a VolumeSnapshotClass ask for.
func SnapshotMode(class string, parameters map[string]string) (mode string, err error) {
	for key, value := range text.InOrder(parameters) {
		if live, err := parseSwitch(value); err != nil || key != SnapshotLive {
			return "", Problemf(CodeInvalidClass, "The VolumeSnapshotClass %q has the parameter %s with the value %s.",
				class, text.Quote(key), text.Quote(value)).
				WithCure(`The only parameter is live, which is "true" or "false". Correct the class, and the copy starts automatically.`)
		} else if live {
			mode = SnapshotLive
		}
	}
	return mode, nil
}
