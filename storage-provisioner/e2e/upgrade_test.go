//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// The programs of an upgrade. `make released` builds the releases.
var (
	released      = filepath.Join(top, "out/released/c7cf0e6/storage-provisioner")
	secondRelease = filepath.Join(top, "out/released/cb6b719/storage-provisioner")
	current       = binary
)

// use chooses the program that the next agents and commands run.
func (f *fixture) use(program string) {
	f.Helper()
	if !f.exists(program) {
		f.Fatalf("%s is missing; run these tests with `make e2e`", program)
	}
	binary = program
	f.Cleanup(func() { binary = current })
}

// upgrade is what the release has written in a cluster and its roots.
type upgrade struct {
	*fixture
	host       string           // where the test finds the "/" of the node that serves the class standard
	restricted *rest.Config     // credentials that may not read everything
	pvs        map[string]*pv   // by claim name
	rows       []string         // of the verb volumes
	fields     map[string]shape // by command line
}

func (u *upgrade) dir(claim string) string { return u.host + dirOf(u.bound(newClaim(claim))) }

// writeEverything makes each kind of data that a root can hold. Each volume's data is its claim's name.
func (u *upgrade) writeEverything() {
	u.class("keep", retained)
	u.class("reuse", withParameters(map[string]string{"reuse": "true"}))
	u.pvs = map[string]*pv{}
	add := func(name string, changes ...func(*pvc)) {
		u.pvs[name] = u.bound(u.claim(name, changes...))
		u.write(u.dir(name), name)
	}
	for _, name := range []string{"plain", "restored", "trash-1", "trash-2", "trash-3"} {
		add(name, inClass("standard"), annotated("note", name))
	}
	for _, name := range []string{"orphan-1", "orphan-2", "orphan-3"} {
		add(name, inClass("keep"))
		u.deleteClaim(name)
		u.deletePV(u.pvs[name])
	}
	add("clone", inClass("standard"), cloneOf("plain"))
	u.plant(u.host+u.path("reused"), "the host's")
	add("reused", inClass("reuse"))
	for _, name := range []string{"restored", "trash-1", "trash-2", "trash-3"} {
		u.deleted(u.pvs[name])
	}
	u.awaitListed("restored", "Trashed")
	u.cli("restore", u.pvs["restored"].Name)
	u.pvs["restored"] = u.pvOf("restored")

	// These fill the fields of the JSON that are empty in a healthy cluster.
	u.pod("app", "plain", "")
	u.claim("mistyped", inClass("standrad"))
	u.class("late", waiting)
	u.claim("no-pod", inClass("late"))
	u.awaitWarning(u.claim("raw", inClass("standard"), func(c *pvc) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }), "ProvisioningFailed")

	u.await("everything is listed and measured", func() bool {
		u.rows = u.listedRows()
		return len(u.rows) == len(u.pvs)
	})
	u.fields = u.printedFields()
	for command, fields := range map[string][]string{
		"volumes":            {".volumes[].usedBytes number", ".volumes[].expires string", ".volumes[].pods[] string", ".disks[].freeBytes number"},
		"doctor":             {".classes[].servedBy array", ".findings[].claims[] string", ".findings[].evidence[] string", ".notes[].id string"},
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
	for _, v := range u.volumes().Volumes {
		if u.pvs[v.Claim] != nil && v.UsedBytes != nil {
			rows = append(rows, fmt.Sprint(v.Claim, " ", v.Volume, " ", v.Status, " ", v.Node, " ", v.Path, " ", v.RequestedBytes, " ", v.Deleted, " ", v.Expires.IsZero()))
		}
	}
	return slices.Sorted(slices.Values(rows))
}

func (u *upgrade) printedFields() map[string]shape {
	return map[string]shape{
		"volumes":            u.shapeOf(0, "volumes", "-A", "-o", "json"),
		"doctor":             u.shapeOf(1, "doctor", "-n", u.ns, "--output=json"),
		"doctor, restricted": u.shapeOf(1, "doctor", "-n", u.ns, "--output=json", "--kubeconfig", u.kubeconfig(u.restricted)),
	}
}

// wantSameOutput compares what a program prints now with what the release printed about its own agents.
func (u *upgrade) wantSameOutput(program string) {
	u.Helper()
	u.use(program)
	u.await("everything is listed and measured", func() bool { return len(u.listedRows()) == len(u.rows) })
	if rows := u.listedRows(); !slices.Equal(rows, u.rows) {
		u.Errorf("%s lists\n%s\nand the release listed\n%s", program, strings.Join(rows, "\n"), strings.Join(u.rows, "\n"))
	}
	for command, now := range u.printedFields() {
		u.wantKept(program+" "+command, u.fields[command], now)
	}
}

