//go:build linux

package e2e

import (
	"os"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// local-path-provisioner itself does not run here. Its Deployment gets a pod that never starts, and the tests make the PVs and directories that it would.

const localPathName = "rancher.io/local-path"

// localPath is one of the forms in internal/localpath/testdata, in the cluster.
type localPath struct {
	*addon
	form, namespace, name string
}

func (c *addon) withLocalPath(form string) localPath {
	c.Helper()
	file := "../internal/localpath/testdata/" + form + ".yaml"
	_, _ = admin.CoreV1().Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "local-path-storage"}}, create) // it stays from an earlier test
	c.kubectl("apply", "-f", file)
	l := localPath{addon: c, form: form}
	c.Cleanup(func() {
		c.kubectl("delete", "--ignore-not-found", "-f", file)
		c.must(admin.AppsV1().ReplicaSets(l.namespace).DeleteCollection(ctx, now, metav1.ListOptions{LabelSelector: "form=" + form}))
		l.endPods()
	})
	all, err := admin.AppsV1().Deployments("").List(ctx, list)
	c.must(err)
	l.namespace, l.name = all.Items[0].Namespace, all.Items[0].Name
	l.awaitPod()
	return l
}

func (l localPath) deployment() *appsv1.Deployment {
	l.Helper()
	deployment, err := admin.AppsV1().Deployments(l.namespace).Get(ctx, l.name, get)
	l.must(err)
	return deployment
}

func (l localPath) wantOneReplica() {
	l.Helper()
	if got := *l.deployment().Spec.Replicas; got != 1 {
		l.Fatalf("local-path-provisioner has %d replicas, want 1", got)
	}
}

func (l localPath) pods() []v1.Pod {
	l.Helper()
	pods, err := admin.CoreV1().Pods(l.namespace).List(ctx, metav1.ListOptions{LabelSelector: "form=" + l.form})
	l.must(err)
	return pods.Items
}

func (l localPath) awaitPod() {
	l.Helper()
	l.await("local-path-provisioner has a pod on a node", func() bool { return len(l.pods()) > 0 && l.pods()[0].Spec.NodeName != "" })
}

func (l localPath) awaitTerminating() {
	l.Helper()
	l.await("the pod of local-path-provisioner is terminating", func() bool { return l.pods()[0].DeletionTimestamp != nil })
}

// endPods does the kubelet's part of a deletion.
func (l localPath) endPods() {
	l.Helper()
	l.must(admin.CoreV1().Pods(l.namespace).DeleteCollection(ctx, now, metav1.ListOptions{LabelSelector: "form=" + l.form}))
}

func byLabel(key, value string) func(*pv) {
	return affinity(v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}}}})
}

func byNodeName(name string) func(*pv) {
	return affinity(v1.NodeSelectorTerm{MatchFields: []v1.NodeSelectorRequirement{{Key: "metadata.name", Operator: v1.NodeSelectorOpIn, Values: []string{name}}}})
}

func affinity(term v1.NodeSelectorTerm) func(*pv) {
	return func(volume *pv) {
		volume.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}}}
	}
}

func ofTypeLocal(volume *pv) {
	volume.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: dirOf(volume)}}
}

// volume makes a Bound claim, its hostPath PV, and on a node its directory with the claim's name in it. In dir, {pv} stands
// for the PV's name, and {usual} for <pv>_<namespace>_<claim>.
func (l localPath) volume(name, class, node, dir string, changes ...func(*pv)) *pv {
	l.Helper()
	stored, err := admin.StorageV1().StorageClasses().Get(ctx, class, get)
	l.must(err)
	pvName := "pvc-" + string(uuid.NewUUID())
	claim := l.claim(name, inClass(class), naming(pvName))
	dir = strings.NewReplacer("{pv}", pvName, "{usual}", pvName+"_"+l.ns+"_"+name).Replace(dir)
	l.plant(l.hosts[node]+dir, name)
	l.must(os.Chmod(l.hosts[node]+dir, 0o777))
	l.handMadePV(pvName, dir, provisionedFor(claim, stored.Provisioner), func(volume *pv) {
		volume.Spec.HostPath.Type, volume.Annotations["local.path.provisioner/selected-node"] = new(v1.HostPathDirectoryOrCreate), node
		changed(volume, changes)
	})
	l.kubectl("annotate", "pvc", name, "-n", l.ns, "volume.kubernetes.io/storage-provisioner="+stored.Provisioner) // which also makes Kubernetes bind it now
	return l.bound(claim)
}

// awaitAdopted returns the PV as it is then.
func (l localPath) awaitAdopted(volume *pv, node string) *pv {
	l.Helper()
	l.await(volume.Name+" is adopted", func() bool {
		volume = l.pv(volume.Name)
		return volume.Annotations["storage-provisioner/root-id"] != "" && slices.Contains(volume.Finalizers, "storage-provisioner/reclaim")
	})
	if nodeOf(volume) != node {
		l.Fatalf("want it on %q, got %+v", node, volume)
	}
	return volume
}
