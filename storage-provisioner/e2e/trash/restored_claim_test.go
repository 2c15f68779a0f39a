//go:build linux

package trash

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const restoreFrom = "storage-provisioner/restore-from"

func applyOnServer(f *Fixture, manifest string) {
	f.Helper()
	file := filepath.Join(f.Scratch, "manifest.yaml")
	f.Must(os.WriteFile(file, []byte(manifest), 0o644))
	f.Kubectl("apply", "--server-side", "-n", f.NS, "-f", file)
}

func TestHelmTakesOverARestoredClaim(t *testing.T) {
	c := Installed(t, Node("n1"))
	c.Helm("install", "shop", Testdata+"/chart")
	c.FilledOn("n1", NewClaim("db"))
	c.Helm("uninstall", "shop")
	c.CLI("restore", "db", "-n", c.NS)
	traces := c.OurTraces("db")

	c.Helm("install", "shop", Testdata+"/chart")
	c.Helm("upgrade", "shop", Testdata+"/chart", "--set", "revision=two,size=2Gi")
	c.AwaitSize(NewClaim("db"), "2Gi")
	c.WantData(c.Dir(c.PVOf("db")), "db")
	if claim := c.Latest(NewClaim("db")); len(traces) > 0 || claim.Labels["revision"] != "two" ||
		claim.Annotations["example.com/revision"] != "two" {
		t.Fatalf("the restore left %q, and the claim is now %+v", traces, claim)
	}
}

func TestAgentFinishesARestoreThatNobodyWaitsFor(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	var volumes []*PV
	for _, name := range []string{"by-command", "by-manifest"} {
		applyOnServer(f, ClaimManifest(name, "labels: {revision: one}", ""))
		f.Write(DirOf(f.Bound(NewClaim(name))), name)
		volumes = append(volumes, f.Deleted(f.PVOf(name)))
		f.AwaitListed(name, "Trashed")
	}

	// The claim becomes Bound while no agent runs.
	f.Agent.Stop()
	f.CLI("restore", volumes[0].Name, "--timeout", "0")
	f.Await("the claim is annotated", func() bool {
		return metav1.HasAnnotation(f.Latest(NewClaim("by-command")).ObjectMeta,
			"volume.kubernetes.io/storage-provisioner")
	})
	resume := f.PauseControllers()
	f.Start()
	f.Await("the claim has a PV", func() bool { return len(f.AllPVs()) == 1 })
	f.Agent.Kill()
	resume()
	f.Bound(NewClaim("by-command"))
	f.Start()
	f.AwaitTraces("by-command")

	request := fmt.Sprintf("annotations: {%s: by-manifest}", restoreFrom)
	f.Apply(ClaimManifest("by-manifest", request, ""))
	f.Bound(NewClaim("by-manifest"))
	f.AwaitTraces("by-manifest", restoreFrom)

	for name, annotations := range map[string]string{"by-command": "", "by-manifest": request} {
		if f.WantData(DirOf(f.PVOf(name)), name); f.Latest(NewClaim(name)).Labels["revision"] != "one" {
			t.Fatalf("got %+v", f.Latest(NewClaim(name)))
		}
		applyOnServer(f, ClaimManifest(name, "labels: {revision: two}, "+annotations, ""))
	}
}

func TestSecondRestoreOfAllLeavesOlderVolumesAlone(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	older := f.Deleted(f.Filled("db"))
	f.Deleted(f.Filled("db"))
	restoreAll := []string{"restore", "--all", "--include-trash", "-n", f.NS}
	f.WantText(f.CLI(restoreAll...), "is Bound")
	f.AwaitTraces("db")
	f.WantText(f.CLI(restoreAll...), "Skipped: "+older.Name, "nothing to restore")
}

// A claim's data source cannot be changed, so its manifest applies only if the restored claim has the same one.
func TestRestoredClaimKeepsItsDataSource(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Filled("source")
	manifests := map[string]string{}
	for name, spec := range map[string]string{
		"old-field":   "dataSource: {kind: PersistentVolumeClaim, name: source}",
		"new-field":   "dataSourceRef: {kind: PersistentVolumeClaim, name: source}",
		"empty-group": `dataSourceRef: {apiGroup: "", kind: PersistentVolumeClaim, name: source}`,
	} {
		manifests[name] = ClaimManifest(name, "", spec)
		f.Apply(manifests[name])
		f.Deleted(f.Bound(NewClaim(name)))
	}
	// A volume populator fills a claim of its own, and then hands that claim's PV over.
	manifests["populated"] = ClaimManifest("populated", "",
		"dataSourceRef: {apiGroup: example.com, kind: Archive, name: source}")
	f.Apply(manifests["populated"])
	prime := f.Filled("prime")
	f.Write(DirOf(prime), "source")
	f.PatchPV(prime, fmt.Sprintf(
		`{"spec":{"claimRef":{"name":"populated","uid":%q,"resourceVersion":null}}}`,
		f.Latest(NewClaim("populated")).UID))
	f.DeleteClaim("prime")
	f.Deleted(f.Bound(NewClaim("populated")))

	f.CLI("restore", "--all", "--include-trash", "-n", f.NS)
	for name, manifest := range manifests {
		f.WantData(DirOf(f.PVOf(name)), "source")
		f.Apply(manifest)
		applyOnServer(f, manifest)
	}
}
