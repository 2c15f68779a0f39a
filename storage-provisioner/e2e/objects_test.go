//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	provisioner = "k8s.io/minikube-hostpath"
	lockName    = "k8s.io-minikube-hostpath"
)

type (
	pvc = v1.PersistentVolumeClaim
	pv  = v1.PersistentVolume
)

var (
	quantity = resource.MustParse

	oneGi     = v1.ResourceList{v1.ResourceStorage: quantity("1Gi")}
	readWrite = []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}

	unschedulableByVolume = regexp.MustCompile(`(?i)volume.* node affinity`)
)

func changed[T any](object *T, changes []func(*T)) *T {
	for _, change := range changes {
		change(object)
	}
	return object
}

func inClass(name string) func(*pvc) { return func(c *pvc) { c.Spec.StorageClassName = &name } }

func annotated(key, value string) func(*pvc) {
	return func(c *pvc) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, key, value) }
}

func restoring(name string) func(*pvc) { return annotated("storage-provisioner/restore-from", name) }

func cloneOf(name string) func(*pvc) {
	return func(c *pvc) {
		c.Spec.DataSource = &v1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: name}
	}
}

// plainPaths makes a class use a deleted claim's path again.
func plainPaths(c *storagev1.StorageClass) {
	c.Parameters = map[string]string{"pathPattern": "{namespace}/{claim}"}
}

func retained(c *storagev1.StorageClass) { c.ReclaimPolicy = new(v1.PersistentVolumeReclaimRetain) }

func waiting(c *storagev1.StorageClass) {
	c.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
}

func (f *fixture) class(name string, changes ...func(*storagev1.StorageClass)) {
	f.Helper()
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner}
	f.do(admin.StorageV1().StorageClasses().Create(ctx, changed(class, changes), create))
}

func newClaim(name string, changes ...func(*pvc)) *pvc {
	return changed(&pvc{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.PersistentVolumeClaimSpec{AccessModes: readWrite, Resources: v1.VolumeResourceRequirements{Requests: oneGi}},
	}, changes)
}

func (f *fixture) claim(name string, changes ...func(*pvc)) *pvc {
	f.Helper()
	claim, err := admin.CoreV1().PersistentVolumeClaims(f.ns).Create(ctx, newClaim(name, changes...), create)
	f.must(err)
	return claim
}

// bound waits until a claim is Bound, and returns its PV.
func (f *fixture) bound(claim *pvc) *pv {
	f.Helper()
	f.await(claim.Name+" is Bound", func() bool {
		latest, err := admin.CoreV1().PersistentVolumeClaims(f.ns).Get(ctx, claim.Name, get)
		if err == nil {
			claim = latest
		}
		return claim.Status.Phase == v1.ClaimBound
	})
	return f.pv(claim.Spec.VolumeName)
}

// filled makes a claim, waits for its volume and writes its name there.
func (f *fixture) filled(name string, changes ...func(*pvc)) *pv {
	f.Helper()
	volume := f.bound(f.claim(name, changes...))
	f.wantEmpty(dirOf(volume))
	f.write(dirOf(volume), name)
	return volume
}

// roundTrip takes a claim through its life. What the agent had queued before has been started by then.
func (f *fixture) roundTrip() {
	f.Helper()
	volume := f.filled("round-trip")
	f.deleteClaim("round-trip")
	f.awaitReclaimed(volume)
}

func (f *fixture) deleteClaim(name string) {
	f.Helper()
	claims := admin.CoreV1().PersistentVolumeClaims(f.ns)
	f.must(claims.Delete(ctx, name, now))
	f.await(name+" is gone", func() bool {
		_, err := claims.Get(ctx, name, get)
		return apierrors.IsNotFound(err)
	})
}

func nameFor(claim *pvc) string { return "pvc-" + string(claim.UID) }

func dirOf(volume *pv) string {
	if volume.Spec.Local != nil {
		return volume.Spec.Local.Path
	}
	return volume.Spec.HostPath.Path
}

// pv returns nil for a PV that does not exist.
func (f *fixture) pv(name string) *pv {
	f.Helper()
	volume, err := admin.CoreV1().PersistentVolumes().Get(ctx, name, get)
	if apierrors.IsNotFound(err) {
		return nil
	}
	f.must(err)
	return volume
}

func (f *fixture) allPVs() []pv {
	f.Helper()
	volumes, err := admin.CoreV1().PersistentVolumes().List(ctx, list)
	f.must(err)
	return volumes.Items
}

func (f *fixture) wantNoPVs() {
	f.Helper()
	if volumes := f.allPVs(); len(volumes) > 0 {
		f.Fatalf("want no PV, got %v", volumes)
	}
}

func (f *fixture) awaitReleased(volume *pv) {
	f.Helper()
	f.await(volume.Name+" is Released", func() bool { return f.pv(volume.Name).Status.Phase == v1.VolumeReleased })
}

func (f *fixture) awaitGone(volumes ...*pv) {
	f.Helper()
	for _, volume := range volumes {
		f.await(volume.Name+" is gone", func() bool { return f.pv(volume.Name) == nil })
	}
}

