//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// snapshotDeadline is how soon after a snapshot was asked for its copy must begin. Later data is not what the user
	// wanted to keep, and the command that would delete the claim may have been killed. The passes that follow the
	// first have no deadline, or a large volume would never get a second one.
	snapshotDeadline = time.Minute
)

var errSnapshotTooLate = volume.Problemf(volume.CodeSourceChanging,
	"The snapshot's copy could not begin within %v of the claim's creation, by the node's clock.", snapshotDeadline).
	WithCure(volume.SnapshotFailed)

func (f *facts) isSnapshot() bool {
	return f.claim.Annotations[volume.AnnSnapshotOf] != "" && f.origin.Clone != ""
}

// checkDeadline fails if it is too late to begin a snapshot's copy.
func (f *facts) checkDeadline() error {
	if f.isSnapshot() && time.Since(f.claim.Created) > snapshotDeadline {
		return errSnapshotTooLate
	}
	return nil
}

// whyNotCopy returns why a clone's copy may not begin now, or nil. For a snapshot, that is final.
func (r *Reconciler) whyNotCopy(f *facts) error {
	if failure, isRecent := r.failedCopies.Get(f.name); isRecent {
		return failure.(error)
	}
	return f.checkDeadline()
}

// copyOneInstant fills a clone with the data of one instant, unless its claim asks for a live copy.
func (r *Reconciler) copyOneInstant(
	ctx context.Context, f *facts, to *store.Store, from view.Data, progress *safefs.Progress,
) error {
	consistency := store.CheckInUse
	switch text.Fold(f.claim.Waiting.Annotations[volume.AnnSnapshotMode]) {
	case volume.SnapshotLive:
		consistency = store.Live
	case volume.SnapshotUnused:
		consistency = store.CheckUnused
	}
	if late := f.checkDeadline(); late != nil {
		return late
	}
	err := to.Copy(ctx, f.name, from.Store, from.Path, consistency, progress)
	if errors.Is(err, store.ErrChangesHidden) && r.sourceIsUnused(ctx, f) {
		return to.Copy(ctx, f.name, from.Store, from.Path, store.CheckUnused, progress)
	}
	return err
}

// sourceIsUnused reports false if it cannot tell, as under minikube's stock rights.
func (r *Reconciler) sourceIsUnused(ctx context.Context, f *facts) bool {
	running := metav1.ListOptions{FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
	pods, err := r.API.Core.Pods(f.claim.Namespace).List(ctx, running)
	return err == nil && !slices.ContainsFunc(pods.Items, func(pod v1.Pod) bool {
		return slices.Contains(placement.Claims(&pod), f.claim.Namespace+"/"+f.origin.Clone)
	})
}