// openEverything runs against the current agents.
func (u *upgrade) openEverything() {
	u.wantSameOutput(released)
	u.cli("restore", u.pvs["trash-1"].Name, "--namespace", u.ns, "--timeout", "1m")
	u.cli("restore", u.pvs["orphan-1"].Name, "--class", "standard")
	// How a command asks an agent is not a stable interface. The release's discard gets no answer, and must leave the data.
	u.refused([]string{"discard", u.pvs["trash-2"].Name, "--yes", "--timeout", "1s"}, "the request is withdrawn")

	u.use(current)
	u.cli("discard", u.pvs["trash-3"].Name, "-n", u.ns, "-y")
	u.cli("discard", u.pvs["orphan-2"].Name, "--yes")
	u.cli("restore", "--all", "--include-trash", "-n", u.ns, "--class", "standard")
	u.await("the discarded data is gone", func() bool {
		return len(u.trashOf(u.host+u.root, u.pvs["trash-3"])) == 0 && !u.exists(u.host+dirOf(u.pvs["orphan-2"]))
	})
	for _, name := range []string{"trash-1", "trash-2", "orphan-1", "orphan-3"} {
		u.wantData(u.dir(name), name)
		u.awaitTraces(name)
	}
	if got := u.latest(newClaim("trash-2")).Annotations["note"]; got != "trash-2" {
		u.Errorf("the restored claim's annotation is %q", got)
	}
	u.awaitTraces("restored")

	u.must(admin.CoreV1().Pods(u.ns).Delete(ctx, "app", now))
	live := []string{"plain", "clone", "restored"}
	for _, name := range live {
		u.claim("copy-of-"+name, inClass("standard"), cloneOf(name))
		u.wantData(u.dir("copy-of-"+name), name)
		if warnings := u.warnings(u.latest(newClaim(name))); len(warnings) > 0 {
			u.Errorf("a volume of the release has the warnings %v", warnings)
		}
		if trashed := u.trashOf(u.host+u.root, u.deleted(u.pvOf(name))); len(trashed) != 2 {
			u.Fatalf("the trash has %q of %s", trashed, name)
		}
	}
	for _, name := range live {
		u.awaitListed(name, "Trashed")
		u.cli("restore", u.pvs[name].Name)
		u.wantData(u.dir(name), name)
	}

	// A directory that the release took over is still never removed.
	u.deleted(u.pvs["reused"])
	u.wantData(u.host+u.path("reused"), "reused")
	u.keep(u.path("reused"), u.record("volumes", u.pvs["reused"].Name))
}

func TestUpgradeFromTheReleaseUnderStockRights(t *testing.T) {
	f := newFixture(t)
	how := launch{args: []string{"--listen", "127.0.0.1:0", "--trash-retention", "2h", "--logging-format=text", "-v", "0"}}
	f.use(released)
	f.start(how)
	u := &upgrade{fixture: f, restricted: podConfig}
	u.writeEverything()
	metrics := metricsIn(f.agent.awaitStatus("/metrics", http.StatusOK))
	if !metrics.HasAll("storage_provisioner_operations_total counter", "storage_provisioner_volume_used_bytes{persistentvolume}") {
		t.Fatalf("the release served too little to compare: %v", metrics)
	}
	u.wantSameOutput(current)

	f.agent.stop()
	f.start(how)
	u.wantSameOutput(current)
	u.openEverything()
	f.wantKept("/metrics", metrics, metricsIn(f.agent.awaitStatus("/metrics", http.StatusOK)))
}

func TestUpgradeFromTheReleaseByInstall(t *testing.T) {
	c := newAddon(t, node("n1"), node("n2"))
	c.root, c.roots = "/data/volumes", []string{"/data/volumes"}
	c.use(released)
	c.install("--root", c.root, "--trash-retention", "2h")
	oldPods := map[string]types.UID{}
	for _, name := range []string{"n1", "n2"} {
		c.startAgent(name)
		oldPods[name] = c.podOn(name).UID
	}
	far := c.filledFor("n2", "far")
	u := &upgrade{fixture: c.fixture, host: c.hosts["n1"], restricted: c.agentConfig()}
	u.writeEverything()
	u.wantSameOutput(current)

	c.installWhile(func() {
		c.await("both pods are replaced", func() bool {
			for name, uid := range oldPods {
				if c.podOn(name).UID != uid {
					c.running[name].denied = true // its token ended with its pod
					c.running[name].stop()
					c.startAgent(name)
					delete(oldPods, name)
				}
			}
			return len(oldPods) == 0
		})
	}, "--image", "example.com/storage-provisioner:v2")
	u.wantSameOutput(current)
	u.openEverything()

	c.resize(newClaim("far"), "2Gi")
	c.awaitSize(newClaim("far"), "2Gi")
	c.release("far")
	c.awaitReclaimed(far)
	c.cli("restore", "far", "-n", c.ns)
	c.wantData(c.dir(c.pvOf("far")), "far")
}
