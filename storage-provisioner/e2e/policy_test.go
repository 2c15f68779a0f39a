//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

var (
	dryCreate = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	dryPatch  = metav1.PatchOptions{DryRun: dryCreate.DryRun}
)

// hasPolicies is false on Kubernetes 1.29.
var hasPolicies = sync.OnceValue(func() bool {
	_, err := admin.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(ctx, list)
	return !apierrors.IsNotFound(err)
})

func needPolicies(t testing.TB) {
	if !hasPolicies() {
		t.Skip("the manifests need Kubernetes 1.30")
	}
}

// agentIn returns a client with the rights of the agents of a namespace.
func agentIn(namespace string) *kubernetes.Clientset {
	config := rest.CopyConfig(adminConfig)
	config.Impersonate.UserName = "system:serviceaccount:" + namespace + ":storage-provisioner"
	return kubernetes.NewForConfigOrDie(config)
}

func madeBy(name string) func(*pv) {
	return func(volume *pv) { volume.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": name} }
}

func isDenied(err error) bool { return strings.Contains(fmt.Sprint(err), "ValidatingAdmissionPolicy") }

// awaitPolicy waits until the policy allows the roots, because the API server takes up to a second to load a change.
func (c *addon) awaitPolicy(namespace string, roots ...string) {
	c.Helper()
	volumes := agentIn(namespace).CoreV1().PersistentVolumes()
	for _, root := range roots {
		c.await("the policy allows "+root, func() bool {
			_, err := volumes.Create(ctx, newPV("probe", root+"/probe", madeBy(provisioner)), dryCreate)
			return !isDenied(err)
		})
	}
}

// allowPlainRoots adds to the policy the places where an agent without a sandbox has its roots.
func (c *addon) allowPlainRoots() {
	c.Helper()
	policies := admin.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	policy, err := policies.Get(ctx, "storage-provisioner", get)
	if apierrors.IsNotFound(err) {
		return
	}
	c.must(err)
	const replace = `[{"op":"replace","path":"/spec/variables/0/expression","value":%q}]`
	patch := fmt.Appendf(nil, replace, fmt.Sprintf(`%s + [%q, "/proc"]`, policy.Spec.Variables[0].Expression, c.scratch))
	c.do(policies.Patch(ctx, policy.Name, types.JSONPatchType, patch, metav1.PatchOptions{}))
	c.awaitPolicy("kube-system", c.scratch)
}

// grantLocksOfAnyName gives the rights without which an agent of the first release is not Ready.
func (c *addon) grantLocksOfAnyName(namespace string) {
	name := metav1.ObjectMeta{Name: "locks-of-any-name"}
	roles, bindings := admin.RbacV1().Roles("kube-system"), admin.RbacV1().RoleBindings("kube-system")
	_, err := roles.Create(ctx, &rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{"", "coordination.k8s.io"}, Resources: []string{"endpoints", "leases"},
		Verbs: []string{"create"},
	}}}, create)
	if apierrors.IsAlreadyExists(err) {
		return
	}
	c.must(err)
	c.Cleanup(func() { c.must(cmp.Or(roles.Delete(ctx, name.Name, now), bindings.Delete(ctx, name.Name, now))) })
	c.do(bindings.Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: "storage-provisioner"}},
	}, create))
}

// wantDenied wants the policy's message, or with "" no error.
func (c *addon) wantDenied(what string, err error, message string) {
	c.Helper()
	if message == "" && err != nil || message != "" && (!isDenied(err) || !strings.Contains(err.Error(), message)) {
		c.Errorf("%s: want %q, got %v", what, message, err)
	}
}

// wantOtherConfigMapsSafe is for an overlay, whose Role covers every ConfigMap of its namespace.
func (c *addon) wantOtherConfigMapsSafe(namespace string) {
	c.Helper()
	maps := agentIn(namespace).CoreV1().ConfigMaps(namespace)
	labels := map[string]string{"app.kubernetes.io/name": "storage-provisioner"}
	custom := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "coredns-custom", Labels: labels}}
	_, err := maps.Create(ctx, custom, dryCreate)
	c.wantDenied("creating a ConfigMap", err, "only its own reports")

	other := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "storage-provisioner-values"}}
	c.do(admin.CoreV1().ConfigMaps(namespace).Create(ctx, other, create))
	addLabel := []byte(`{"metadata":{"labels":{"app.kubernetes.io/name":"storage-provisioner"}}}`)
	_, err = maps.Patch(ctx, other.Name, types.MergePatchType, addLabel, dryPatch)
	c.wantDenied("changing a ConfigMap", err, "that have the label")
	c.must(admin.CoreV1().ConfigMaps(namespace).Delete(ctx, other.Name, now))
}

