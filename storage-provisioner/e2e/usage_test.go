//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

type (
	listedVolume struct {
		Claim, Node, Path, Status, Problem string
		Volume                             string
		Deleted, Expires                   time.Time
		RequestedBytes                     int64
		UsedBytes, UsedInodes              *int64
		Pods                               []string
		Shared                             bool
	}
	listing struct {
		Volumes []listedVolume
		Disks   []struct {
			Node, Root           string
			SizeBytes, FreeBytes int64
			Stale, Shared        bool
		}
		Notes []string
	}
)

func (f *fixture) volumes() (l listing) {
	f.Helper()
	code, stdout, stderr := f.run("volumes", "-n", f.ns, "-o", "json")
	if err := json.Unmarshal([]byte(stdout), &l); err != nil || code != 0 {
		f.Fatalf("exit %d, %v: %s%s", code, err, stdout, stderr)
	}
	return l
}

func (f *fixture) du(dir string, flags ...string) (total int64) {
	f.Helper()
	out, err := exec.Command("du", append(flags, "-s", dir)...).Output()
	f.must(err)
	f.do(fmt.Sscan(string(out), &total))
	return total
}

// awaitUsage waits until the verb volumes agrees with du.
func (f *fixture) awaitUsage(claim, dir string) (found listedVolume) {
	f.Helper()
	bytes, inodes := f.du(dir, "-B1"), f.du(dir, "--inodes")
	f.await(fmt.Sprint(claim, " has ", bytes, " bytes in ", inodes, " inodes"), func() bool {
		time.Sleep(200 * time.Millisecond)
		return slices.ContainsFunc(f.volumes().Volumes, func(v listedVolume) bool {
			found = v
			return v.Claim == claim && v.UsedBytes != nil && *v.UsedBytes == bytes && *v.UsedInodes == inodes
		})
	})
	return found
}

func (f *fixture) fill(file string, size int) {
	f.Helper()
	f.must(os.WriteFile(file, make([]byte, size), 0o644))
}

func asking(size string) func(*pvc) {
	return func(c *pvc) { c.Spec.Resources.Requests = v1.ResourceList{v1.ResourceStorage: quantity(size)} }
}

// listenAddress reads the agent's log, since the kernel chose the port.
func (p *process) listenAddress() string {
	p.f.Helper()
	p.awaitLog("Serving health and metrics")
	return regexp.MustCompile(`address="(.*?)"`).FindStringSubmatch(p.log())[1]
}

func (p *process) fetch(path string) (status int, body string) {
	p.f.Helper()
	response, err := http.Get("http://" + p.listenAddress() + path)
	p.f.must(err)
	defer func() { p.f.must(response.Body.Close()) }()
	data, err := io.ReadAll(response.Body)
	p.f.must(err)
	return response.StatusCode, string(data)
}

func (p *process) awaitStatus(path string, want int) (body string) {
	p.f.Helper()
	p.f.await(fmt.Sprint(path, " gives ", want), func() bool {
		var status int
		status, body = p.fetch(path)
		return status == want
	})
	return body
}

