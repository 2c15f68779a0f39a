//go:build linux

package e2e

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func listOn(node string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "spec.nodeName=" + node}
}

// writeLease writes a lock as the provisioner library does.
func (f *fixture) writeLease(name, holder string, ago time.Duration) {
	f.Helper()
	f.apply(fmt.Sprintf("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s}, spec: {holderIdentity: %q, leaseDurationSeconds: 300, renewTime: %q}}",
		name, holder, time.Now().Add(-ago).UTC().Format(metav1.RFC3339Micro)))
	f.Cleanup(func() { _ = admin.CoordinationV1().Leases(f.ns).Delete(ctx, name, now) })
}

func TestDoctorCuresClassesThatNobodyServes(t *testing.T) {
	c := installed(t, node("a"))
	c.class("nfs", by("example.com/nfs"))
	c.class("gp2", by("kubernetes.io/aws-ebs"))
	c.class("pd", by("kubernetes.io/gce-pd"))

	for class, want := range map[string][]string{"nfs": {"no-provisioner", "example.com/nfs"}, "gp2": {"in-tree-removed", "ebs.csi.aws.com"}, "pd": {"in-tree-removed", "pd.csi.storage.gke.io"}} {
		claim := c.claim(class, inClass(class))
		c.cure(c.finds(want[0], want[1], "/"+class), claim)
	}

	c.kubectl("annotate", "storageclass", "standard", "storageclass.kubernetes.io/is-default-class-")
	c.kubectl("annotate", "storageclass", "gp2", betaDefault+"=true")
	c.cure(c.finds("default-class-down", "gp2"))
	c.bound(c.claim("next"))
}

func TestDoctorExplainsAnotherProvisioner(t *testing.T) {
	const name, image, podName = "rancher.io/local-path", "rancher/local-path-provisioner:v0.0.30", "local-path-provisioner-5d9"
	c := newAddon(t, node("master", tainted))
	c.class("local-path", by(name))
	c.claim("data", inClass("local-path"))
	pod := c.plainPod(podName, image)
	c.cure(c.finds("provisioner-unschedulable", "/data", "untolerated taint"))
	c.scheduled(podName)

	c.setStatus(pod, runningStatus)
	t.Cleanup(func() { c.kubectl("delete", "--ignore-not-found", "clusterrolebinding", c.ns+":default:provisions") })
	c.cure(c.finds("provisioner-rights", "list persistentvolumeclaims"))
	c.kubectl("auth", "can-i", "create", "persistentvolumes", "-A", "--as", "system:serviceaccount:"+c.ns+":default")

	c.writeLease("rancher.io-local-path", podName+"_0f0e", 10*time.Minute)
	c.cure(c.findsAmong("provisioner-rights", "update leases"))
	c.finds("lock-lapsed", "/data", "10m ago")
}

func TestDoctorCuresTheAddon(t *testing.T) {
	c := newAddon(t, node("a"))
	c.install()
	claim, pod := c.claim("data"), c.podOn("a")
	c.setStatus(pod, runningStatus)
	c.kubectl("delete", "clusterrolebinding", "storage-provisioner-agent")
	c.launchFrom(pod).denied = true
	c.cure(c.finds("provisioner-rights", "/data", "persistentvolumes"), claim)
	c.findsNothing()

	c.leaderBut("")
	c.running["a"].kill()
	next := c.claim("next")
	c.cure(c.finds("lock-lapsed", "/next", "storage-provisioner-agent/a/"))
	c.startAgent("a")
	c.bound(next)
	c.findsNothing()
}

func TestDoctorCuresTheStockManifest(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("data")
	const account = "kube-system:storage-provisioner"
	t.Cleanup(func() {
		f.kubectl("delete", "--ignore-not-found", "-n", "kube-system", "clusterrolebinding/"+account+":provisions", "role/"+account+":lock", "rolebinding/"+account+":lock")
		f.kubectl("apply", "-f", "testdata/minikube-stock.yaml")
	})
	f.kubectl("delete", "-n", "kube-system", "clusterrolebinding/storage-provisioner", "rolebinding/system:persistent-volume-provisioner")
	f.launch()
	f.cure(f.finds("provisioner-rights", "/data", "list persistentvolumeclaims"), claim)
	f.wantServedBy("standard", "serving kube-system/storage-provisioner@"+home)
	f.findsNothing()
}