func (f *fixture) awaitReclaimed(volume *pv) {
	f.Helper()
	f.awaitGone(volume)
	f.await(dirOf(volume)+" is gone", func() bool { return !f.exists(dirOf(volume)) })
}

func (f *fixture) deletePV(volume *pv) {
	f.Helper()
	f.must(admin.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, now))
}

func (f *fixture) patchPV(volume *pv, patch string) {
	f.Helper()
	f.do(admin.CoreV1().PersistentVolumes().Patch(ctx, volume.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (f *fixture) setPolicy(volume *pv, policy v1.PersistentVolumeReclaimPolicy) {
	f.Helper()
	f.patchPV(volume, fmt.Sprintf(`{"spec":{"persistentVolumeReclaimPolicy":%q}}`, policy))
}

func newPV(name, dir string, changes ...func(*pv)) *pv {
	return changed(&pv{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PersistentVolumeSpec{
		AccessModes: readWrite, Capacity: oneGi,
		PersistentVolumeSource: v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: dir}},
	}}, changes)
}

func (f *fixture) handMadePV(name, dir string, changes ...func(*pv)) *pv {
	f.Helper()
	volume, err := admin.CoreV1().PersistentVolumes().Create(ctx, newPV(name, dir, changes...), create)
	f.must(err)
	return volume
}

// provisionedFor gives a PV what any provisioner would.
func provisionedFor(claim *pvc, by string) func(*pv) {
	return func(volume *pv) {
		volume.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": by}
		volume.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimDelete
		volume.Spec.StorageClassName = *claim.Spec.StorageClassName
		volume.Spec.ClaimRef = &v1.ObjectReference{Kind: "PersistentVolumeClaim", APIVersion: "v1", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	}
}

// oldPV makes the PV that minikube's own provisioner would.
func (f *fixture) oldPV(claim *pvc, dir string, changes ...func(*pv)) *pv {
	f.Helper()
	return f.handMadePV(nameFor(claim), dir, provisionedFor(claim, provisioner), func(volume *pv) {
		volume.Annotations["hostPathProvisionerIdentity"] = string(uuid.NewUUID())
		changed(volume, changes)
	})
}

// strandedPV is an oldPV whose claim is long gone.
func (f *fixture) strandedPV(dir string, changes ...func(*pv)) *pv {
	f.Helper()
	return f.oldPV(newClaim("gone", inClass("standard"), func(c *pvc) { c.Namespace, c.UID = f.ns, uuid.NewUUID() }), dir, changes...)
}

// pod makes a pod that uses a claim. With a node, the scheduler may put it only there.
func (f *fixture) pod(name, claim, node string, changes ...func(*v1.Pod)) {
	f.Helper()
	f.await("the namespace has its service account", func() bool {
		_, err := admin.CoreV1().ServiceAccounts(f.ns).Get(ctx, "default", get)
		return err == nil
	})
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PodSpec{
		Containers: []v1.Container{{Name: "app", Image: "app"}},
		Volumes:    []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}}},
	}}
	if node != "" {
		pod.Spec.NodeSelector = map[string]string{v1.LabelHostname: node}
	}
	f.do(admin.CoreV1().Pods(f.ns).Create(ctx, changed(pod, changes), create))
}

// scheduled waits for the scheduler's verdict on a pod: a node, or "" if it has none to give.
func (f *fixture) scheduled(name string) (node string) {
	f.Helper()
	f.await(name+" has been through the scheduler", func() bool {
		pod, err := admin.CoreV1().Pods(f.ns).Get(ctx, name, get)
		f.must(err)
		node = pod.Spec.NodeName
		return node != "" || len(pod.Status.Conditions) > 0 && unschedulableByVolume.MatchString(pod.Status.Conditions[0].Message)
	})
	return node
}

// lock reads the lock as the old provisioner would.
func (f *fixture) lock() (record resourcelock.LeaderElectionRecord) {
	f.Helper()
	endpoints, err := admin.CoreV1().Endpoints("kube-system").Get(ctx, lockName, get)
	f.must(err)
	if raw := endpoints.Annotations[resourcelock.LeaderElectionRecordAnnotationKey]; raw != "" {
		f.must(json.Unmarshal([]byte(raw), &record))
	}
	return record
}

func (f *fixture) setLock(record string) {
	f.Helper()
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, resourcelock.LeaderElectionRecordAnnotationKey, record)
	locks := admin.CoreV1().Endpoints("kube-system")
	_, err := locks.Patch(ctx, lockName, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		// A controller manager that is still starting removes Endpoints that have neither a Service nor this annotation.
		meta := metav1.ObjectMeta{Name: lockName, Annotations: map[string]string{resourcelock.LeaderElectionRecordAnnotationKey: record}}
		_, err = locks.Create(ctx, &v1.Endpoints{ObjectMeta: meta}, create) //nolint:staticcheck // the lock is one
	}
	f.must(err)
}

// renewAsOld writes the lock as the old provisioner does.
func (f *fixture) renewAsOld() {
	f.Helper()
	f.setLock(fmt.Sprintf(`{"holderIdentity":"minikube_5e1f","leaseDurationSeconds":15,"acquireTime":"2026-01-01T00:00:00Z","renewTime":%q,"leaderTransitions":0}`,
		time.Now().UTC().Format(time.RFC3339)))
}
