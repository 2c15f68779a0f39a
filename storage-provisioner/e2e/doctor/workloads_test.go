//go:build linux

package doctor

import (
	"fmt"
	"os"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func statefulSet(f *Fixture, name, size, claimLabels string) {
	f.Helper()
	f.Apply(fmt.Sprintf(
		`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %[1]s, namespace: %[2]s}, spec: {serviceName: %[1]s, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: app}]}},
  volumeClaimTemplates: [{metadata: {name: data, labels: {%[4]s}}, spec: {accessModes: [ReadWriteOnce],
    resources: {requests: {storage: %[3]s}}}}]}}`,
		name, f.NS, size, claimLabels))
	f.Cleanup(func() { _ = Admin.AppsV1().StatefulSets(f.NS).Delete(Ctx, name, AtOnce) })
}

// quota returns once Kubernetes enforces the quota.
func quota(f *Fixture, name, hard string) {
	f.Helper()
	f.Kubectl("-n", f.NS, "create", "quota", name, "--hard", hard)
	f.Await("the quota is counted", func() bool {
		quota, err := Admin.CoreV1().ResourceQuotas(f.NS).Get(Ctx, name, Get)
		return err == nil && len(quota.Status.Used) == len(quota.Spec.Hard)
	})
}

// failMount writes the kubelet's event for a local volume whose path it cannot find.
func failMount(f *Fixture, podName string, volume *PV) {
	f.Helper()
	f.Scheduled(podName)
	pod, err := Admin.CoreV1().Pods(f.NS).Get(Ctx, podName, Get)
	f.Must(err)
	f.Warn("Pod", pod, "kubelet", "FailedMount",
		fmt.Sprintf("MountVolume.NewMounter initialization failed for volume %q : path %q does not exist",
			volume.Name, volume.Spec.Local.Path), 1, 0)
}

func TestDoctorExplainsClaimsThatWereNeverCreated(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	developer := f.Developer("view")
	finds := func(id string, parts ...string) {
		t.Helper()
		f.Finds(id, parts...)
		finds(developer, id, parts...)
	}
	f.Apply(
		`{apiVersion: v1, kind: LimitRange, metadata: {name: sizes, namespace: ` + f.NS +
			`}, spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 5Gi}}]}}`)
	quota(f, "team", "requests.storage=1Gi,other.storageclass.storage.k8s.io/requests.storage=0")
	statefulSet(f, "huge", "6Gi", "")
	finds("claim-outside-limit-range", "/data-huge-0", "sizes does not allow 6Gi", "is 5Gi", "edit limitrange")
	// The event outlives its StatefulSet.
	f.Kubectl("-n", f.NS, "delete", "statefulset", "huge")
	f.FindsNothing()

	f.Filled("first")
	f.Class("local")
	statefulSet(f, "db", "2Gi", "")
	f.Pod("job", "", "", Ephemeral)
	finds("claim-over-quota", "/data-db-0", "/job-data", "limits requests.storage to 1Gi", "edit resourcequota team")
	if found := f.Doctor("data-db-0").Findings; Having(found, "claim-over-quota",
		[]string{"StatefulSet " + f.NS + "/db"}) < 0 {
		t.Fatalf("for the claim alone, doctor says %v", found)
	}
	f.Kubectl("-n", f.NS, "delete", "statefulset", "db")
	f.Kubectl("-n", f.NS, "delete", "quota", "team")
	f.FindsNothing()
	f.Must(Admin.CoreV1().Pods(f.NS).Delete(Ctx, "job", AtOnce))

	statefulSet(f, "invalid", "1Gi", "tier: not a label")
	finds("claim-rejected", "/data-invalid-0", "metadata.labels")
}

func TestDoctorTellsAHiddenRootFromAMissingDirectory(t *testing.T) {
	c := Installed(t, Node("a"))
	developer := c.Developer("view")
	volume := c.FilledFor("a", "data")
	c.FindsNothing()
	failMount(c.Fixture, "data", volume)
	c.Finds("kubelet-cannot-see-root", "/data", "Add "+AddonRoot+" to machine.kubelet.extraMounts",
		"docs/install.md#any-other-cluster")

	// After a reboot the pod's phase is Running, whether or not the kubelet has mounted the volume again.
	pod, err := Admin.CoreV1().Pods(c.NS).Get(Ctx, "data", Get)
	c.Must(err)
	c.SetStatus(pod, `{"phase":"Running","conditions":[{"type":"PodReadyToStartContainers","status":"True"}]}`)
	c.FindsNothing()
	c.SetStatus(pod, `{"conditions":[{"type":"PodReadyToStartContainers","status":"False"}]}`)
	c.Finds("kubelet-cannot-see-root", "/data")

	c.Must(os.RemoveAll(c.Dir(volume)))
	c.Finds("directory-missing", "/data")
	// Or the agent would warn only at its next resync.
	c.PatchPV(volume, `{"metadata":{"labels":{"looked-at":"again"}}}`)
	finds(developer, "directory-missing", "/data")
}

func TestDoctorFindsFinalizersAfterTheAddonIsDeleted(t *testing.T) {
	c := Installed(t, Node("a"))
	volume := c.FilledFor("a", "data")
	c.AwaitFinalizer(volume, true)
	c.FindsNothing()

	// An agent that loses its permissions first cannot say that it has stopped, and neither can one that is killed.
	namespace := c.PodOn("a").Namespace
	c.Running["a"].Kill()
	c.Kubectl("delete", "daemonsets,leases,endpoints,storageclasses", "-A", "-l", OurLabel)
	c.Must(Admin.CoreV1().Pods(namespace).DeleteCollection(Ctx, AtOnce, ListOn("a")))
	c.Finds("finalizers-left", volume.Name, "/data", " uninstall`", "deletes no claim, PV or data")

	c.CLI("uninstall")
	c.FindsNothing()
	c.Install()
	c.StartAgent("a")
}
