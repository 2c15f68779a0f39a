package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// revokeDelay gives the API server time to stop honouring RBAC objects that were deleted.
	revokeDelay = time.Second
	// maxListedVolumes is the most volumes that get a line each.
	maxListedVolumes = 10
)

// Uninstall removes the addon's objects. It deletes no PV, no claim and no data.
func Uninstall(ctx context.Context, client *cluster.Client, dryRun bool) error {
	i := inspect(ctx, client, Request{DryRun: dryRun})
	// The release of a parent chart also has that chart's claims, which Helm would delete.
	const withHelm = "if the release has only our chart, run `helm uninstall %s`, which deletes no data; " +
		"if our chart is a dependency of another chart, remove that dependency and upgrade the release instead; then run this command again"
	i.err = cmp.Or(i.err, i.checkNotHelm(withHelm))
	for _, pv := range i.Volumes {
		// No pod can mount a volume while it is being moved, and only the agents can end that.
		if volume.MoveOf(pv).ID != "" && i.daemonSet.UID != "" {
			i.failf(
				"PV %s is being moved, so nothing was uninstalled; wait for `storage-provisioner move` or interrupt it, or run `storage-provisioner doctor -A` if the move is stuck",
				describePV(pv))
		}
	}
	i.say("Uninstalling from the cluster at %s", client.Config.Host)
	if i.daemonSet.UID == "" {
		// After Helm or kubectl has deleted the DaemonSet, only the agents' reports say which provisioners were taken
		// over.
		i.former.Setup = i.Setup
	}
	others := without(i.Classes, isOurClass)
	i.restoreDefault(others)
	for _, class := range others {
		i.restoreExpansion(class)
	}
	i.restoreMinikubeClass()
	i.patchClasses()
	objects := i.allObjects()
	for _, r := range objects {
		// A kustomize overlay has also put unused copies of the locks in the agents' namespace.
		if r.isLock() && r.namespace != i.Namespaces.Agents() {
			r.namespace = i.Namespaces.Agents()
			objects = append(objects, r)
		}
	}
	i.removeObjects(without(objects, i.isNeededByMinikube))
	i.removeLabelled(ref{"v1", "ConfigMap", i.Namespaces.Reports(), ""})
	i.noteAddonManager()
	volumes := i.read(cluster.Volumes).Volumes
	i.removeFinalizers(volumes)
	i.startLocalPaths()
	i.noteRemaining(placement.Filter(volumes, i.former.ServesPV))
	i.sayNotes()
	return i.err
}

// allObjects returns every object that an installation may have, in the order in which they are applied.
func (i *installer) allObjects() []ref {
	const rbac = "rbac.authorization.k8s.io/v1"
	// Only earlier releases created these. A kustomize overlay has moved them to the agents' namespace.
	all := []ref{{rbac, "Role", i.Namespaces.Reports(), protocol.Name + "-operate"}}
	for _, namespace := range slices.Compact([]string{protocol.LockNamespace, i.Namespaces.Agents()}) {
		all = append(all, ref{rbac, "Role", namespace, protocol.Name + "-locks"},
			ref{rbac, "RoleBinding", namespace, protocol.Name + "-locks"})
	}
	for _, object := range manifest.Objects(manifest.Options{
		Namespaces: i.Namespaces, SizedVolumes: true, Setup: volume.Setup{SharedRoot: "/any", VolumeSnapshots: true},
	}) {
		all = append(all, refTo(object))
	}
	return all
}

