//go:build linux

package install

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// wantDenied wants the policy's message, or with "" no error.
func wantDenied(c *Addon, what string, err error, message string) {
	c.Helper()
	if message == "" && err != nil || message != "" && (!IsDenied(err) || !strings.Contains(err.Error(), message)) {
		c.Errorf("%s: want %q, got %v", what, message, err)
	}
}

// wantOtherConfigMapsSafe is for an overlay, whose Role covers every ConfigMap of its namespace.
func wantOtherConfigMapsSafe(c *Addon, namespace string) {
	c.Helper()
	maps := AgentIn(namespace).CoreV1().ConfigMaps(namespace)
	labels := map[string]string{"app.kubernetes.io/name": "storage-provisioner"}
	custom := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "coredns-custom", Labels: labels}}
	_, err := maps.Create(Ctx, custom, DryCreate)
	wantDenied(c, "creating a ConfigMap", err, "only its own reports")

	other := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "storage-provisioner-values"}}
	c.Do(Admin.CoreV1().ConfigMaps(namespace).Create(Ctx, other, Create))
	addLabel := []byte(`{"metadata":{"labels":{"app.kubernetes.io/name":"storage-provisioner"}}}`)
	_, err = maps.Patch(Ctx, other.Name, types.MergePatchType, addLabel, DryPatch)
	wantDenied(c, "changing a ConfigMap", err, "that have the label")
	c.Must(Admin.CoreV1().ConfigMaps(namespace).Delete(Ctx, other.Name, AtOnce))
}

// The other tests of the addon show that the policy allows all that the agents do.
func TestAddonPolicyConfinesTheAgents(t *testing.T) {
	NeedPolicies(t)
	const (
		root, oddRoot                   = "/data/volumes", `/mnt/it's "é"\&`
		foreign, outside, recycle, none = "provisioners that it serves", "inside its roots", "Recycle", ""
	)
	c := NewAddon(t)
	c.Install("--root", root, "--root", oddRoot, "--shared-root", "/mnt/shared", "--also-serve", LocalPathName)
	volumes, ours := AgentIn("kube-system").CoreV1().PersistentVolumes(), MadeBy("local.storage-provisioner")
	creating := func(dir string, changes ...func(*PV)) error {
		_, err := volumes.Create(Ctx, NewPV("new", dir, changes...), DryCreate)
		return err
	}
	c.Await("the policy is in force", func() bool { return IsDenied(creating("/etc", ours)) })
	for dir, want := range map[string]string{
		root + "/ns/data": none, oddRoot + "/ns/data": none, "/mnt/shared/ns/data": none, root + "/ns/a..b": none,
		"/dev/storage-provisioner/new": none, "/dev/storage-provisioner/other": outside, "/dev/sda": outside,
		"/": outside, root: outside, root + "/": outside, root + "/.": outside, root + "-other/ns/data": outside,
		root + "/.storage-provisioner": outside, root + "//.storage-provisioner": outside,
		AddonRoot + "/ns/data": outside,
	} {
		wantDenied(c, "a hostPath at "+dir, creating(dir, ours), want)
		wantDenied(c, "a local PV at "+dir, creating(dir, ours, OfTypeLocal, ByNodeName("n1")), want)
	}
	if creating(root+"/ns/../../../etc", ours) == nil {
		t.Error("a path may leave its root")
	}
	onNFS := func(volume *PV) {
		volume.Spec.HostPath, volume.Spec.NFS = nil, &v1.NFSVolumeSource{Server: "nfs.invalid", Path: root + "/a"}
	}
	recycled := func(volume *PV) { volume.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRecycle }
	wantDenied(c, "another source", creating("", ours, onNFS), outside)
	wantDenied(c, "a recycled PV", creating(root+"/a", ours, recycled), recycle)
	wantDenied(c, "a name that is taken over", creating(root+"/a", MadeBy(LocalPathName)), none)
	wantDenied(c, "another name", creating(root+"/a", MadeBy("example.com/theirs")), foreign)
	wantDenied(c, "no name", creating(root+"/a"), foreign)

	c.HandMadePV("theirs", root+"/theirs", MadeBy("example.com/theirs"))
	c.HandMadePV("hand-made", root+"/hand-made")
	c.HandMadePV("outside", "/opt/outside", MadeBy(LocalPathName))
	naming := func(name string) string {
		return `{"metadata":{"annotations":{"pv.kubernetes.io/provisioned-by":"` + name + `"}}}`
	}
	for _, change := range []struct{ name, patch, want string }{
		{"theirs", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`, foreign},
		{"theirs", naming(Provisioner), foreign},
		{"hand-made", naming(Provisioner), foreign},
		{"outside", naming("example.com/theirs"), foreign},
		{"outside", `{"spec":{"claimRef":{"namespace":"other","name":"claim"}}}`, outside},
		{"outside", `{"spec":{"persistentVolumeReclaimPolicy":"Recycle"}}`, recycle},
		{"outside", `{"metadata":{"finalizers":null},"spec":{"capacity":{"storage":"9Gi"}}}`, none},
	} {
		_, err := volumes.Patch(Ctx, change.name, types.MergePatchType, []byte(change.patch), DryPatch)
		wantDenied(c, change.name+" "+change.patch, err, change.want)
	}
	for name, want := range map[string]string{"theirs": foreign, "hand-made": foreign, "outside": none} {
		wantDenied(c, "deleting "+name, volumes.Delete(Ctx, name, metav1.DeleteOptions{DryRun: DryCreate.DryRun}), want)
		c.Must(Admin.CoreV1().PersistentVolumes().Delete(Ctx, name, AtOnce))
	}
	classes := AgentIn("kube-system").StorageV1().StorageClasses()
	const unmark = `{"metadata":{"annotations":{"storageclass.kubernetes.io/is-default-class":"false"}}}`
	c.Kubectl("annotate", "storageclass", "local", "storage-provisioner/make-default=if-none")
	for _, change := range []struct{ name, patch, want string }{
		{"local", unmark, none}, {"standard", unmark, "make-default"},
		{"local", `{"mountOptions":["ro"]}`, "make-default"},
	} {
		_, err := classes.Patch(Ctx, change.name, types.MergePatchType, []byte(change.patch), DryPatch)
		wantDenied(c, change.name+" "+change.patch, err, change.want)
	}
	_, err := classes.Patch(Ctx, "shared", types.MergePatchType, []byte(unmark), DryPatch)
	if !apierrors.IsForbidden(err) {
		t.Errorf("changing the class shared: got %v", err)
	}
	warnings := c.Kubectl("get", "validatingadmissionpolicies", "-o", "jsonpath={..expressionWarnings}")
	if warnings != "" {
		t.Errorf("the policy has the warnings %s", warnings)
	}

	// A policy that stays behind must not stop minikube's own provisioner, whose ServiceAccount has the same name.
	c.Kubectl("delete", "clusterrolebinding", "storage-provisioner-agent")
	c.Kubectl("create", "clusterrolebinding", "stock", "--clusterrole", "system:persistent-volume-provisioner",
		"--serviceaccount", "kube-system:storage-provisioner")
	defer c.Kubectl("delete", "clusterrolebinding", "stock")
	c.Await("minikube's provisioner may create its PVs", func() bool {
		return creating(MinikubeRoot+"/a", MadeBy(Provisioner)) == nil
	})
}