func TestVolumesAndMetricsUnderStockRights(t *testing.T) {
	f := newFixture(t)
	f.renewAsOld()
	agent := f.launch(launch{args: []string{"--listen", "127.0.0.1:0"}})
	agent.awaitLog("Another provisioner holds the lock")
	agent.awaitStatus("/healthz", http.StatusOK)
	f.wantText(agent.awaitStatus("/readyz", http.StatusServiceUnavailable), "does not hold the lock")
	f.wantText(agent.awaitStatus("/metrics", http.StatusOK), `storage_provisioner_leader{node="`+home+`"} 0`)
	f.setLock("")
	agent.awaitStatus("/readyz", http.StatusOK)

	f.roundTrip()
	f.awaitWarning(f.claim("raw", func(c *pvc) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }), "ProvisioningFailed")
	volume := f.filled("data", asking("4Mi"))
	f.pod("app", "data", "")
	f.fill(dirOf(volume)+"/file", 2<<20-16<<10)
	f.must(os.Link(dirOf(volume)+"/file", dirOf(volume)+"/link"))
	f.must(os.Truncate(dirOf(volume)+"/data", 1<<30))
	f.class("theirs", by("example.com/theirs"))
	inherited := f.claim("inherited", inClass("theirs"))
	f.plant(f.path("inherited"), "from before")
	f.plantTree(f.path("inherited"), 21) // enough to be walked apart
	f.oldPV(inherited, f.path("inherited"))

	if got := f.awaitUsage("data", dirOf(volume)); got.Node != home || got.Path != dirOf(volume) || got.RequestedBytes != 4<<20 || !slices.Equal(got.Pods, []string{"app"}) {
		t.Fatalf("got %+v", got)
	}
	if got := f.awaitUsage("inherited", f.path("inherited")); got.Node != home {
		t.Fatalf("got %+v", got)
	}
	f.wantText(f.onTerminal(nil, "volumes", "-n", f.ns), "2.0Mi    ████░░░░", f.root, "only node "+home+" is measured", "1 claim with no volume")
	_, piped, _ := f.run("volumes", "-A")
	f.wantText(piped, fmt.Sprintf("\n%s\tdata\t%s\t%s\t4Mi\t2.0Mi\tapp\t", f.ns, home, dirOf(volume)))

	labels := fmt.Sprintf(`{namespace=%q,persistentvolume=%q,persistentvolumeclaim="data"}`, f.ns, volume.Name)
	metrics := agent.awaitStatus("/metrics", http.StatusOK)
	f.wantText(metrics, `storage_provisioner_leader{node="`+home+`"} 1`,
		fmt.Sprintf("volume_used_bytes%s %g\n", labels, float64(f.du(dirOf(volume), "-B1"))), "volume_used_inodes"+labels+" 3\n",
		`operations_total{operation="provision"} 3`, `operation_errors_total{operation="provision"} 1`, `operations_total{operation="create_pv"} 2`,
		`operation_duration_seconds_count{operation="reclaim"} 1`, `operation_errors_total{operation="reclaim"} 0`, fmt.Sprintf("root_free_bytes{root=%q}", f.root))
	f.wantMetricsAsDocumented(metrics)

	f.deleteWorkloads()
	f.awaitNoPVs()
	f.awaitCleanRoot()
	f.await("the claims' series are gone", func() bool { return !strings.Contains(agent.awaitStatus("/metrics", http.StatusOK), f.ns) })
	agent.stop()
	if l := f.volumes(); len(l.Disks) != 1 || !l.Disks[0].Stale {
		t.Fatalf("with no agent: %+v", l)
	}

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	defer func() { f.must(taken.Close()) }()
	if code, _, stderr := f.run("run", "--root", f.root, "--listen", taken.Addr().String()); code != 1 || !strings.Contains(stderr, "cannot open --listen") {
		t.Fatalf("exit %d: %s", code, stderr)
	}
}

func TestAddonWarnsOnceOfUsageAndPublishesOnlyChanges(t *testing.T) {
	c := newAddon(t, node("a"), node("b"))
	c.install("--listen", "127.0.0.1:0")
	c.install() // keeps it
	c.startAgent("a", podLaunch{smallDisk: true, race: true})
	c.startAgent("b")
	c.running["b"].awaitStatus("/readyz", http.StatusOK)
	claim := c.claim("data", inClass("local"), asking("1Mi"))
	c.pod("data", "data", "a")
	volume, other := c.filledOn("a", claim), c.filledFor("b", "other")
	big := c.dir(volume) + "/big"
	c.fill(big, 3800<<10)

	c.awaitAnyWarning(claim, "OverRequest", "holds 3.7Mi", "1Mi")
	c.awaitAnyWarning(claim, "DiskNearlyFull", "node a", "of its 4.0Mi is free")
	c.findsAmong("disk-nearly-full", "/data", addonRoot+" on node a")
	if found := c.findsAmong("root-volatile", "/data", "tmpfs"); slices.Contains(found.Claims, c.ns+"/other") {
		t.Fatal(found)
	}
	c.awaitUsage("data", c.dir(volume))
	c.awaitUsage("other", c.dir(other))

	// The figures change and the troubles stay: no more warnings, and no write for the node at rest.
	version := func() string {
		return c.kubectl("get", "configmap", "-n", "kube-node-lease", "storage-provisioner-b", "-o", "jsonpath={.metadata.resourceVersion}")
	}
	atRest := version()
	c.fill(big, 3900<<10)
	c.awaitUsage("data", c.dir(volume))
	times := func() (total int32) {
		for _, event := range c.warnings(claim) {
			total += event.Count
		}
		return total
	}
	if times() != 2 || version() != atRest || len(c.warnings(c.latest(newClaim("other")))) > 0 {
		t.Fatalf("the report of b went from %s to %s, and the warnings are %v", atRest, version(), c.warnings(claim))
	}

	c.must(os.Remove(big))
	c.must(os.Rename(c.dir(other), c.dir(other)+"-moved"))
	c.awaitUsage("data", c.dir(volume))
	c.findsAmong("directory-missing", "/other", dirOf(other))
	c.must(os.Rename(c.dir(other)+"-moved", c.dir(other)))
	c.fill(big, 3800<<10)
	c.await("both warnings come again", func() bool { return times() == 4 })
}

func TestDoctorFindsARootInsideTheContainer(t *testing.T) {
	c := newAddon(t, node("a"))
	c.install()
	c.startAgent("a", podLaunch{noMount: true})
	c.finds("root-volatile", addonRoot, "container's own filesystem")
}