// removeObjects deletes those of the objects that are ours, whoever applied them, and whatever the agents have created
// for an option that is off. An agent that is still running would create the locks and the capacities again until it
// loses its rights.
func (i *installer) removeObjects(objects []ref) {
	objects = placement.Filter(objects, func(r ref) bool {
		return protocol.HasLabel(i.metadataOf(r)) && (r.kind != "StorageClass" || isOurClass(i.Class(r.name)))
	})
	for _, r := range slices.Backward(without(objects, ref.isLock)) {
		i.remove(r, r)
	}
	if len(objects) > 0 {
		time.Sleep(revokeDelay)
	}
	for _, r := range objects {
		if r.isLock() {
			i.remove(r, r)
		}
	}
	if !i.wanted.SizedVolumes {
		i.removeLabelled(ref{"storage.k8s.io/v1", "CSIStorageCapacity", i.Namespaces.Reports(), ""})
	}
	if i.releaseSnapshots(); !i.wanted.VolumeSnapshots {
		i.removeLabelled(ref{snapshot.GroupVersion.String(), "VolumeSnapshotClass", "", ""})
	}
}

// removeLabelled deletes the objects of a kind that the agents have published.
func (i *installer) removeLabelled(r ref) {
	for _, object := range list[metav1.PartialObjectMetadata](i, r, protocol.Selector, "") {
		r.name = object.Name
		i.remove(r, r)
	}
}

// releaseSnapshots lets the VolumeSnapshots that no agent serves any more be deleted, and keeps the claims that hold
// their data. It deletes their contents, because Kubernetes' snapshot controller gives each a finalizer that only we
// would remove.
func (i *installer) releaseSnapshots() {
	type object struct {
		snapshot.Header
		Spec struct{ Driver string } // of a content
	}
	for _, kind := range []string{"VolumeSnapshotContent", volume.SnapshotKind} {
		r := ref{apiVersion: snapshot.GroupVersion.String(), kind: kind}
		for _, found := range list[object](i, r, "", "") {
			isContent := found.Spec.Driver != ""
			if !volume.HasFinalizer(found) ||
				i.wanted.VolumeSnapshots && (!isContent || i.wanted.Serves(found.Spec.Driver)) {
				continue
			} else if r.namespace, r.name = found.Namespace, found.Name; isContent {
				i.remove(r, r.String()+", but not its data")
			}
			i.patch(r, types.MergePatchType, kube.Finalizers(snapshot.OtherFinalizers(found)))
		}
	}
}

// removeFinalizers is for the PVs that no agent serves any more. A new installation's agents add the finalizer again.
func (i *installer) removeFinalizers(volumes []*v1.PersistentVolume) {
	patch := kube.Fields{"metadata": kube.Fields{"$deleteFromPrimitiveList/finalizers": []string{volume.Finalizer}}}
	for _, pv := range volumes {
		if volume.HasFinalizer(pv) && i.err == nil {
			if i.patch(ref{"v1", "PersistentVolume", "", pv.Name}, types.StrategicMergePatchType, patch); i.err != nil {
				i.err = fmt.Errorf("cannot take the finalizer off PV %s: %w; run this command again, or run: %s",
					pv.Name, i.err, volume.RemoveFinalizerCommand(pv.Name))
			}
		}
	}
}

// noteRemaining lists the volumes, and says what happens to them while no agent serves them.
func (p *plan) noteRemaining(volumes []*v1.PersistentVolume) {
	p.note(
		"No data was deleted, and pods can still use their volumes. Only a running provisioner reclaims volumes and empties the trash. Volumes that remain: %d",
		len(volumes))
	for i, pv := range volumes {
		if i == maxListedVolumes {
			p.note("  `kubectl get pv` lists the others.")
			break
		}
		p.note("  %s", describePV(pv))
	}
	if slices.ContainsFunc(volumes, isSized) {
		p.note(
			"A sized volume stays mounted until its node's next reboot. After that, its pods cannot start until you run `storage-provisioner install --sized-volumes`.")
	}
}

func describePV(object *v1.PersistentVolume) string {
	pv := volume.SummarizePV(object)
	return fmt.Sprintf("%s (%s, %s) at %s", pv.Name, cmp.Or(strings.Trim(pv.Claim.Key(), "/"), "no claim"), pv.Phase,
		strings.TrimPrefix(pv.Location.String()+":"+pv.Dir, ":"))
}
