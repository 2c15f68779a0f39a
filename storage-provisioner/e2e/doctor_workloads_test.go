//go:build linux

package e2e

import (
	"fmt"
	"os"
	"testing"
)

func (f *fixture) statefulSet(name, size, claimLabels string) {
	f.Helper()
	f.apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %[1]s, namespace: %[2]s}, spec: {serviceName: %[1]s, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: app}]}},
  volumeClaimTemplates: [{metadata: {name: data, labels: {%[4]s}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %[3]s}}}}]}}`, name, f.ns, size, claimLabels))
	f.Cleanup(func() { _ = admin.AppsV1().StatefulSets(f.ns).Delete(ctx, name, now) })
}

// quota returns once Kubernetes enforces the quota.
func (f *fixture) quota(name, hard string) {
	f.Helper()
	f.kubectl("-n", f.ns, "create", "quota", name, "--hard", hard)
	f.await("the quota is counted", func() bool {
		quota, err := admin.CoreV1().ResourceQuotas(f.ns).Get(ctx, name, get)
		return err == nil && len(quota.Status.Used) == len(quota.Spec.Hard)
	})
}

// failMount writes the kubelet's event for a local volume whose path it cannot find.
func (f *fixture) failMount(podName string, volume *pv) {
	f.Helper()
	f.scheduled(podName)
	pod, err := admin.CoreV1().Pods(f.ns).Get(ctx, podName, get)
	f.must(err)
	f.warn("Pod", pod, "kubelet", "FailedMount", fmt.Sprintf("MountVolume.NewMounter initialization failed for volume %q : path %q does not exist", volume.Name, volume.Spec.Local.Path), 1, 0)
}

func TestDoctorExplainsClaimsThatWereNeverCreated(t *testing.T) {
	f := newFixture(t)
	f.start()
	developer := f.developer("view")
	finds := func(id string, parts ...string) {
		t.Helper()
		f.finds(id, parts...)
		developer.finds(id, parts...)
	}
	f.apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: sizes, namespace: ` + f.ns + `}, spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 5Gi}}]}}`)
	f.quota("team", "requests.storage=1Gi,other.storageclass.storage.k8s.io/requests.storage=0")
	f.statefulSet("huge", "6Gi", "")
	finds("claim-outside-limit-range", "/data-huge-0", "LimitRange sizes allows at most 5Gi", "edit limitrange sizes")
	// The event outlives its StatefulSet.
	f.kubectl("-n", f.ns, "delete", "statefulset", "huge")
	f.findsNothing()

	f.filled("first")
	f.class("local")
	f.statefulSet("db", "2Gi", "")
	f.pod("job", "", "", ephemeral)
	finds("claim-over-quota", "/data-db-0", "/job-data", "limits requests.storage to 1Gi", "edit resourcequota team")
	if found := f.doctor("data-db-0").Findings; having(found, "claim-over-quota", []string{"StatefulSet " + f.ns + "/db"}) < 0 {
		t.Fatalf("for the claim alone, doctor says %v", found)
	}
	f.kubectl("-n", f.ns, "delete", "statefulset", "db")
	f.kubectl("-n", f.ns, "delete", "quota", "team")
	f.findsNothing()
	f.must(admin.CoreV1().Pods(f.ns).Delete(ctx, "job", now))

	f.statefulSet("invalid", "1Gi", "tier: not a label")
	finds("claim-rejected", "/data-invalid-0", "metadata.labels")
}

func TestDoctorTellsAHiddenRootFromAMissingDirectory(t *testing.T) {
	c := installed(t, node("a"))
	developer := c.developer("view")
	volume := c.filledFor("a", "data")
	c.findsNothing()
	c.failMount("data", volume)
	c.finds("kubelet-cannot-see-root", "/data", "Add "+addonRoot+" to machine.kubelet.extraMounts", "docs/getting-started.md#talos-and-rke1")

	c.must(os.RemoveAll(c.dir(volume)))
	c.finds("directory-missing", "/data")
	c.patchPV(volume, `{"metadata":{"labels":{"looked-at":"again"}}}`) // or the agent would warn only at its next resync
	developer.finds("directory-missing", "/data")
}

func TestDoctorFindsFinalizersAfterTheAddonIsDeleted(t *testing.T) {
	c := installed(t, node("a"))
	volume := c.filledFor("a", "data")
	c.awaitFinalizer(volume, true)
	c.findsNothing()

	// An agent that loses its permissions first cannot say that it has stopped, and neither can one that is killed.
	namespace := c.podOn("a").Namespace
	c.running["a"].kill()
	c.kubectl("delete", "daemonsets,leases,endpoints,storageclasses", "-A", "-l", ourLabel)
	c.must(admin.CoreV1().Pods(namespace).DeleteCollection(ctx, now, listOn("a")))
	c.finds("finalizers-left", volume.Name, "/data", " uninstall`", "deletes no claim, PV or data")

	c.cli("uninstall")
	c.findsNothing()
	c.install()
	c.startAgent("a")
}
