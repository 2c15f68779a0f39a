//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const restoreFrom = "storage-provisioner/restore-from"

func (f *fixture) applyOnServer(manifest string) {
	f.Helper()
	file := filepath.Join(f.scratch, "manifest.yaml")
	f.must(os.WriteFile(file, []byte(manifest), 0o644))
	f.kubectl("apply", "--server-side", "-n", f.ns, "-f", file)
}

// ourTraces returns the annotations and field managers of ours that a claim has.
func (f *fixture) ourTraces(name string) (traces []string) {
	f.Helper()
	claim := f.latest(newClaim(name))
	for key := range claim.Annotations {
		if strings.HasPrefix(key, "storage-provisioner/") {
			traces = append(traces, key)
		}
	}
	for _, entry := range claim.ManagedFields {
		if strings.Contains(entry.Manager, "provisioner") && entry.Subresource == "" {
			traces = append(traces, entry.Manager)
		}
	}
	return traces
}

func (f *fixture) awaitTraces(name string, want ...string) {
	f.Helper()
	f.await(fmt.Sprintf("%s has only %q of ours", name, want), func() bool { return slices.Equal(f.ourTraces(name), want) })
}

func TestHelmTakesOverARestoredClaim(t *testing.T) {
	c := installed(t, node("n1"))
	c.helm("install", "shop", "testdata/chart")
	c.filledOn("n1", newClaim("db"))
	c.helm("uninstall", "shop")
	c.cli("restore", "db", "-n", c.ns)
	traces := c.ourTraces("db")

	c.helm("install", "shop", "testdata/chart")
	c.helm("upgrade", "shop", "testdata/chart", "--set", "revision=two,size=2Gi")
	c.awaitSize(newClaim("db"), "2Gi")
	c.wantData(c.dir(c.pvOf("db")), "db")
	if claim := c.latest(newClaim("db")); len(traces) > 0 || claim.Labels["revision"] != "two" || claim.Annotations["example.com/revision"] != "two" {
		t.Fatalf("the restore left %q, and the claim is now %+v", traces, claim)
	}
}

func claimManifest(name, metadata, spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, %s},
  spec: {storageClassName: standard, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, %s}}`, name, metadata, spec)
}

func TestAgentFinishesARestoreThatNobodyWaitsFor(t *testing.T) {
	f := newFixture(t)
	f.start()
	var volumes []*pv
	for _, name := range []string{"by-command", "by-manifest"} {
		f.applyOnServer(claimManifest(name, "labels: {revision: one}", ""))
		f.write(dirOf(f.bound(newClaim(name))), name)
		volumes = append(volumes, f.deleted(f.pvOf(name)))
		f.awaitListed(name, "Trashed")
	}

	// The claim becomes Bound while no agent runs.
	f.agent.stop()
	f.cli("restore", volumes[0].Name, "--timeout", "0")
	f.await("the claim is annotated", func() bool {
		return metav1.HasAnnotation(f.latest(newClaim("by-command")).ObjectMeta, "volume.kubernetes.io/storage-provisioner")
	})
	resume := f.pauseControllers()
	f.start()
	f.await("the claim has a PV", func() bool { return len(f.allPVs()) == 1 })
	f.agent.kill()
	resume()
	f.bound(newClaim("by-command"))
	f.start()
	f.awaitTraces("by-command")

	request := fmt.Sprintf("annotations: {%s: by-manifest}", restoreFrom)
	f.apply(claimManifest("by-manifest", request, ""))
	f.bound(newClaim("by-manifest"))
	f.awaitTraces("by-manifest", restoreFrom)

	for name, annotations := range map[string]string{"by-command": "", "by-manifest": request} {
		if f.wantData(dirOf(f.pvOf(name)), name); f.latest(newClaim(name)).Labels["revision"] != "one" {
			t.Fatalf("got %+v", f.latest(newClaim(name)))
		}
		f.applyOnServer(claimManifest(name, "labels: {revision: two}, "+annotations, ""))
	}
}

func TestSecondRestoreOfAllLeavesOlderVolumesAlone(t *testing.T) {
	f := newFixture(t)
	f.start()
	older := f.deleted(f.filled("db"))
	f.deleted(f.filled("db"))
	restoreAll := []string{"restore", "--all", "--include-trash", "-n", f.ns}
	f.wantText(f.cli(restoreAll...), "is Bound")
	f.awaitTraces("db")
	f.wantText(f.cli(restoreAll...), "Skipped: "+older.Name, "nothing to restore")
}

// A claim's data source cannot be changed, so its manifest applies only if the restored claim has the same one.
func TestRestoredClaimKeepsItsDataSource(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.filled("source")
	manifests := map[string]string{}
	for name, spec := range map[string]string{
		"old-field":   "dataSource: {kind: PersistentVolumeClaim, name: source}",
		"new-field":   "dataSourceRef: {kind: PersistentVolumeClaim, name: source}",
		"empty-group": `dataSourceRef: {apiGroup: "", kind: PersistentVolumeClaim, name: source}`,
	} {
		manifests[name] = claimManifest(name, "", spec)
		f.apply(manifests[name])
		f.deleted(f.bound(newClaim(name)))
	}
	// A volume populator fills a claim of its own, and then hands that claim's PV over.
	manifests["populated"] = claimManifest("populated", "", "dataSourceRef: {apiGroup: example.com, kind: Archive, name: source}")
	f.apply(manifests["populated"])
	prime := f.filled("prime")
	f.write(dirOf(prime), "source")
	f.patchPV(prime, fmt.Sprintf(`{"spec":{"claimRef":{"name":"populated","uid":%q,"resourceVersion":null}}}`, f.latest(newClaim("populated")).UID))
	f.deleteClaim("prime")
	f.deleted(f.bound(newClaim("populated")))

	f.cli("restore", "--all", "--include-trash", "-n", f.ns)
	for name, manifest := range manifests {
		f.wantData(dirOf(f.pvOf(name)), "source")
		f.apply(manifest)
		f.applyOnServer(manifest)
	}
}
