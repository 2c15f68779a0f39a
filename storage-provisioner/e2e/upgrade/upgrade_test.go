//go:build linux

package upgrade

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// upgrade is what the release has written in a cluster and its roots.
type upgrade struct {
	*Fixture
	host       string           // where the test finds the "/" of the node that serves the class standard
	restricted *rest.Config     // credentials that may not read everything
	pvs        map[string]*PV   // by claim name
	rows       []string         // of the verb volumes
	fields     map[string]shape // by command line
}

func (u *upgrade) dir(claim string) string { return u.host + DirOf(u.Bound(NewClaim(claim))) }

// writeEverything makes each kind of data that a root can hold. Each volume's data is its claim's name.
func (u *upgrade) writeEverything() {
	u.Class("keep", Retained)
	u.Class("reuse", WithParameters(map[string]string{"reuse": "true"}))
	u.pvs = map[string]*PV{}
	add := func(name string, changes ...func(*PVC)) {
		u.pvs[name] = u.Bound(u.Claim(name, changes...))
		u.Write(u.dir(name), name)
	}
	for _, name := range []string{"plain", "restored", "trash-1", "trash-2", "trash-3"} {
		add(name, InClass("standard"), Annotated("note", name))
	}
	for _, name := range []string{"orphan-1", "orphan-2", "orphan-3"} {
		add(name, InClass("keep"))
		u.DeleteClaim(name)
		u.DeletePV(u.pvs[name])
	}
	add("clone", InClass("standard"), CloneOf("plain"))
	u.Plant(u.host+u.Path("reused"), "the host's")
	add("reused", InClass("reuse"))
	for _, name := range []string{"restored", "trash-1", "trash-2", "trash-3"} {
		u.Deleted(u.pvs[name])
	}
	u.AwaitListed("restored", "Trashed")
	u.CLI("restore", u.pvs["restored"].Name)
	u.pvs["restored"] = u.PVOf("restored")

	// These fill the fields of the JSON that are empty in a healthy cluster.
	u.Pod("app", "plain", "")
	u.Claim("mistyped", InClass("standrad"))
	u.Class("late", Waiting)
	u.Claim("no-pod", InClass("late"))
	u.AwaitWarning(
		u.Claim("raw", InClass("standard"), func(c *PVC) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }),
		"ProvisioningFailed")

	u.Await("everything is listed and measured", func() bool {
		u.rows = u.listedRows()
		return len(u.rows) == len(u.pvs)
	})
	u.fields = u.printedFields()
	for command, fields := range map[string][]string{
		"volumes": {".volumes[].usedBytes number", ".volumes[].expires string", ".volumes[].pods[] string",
			".disks[].freeBytes number"},
		"doctor": {".classes[].servedBy array", ".findings[].claims[] string",
			".findings[].evidence[] string", ".notes[].id string"},
		"doctor, restricted": {".unseen[].resource string"},
	} {
		if !u.fields[command].HasAll(fields...) {
			u.Fatalf("the release's %s printed too little to compare: %v", command, u.fields[command])
		}
	}
}

// listedRows returns the facts that the verb volumes gives about each measured volume of the first node.
// The upgrade starts the retention of existing trash again, so the time of expiry changes.
func (u *upgrade) listedRows() (rows []string) {
	for _, v := range u.Volumes().Volumes {
		if u.pvs[v.Claim] != nil && v.UsedBytes != nil {
			rows = append(rows,
				fmt.Sprint(v.Claim, " ", v.Volume, " ", v.Status, " ", v.Node, " ", v.Path, " ", v.RequestedBytes, " ",
					v.Deleted, " ", v.Expires.IsZero()))
		}
	}
	return slices.Sorted(slices.Values(rows))
}

func (u *upgrade) printedFields() map[string]shape {
	return map[string]shape{
		"volumes": shapeOf(u.Fixture, 0, "volumes", "-A", "-o", "json"),
		"doctor":  shapeOf(u.Fixture, 1, "doctor", "-n", u.NS, "--output=json"),
		"doctor, restricted": shapeOf(u.Fixture, 1, "doctor", "-n", u.NS, "--output=json", "--kubeconfig",
			u.Kubeconfig(u.restricted)),
	}
}

// wantSameOutput compares what the commands print now with what the release printed about its own agents.
func (u *upgrade) wantSameOutput() {
	u.Helper()
	u.Await("everything is listed and measured", func() bool { return len(u.listedRows()) == len(u.rows) })
	if rows := u.listedRows(); !slices.Equal(rows, u.rows) {
		u.Errorf("volumes lists\n%s\nand the release listed\n%s", strings.Join(rows, "\n"), strings.Join(u.rows, "\n"))
	}
	for command, now := range u.printedFields() {
		wantKept(u.Fixture, command, u.fields[command], now)
	}
}