// The other tests of the addon show that the policy allows all that the agents do.
func TestAddonPolicyConfinesTheAgents(t *testing.T) {
	needPolicies(t)
	const (
		root, oddRoot                   = "/data/volumes", `/mnt/it's "é"\&`
		foreign, outside, recycle, none = "provisioners that it serves", "inside its roots", "Recycle", ""
	)
	c := newAddon(t)
	c.install("--root", root, "--root", oddRoot, "--shared-root", "/mnt/shared", "--also-serve", localPathName)
	volumes, ours := agentIn("kube-system").CoreV1().PersistentVolumes(), madeBy("local.storage-provisioner")
	creating := func(dir string, changes ...func(*pv)) error {
		_, err := volumes.Create(ctx, newPV("new", dir, changes...), dryCreate)
		return err
	}
	c.await("the policy is in force", func() bool { return isDenied(creating("/etc", ours)) })
	for dir, want := range map[string]string{
		root + "/ns/data": none, oddRoot + "/ns/data": none, "/mnt/shared/ns/data": none, root + "/ns/a..b": none,
		"/dev/storage-provisioner/new": none, "/dev/storage-provisioner/other": outside, "/dev/sda": outside,
		"/": outside, root: outside, root + "/": outside, root + "/.": outside, root + "-other/ns/data": outside,
		root + "/.storage-provisioner": outside, root + "//.storage-provisioner": outside,
		addonRoot + "/ns/data": outside,
	} {
		c.wantDenied("a hostPath at "+dir, creating(dir, ours), want)
		c.wantDenied("a local PV at "+dir, creating(dir, ours, ofTypeLocal, byNodeName("n1")), want)
	}
	if creating(root+"/ns/../../../etc", ours) == nil {
		t.Error("a path may leave its root")
	}
	onNFS := func(volume *pv) {
		volume.Spec.HostPath, volume.Spec.NFS = nil, &v1.NFSVolumeSource{Server: "nfs.invalid", Path: root + "/a"}
	}
	recycled := func(volume *pv) { volume.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRecycle }
	c.wantDenied("another source", creating("", ours, onNFS), outside)
	c.wantDenied("a recycled PV", creating(root+"/a", ours, recycled), recycle)
	c.wantDenied("a name that is taken over", creating(root+"/a", madeBy(localPathName)), none)
	c.wantDenied("another name", creating(root+"/a", madeBy("example.com/theirs")), foreign)
	c.wantDenied("no name", creating(root+"/a"), foreign)

	c.handMadePV("theirs", root+"/theirs", madeBy("example.com/theirs"))
	c.handMadePV("hand-made", root+"/hand-made")
	c.handMadePV("outside", "/opt/outside", madeBy(localPathName))
	naming := func(name string) string {
		return `{"metadata":{"annotations":{"pv.kubernetes.io/provisioned-by":"` + name + `"}}}`
	}
	for _, change := range []struct{ name, patch, want string }{
		{"theirs", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`, foreign},
		{"theirs", naming(provisioner), foreign},
		{"hand-made", naming(provisioner), foreign},
		{"outside", naming("example.com/theirs"), foreign},
		{"outside", `{"spec":{"claimRef":{"namespace":"other","name":"claim"}}}`, outside},
		{"outside", `{"spec":{"persistentVolumeReclaimPolicy":"Recycle"}}`, recycle},
		{"outside", `{"metadata":{"finalizers":null},"spec":{"capacity":{"storage":"9Gi"}}}`, none},
	} {
		_, err := volumes.Patch(ctx, change.name, types.MergePatchType, []byte(change.patch), dryPatch)
		c.wantDenied(change.name+" "+change.patch, err, change.want)
	}
	for name, want := range map[string]string{"theirs": foreign, "hand-made": foreign, "outside": none} {
		c.wantDenied("deleting "+name, volumes.Delete(ctx, name, metav1.DeleteOptions{DryRun: dryCreate.DryRun}), want)
		c.must(admin.CoreV1().PersistentVolumes().Delete(ctx, name, now))
	}
	classes := agentIn("kube-system").StorageV1().StorageClasses()
	const unmark = `{"metadata":{"annotations":{"storageclass.kubernetes.io/is-default-class":"false"}}}`
	c.kubectl("annotate", "storageclass", "local", "storage-provisioner/make-default=if-none")
	for _, change := range []struct{ name, patch, want string }{
		{"local", unmark, none}, {"standard", unmark, "make-default"},
		{"local", `{"mountOptions":["ro"]}`, "make-default"},
	} {
		_, err := classes.Patch(ctx, change.name, types.MergePatchType, []byte(change.patch), dryPatch)
		c.wantDenied(change.name+" "+change.patch, err, change.want)
	}
	_, err := classes.Patch(ctx, "shared", types.MergePatchType, []byte(unmark), dryPatch)
	if !apierrors.IsForbidden(err) {
		t.Errorf("changing the class shared: got %v", err)
	}
	warnings := c.kubectl("get", "validatingadmissionpolicies", "-o", "jsonpath={..expressionWarnings}")
	if warnings != "" {
		t.Errorf("the policy has the warnings %s", warnings)
	}

	// A policy that stays behind must not stop minikube's own provisioner, whose ServiceAccount has the same name.
	c.kubectl("delete", "clusterrolebinding", "storage-provisioner-agent")
	c.kubectl("create", "clusterrolebinding", "stock", "--clusterrole", "system:persistent-volume-provisioner",
		"--serviceaccount", "kube-system:storage-provisioner")
	defer c.kubectl("delete", "clusterrolebinding", "stock")
	c.await("minikube's provisioner may create its PVs", func() bool {
		return creating(minikubeRoot+"/a", madeBy(provisioner)) == nil
	})
}
