//go:build linux

package doctor

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// writeLease writes a lock as the provisioner library does.
func writeLease(f *Fixture, name, holder string, ago time.Duration) {
	f.Helper()
	f.Apply(fmt.Sprintf(
		"{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s}, spec: {holderIdentity: %q, leaseDurationSeconds: 300, renewTime: %q}}",
		name, holder, time.Now().Add(-ago).UTC().Format(metav1.RFC3339Micro)))
	f.Cleanup(func() { _ = Admin.CoordinationV1().Leases(f.NS).Delete(Ctx, name, AtOnce) })
}

func TestDoctorCuresClassesThatNobodyServes(t *testing.T) {
	c := Installed(t, Node("a"))
	c.Class("nfs", ProvidedBy("example.com/nfs"))
	c.Class("gp2", ProvidedBy("kubernetes.io/aws-ebs"))
	c.Class("pd", ProvidedBy("kubernetes.io/gce-pd"))

	for class, want := range map[string][]string{
		"nfs": {"no-provisioner", "example.com/nfs"}, "gp2": {"in-tree-removed", "ebs.csi.aws.com"},
		"pd": {"in-tree-removed", "pd.csi.storage.gke.io"},
	} {
		claim := c.Claim(class, InClass(class))
		c.Cure(c.Finds(want[0], want[1], "/"+class), claim)
	}

	c.Kubectl("annotate", "storageclass", "standard", "storageclass.kubernetes.io/is-default-class-")
	c.Kubectl("annotate", "storageclass", "gp2", BetaDefault+"=true")
	c.Cure(c.Finds("default-class-down", "gp2"))
	c.Bound(c.Claim("next"))
}

func TestDoctorExplainsAnotherProvisioner(t *testing.T) {
	const name, image, podName = "rancher.io/local-path", "rancher/local-path-provisioner:v0.0.30",
		"local-path-provisioner-5d9"
	c := NewAddon(t, Node("master", Tainted))
	c.Class("local-path", ProvidedBy(name))
	c.Claim("data", InClass("local-path"))
	pod := c.PlainPod(podName, image)
	c.Cure(c.Finds("provisioner-unschedulable", "/data", "untolerated taint"))
	c.Scheduled(podName)

	c.SetStatus(pod, RunningStatus)
	t.Cleanup(func() { c.Kubectl("delete", "--ignore-not-found", "clusterrolebinding", c.NS+":default:provisions") })
	c.Cure(c.Finds("provisioner-rights", "list persistentvolumeclaims"))
	c.Kubectl("auth", "can-i", "create", "persistentvolumes", "-A", "--as", "system:serviceaccount:"+c.NS+":default")

	writeLease(c.Fixture, "rancher.io-local-path", podName+"_0f0e", 10*time.Minute)
	c.FindsAmong("provisioner-rights", "update leases")
	c.Kubectl("-n", c.NS, "create", "role", "lock", "--verb=update", "--resource=leases")
	c.Kubectl("-n", c.NS, "create", "rolebinding", "lock", "--role=lock", "--serviceaccount="+c.NS+":default")
	c.Finds("lock-lapsed", "/data", "10m ago")
}

func TestDoctorCuresTheAddon(t *testing.T) {
	c := NewAddon(t, Node("a"))
	c.Install()
	claim, pod := c.Claim("data"), c.PodOn("a")
	c.SetStatus(pod, RunningStatus)
	c.Kubectl("delete", "clusterrolebinding", "storage-provisioner-agent")
	c.LaunchFrom(pod).Denied = true
	c.Cure(c.Finds("provisioner-rights", "/data", "persistentvolumes"), claim)
	c.FindsNothing()

	c.LeaderBut("")
	c.Running["a"].Kill()
	next := c.Claim("next")
	c.Cure(c.Finds("lock-lapsed", "/next", "storage-provisioner-agent/a/"))
	c.StartAgent("a")
	c.Bound(next)
	c.FindsNothing()
}

func TestDoctorCuresTheStockManifest(t *testing.T) {
	f := NewFixture(t)
	claim := f.Claim("data")
	const account = "kube-system:storage-provisioner"
	t.Cleanup(func() {
		f.Kubectl("delete", "--ignore-not-found", "clusterrolebinding/"+account+":provisions")
		f.Kubectl("apply", "-f", StockManifest)
	})
	f.Kubectl("delete", "-n", "kube-system", "clusterrolebinding/storage-provisioner",
		"rolebinding/system:persistent-volume-provisioner")
	f.Launch()
	f.Cure(f.Finds("provisioner-rights", "/data", "list persistentvolumeclaims"))
	f.Finds("provisioner-rights", "update endpoints", "manifest again")
	f.Kubectl("apply", "-f", StockManifest)
	f.Bound(claim)
	f.WantServedBy("standard", "serving kube-system/storage-provisioner@"+Home)
	f.FindsNothing()
}