// openEverything runs against the current agents.
func (u *upgrade) openEverything() {

	u.CLI("restore", u.pvs["trash-1"].Name, "--namespace", u.NS, "--timeout", "1m")
	u.CLI("restore", u.pvs["orphan-1"].Name, "--class", "standard")

	u.CLI("discard", u.pvs["trash-3"].Name, "-n", u.NS, "-y")
	u.CLI("discard", u.pvs["orphan-2"].Name, "--yes")
	u.CLI("restore", "--all", "--include-trash", "-n", u.NS, "--class", "standard")
	u.Await("the discarded data is gone", func() bool {
		return len(u.TrashOf(u.host+u.Root, u.pvs["trash-3"])) == 0 && !u.Exists(u.host+DirOf(u.pvs["orphan-2"]))
	})
	for _, name := range []string{"trash-1", "trash-2", "orphan-1", "orphan-3"} {
		u.WantData(u.dir(name), name)
		u.AwaitTraces(name)
	}
	if got := u.Latest(NewClaim("trash-2")).Annotations["note"]; got != "trash-2" {
		u.Errorf("the restored claim's annotation is %q", got)
	}
	u.AwaitTraces("restored")

	u.Must(Admin.CoreV1().Pods(u.NS).Delete(Ctx, "app", AtOnce))
	live := []string{"plain", "clone", "restored"}
	for _, name := range live {
		u.Claim("copy-of-"+name, InClass("standard"), CloneOf(name))
		u.WantData(u.dir("copy-of-"+name), name)
		if warnings := u.Warnings(u.Latest(NewClaim(name))); len(warnings) > 0 {
			u.Errorf("a volume of the release has the warnings %v", warnings)
		}
		if trashed := u.TrashOf(u.host+u.Root, u.Deleted(u.PVOf(name))); len(trashed) != 2 {
			u.Fatalf("the trash has %q of %s", trashed, name)
		}
	}
	for _, name := range live {
		u.AwaitListed(name, "Trashed")
		u.CLI("restore", u.pvs[name].Name)
		u.WantData(u.dir(name), name)
	}

	// A directory that the release took over is still never removed.
	u.Deleted(u.pvs["reused"])
	u.WantData(u.host+u.Path("reused"), "reused")
	u.Keep(u.Path("reused"), u.Record("volumes", u.pvs["reused"].Name))
}

func TestUpgradeFromTheReleaseUnderStockRights(t *testing.T) {
	f := NewFixture(t)
	how := Launch{
		Args: []string{"--listen", "127.0.0.1:0", "--trash-retention", "2h", "--logging-format=text", "-v", "0"},
	}
	f.Use(FirstRelease)
	f.Start(how)
	u := &upgrade{Fixture: f, restricted: PodConfig}
	u.writeEverything()
	metrics := metricsIn(f.Agent.AwaitStatus("/metrics", http.StatusOK))
	if !metrics.HasAll("storage_provisioner_operations_total counter",
		"storage_provisioner_volume_used_bytes{persistentvolume}") {
		t.Fatalf("the release served too little to compare: %v", metrics)
	}
	f.Use(TestBuild)
	f.Agent.Stop()
	f.Start(how)
	u.wantSameOutput()
	u.openEverything()
	wantKept(f, "/metrics", metrics, metricsIn(f.Agent.AwaitStatus("/metrics", http.StatusOK)))
}

func TestUpgradeFromTheReleaseByInstall(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Root, c.Roots = "/data/volumes", []string{"/data/volumes"}
	c.Use(FirstRelease)
	c.Install("--root", c.Root, "--trash-retention", "2h")
	oldPods := map[string]types.UID{}
	for _, name := range []string{"n1", "n2"} {
		c.StartAgent(name)
		oldPods[name] = c.PodOn(name).UID
	}
	far := c.FilledFor("n2", "far")
	u := &upgrade{Fixture: c.Fixture, host: c.Hosts["n1"], restricted: c.AgentConfig()}
	u.writeEverything()
	c.Use(TestBuild)
	c.InstallWhile(func() {
		c.Await("both pods are replaced", func() bool {
			for name, uid := range oldPods {
				if c.PodOn(name).UID != uid {
					c.Running[name].Denied = true // its token ended with its pod
					c.Running[name].Stop()
					c.StartAgent(name)
					delete(oldPods, name)
				}
			}
			return len(oldPods) == 0
		})
	}, "--image", "example.com/storage-provisioner:v2")
	u.wantSameOutput()
	u.openEverything()

	c.Resize(NewClaim("far"), "2Gi")
	c.AwaitSize(NewClaim("far"), "2Gi")
	c.Release("far")
	c.AwaitReclaimed(far)
	c.CLI("restore", "far", "-n", c.NS)
	c.WantData(c.Dir(c.PVOf("far")), "far")
}
