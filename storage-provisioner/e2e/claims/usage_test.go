//go:build linux

package claims

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// wantMetricsAsDocumented takes a scrape of an agent that has a measured volume.
func wantMetricsAsDocumented(f *Fixture, scrape string) {
	f.Helper()
	names := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		return found
	}
	page, err := os.ReadFile(Checkout + "/docs/reference.md")
	f.Must(err)
	_, table, _ := strings.Cut(string(page), "\n| Metric |")
	table, _, _ = strings.Cut(table, "\n\n")
	documented := names("`(\\w+)`", strings.Join(names(`(?m)^\|([^|]+)`, table), ""))
	if served := names(`# TYPE storage_provisioner_(\w+)`, scrape); !slices.Equal(served, documented) {
		f.Errorf("the agent has the metrics %q, and the reference %q", served, documented)
	}
}

func TestVolumesAndMetricsUnderStockRights(t *testing.T) {
	f := NewFixture(t)
	f.RenewAsOld()
	agent := f.Launch(Launch{Args: []string{"--listen", "127.0.0.1:0"}})
	agent.AwaitLog("Another provisioner holds the lock")
	agent.AwaitStatus("/healthz", http.StatusOK)
	f.WantText(agent.AwaitStatus("/readyz", http.StatusServiceUnavailable), "does not hold the lock")
	f.WantText(agent.AwaitStatus("/metrics", http.StatusOK), `storage_provisioner_leader{node="`+Home+`"} 0`)
	f.SetLock("")
	agent.AwaitStatus("/readyz", http.StatusOK)

	f.RoundTrip()
	f.AwaitWarning(f.Claim("raw", func(c *PVC) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }),
		"ProvisioningFailed")
	volume := f.Filled("data", Asking("4Mi"))
	f.Pod("app", "data", "")
	f.Fill(DirOf(volume)+"/file", 2<<20-16<<10)
	f.Must(os.Link(DirOf(volume)+"/file", DirOf(volume)+"/link"))
	f.Must(os.Truncate(DirOf(volume)+"/data", 1<<30))
	f.Class("theirs", ProvidedBy("example.com/theirs"))
	inherited := f.Claim("inherited", InClass("theirs"))
	f.Plant(f.Path("inherited"), "from before")
	f.PlantTree(f.Path("inherited"), 21) // enough to be walked apart
	f.OldPV(inherited, f.Path("inherited"))

	if got := f.AwaitUsage("data", DirOf(volume)); got.Node != Home || got.Path != DirOf(volume) ||
		got.RequestedBytes != 4<<20 || !slices.Equal(got.Pods, []string{"app"}) {
		t.Fatalf("got %+v", got)
	}
	if got := f.AwaitUsage("inherited", f.Path("inherited")); got.Node != Home {
		t.Fatalf("got %+v", got)
	}
	f.WantText(f.OnTerminal(nil, "volumes", "-n", f.NS), "2.0Mi    ████░░░░", f.Root, "only node "+Home+" is measured",
		"1 claim with no volume")
	_, piped, _ := f.Run("volumes", "-A")
	f.WantText(piped, fmt.Sprintf("\n%s\tdata\t%s\t%s\t4Mi\t2.0Mi\tapp\t", f.NS, Home, DirOf(volume)))

	labels := fmt.Sprintf(`{namespace=%q,persistentvolume=%q,persistentvolumeclaim="data"}`, f.NS, volume.Name)
	metrics := agent.AwaitStatus("/metrics", http.StatusOK)
	f.WantText(metrics, `storage_provisioner_leader{node="`+Home+`"} 1`,
		fmt.Sprintf("volume_used_bytes%s %g\n", labels, float64(f.DiskUsage(DirOf(volume), "-B1"))),
		"volume_used_inodes"+labels+" 3\n",
		`operations_total{operation="provision"} 3`, `operation_errors_total{operation="provision"} 1`,
		`operations_total{operation="create_pv"} 2`,
		`operation_duration_seconds_count{operation="reclaim"} 1`, `operation_errors_total{operation="reclaim"} 0`,
		fmt.Sprintf("root_free_bytes{root=%q}", f.Root))
	wantMetricsAsDocumented(f, metrics)

	f.DeleteWorkloads()
	f.AwaitNoPVs()
	f.AwaitCleanRoot()
	f.Await("the claims' series are gone", func() bool {
		return !strings.Contains(agent.AwaitStatus("/metrics", http.StatusOK), f.NS)
	})
	agent.Stop()
	if l := f.Volumes(); len(l.Disks) != 1 || !l.Disks[0].Stale {
		t.Fatalf("with no agent: %+v", l)
	}

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	f.Must(err)
	defer func() { f.Must(taken.Close()) }()
	if code, _, stderr := f.Run("run", "--root", f.Root, "--listen", taken.Addr().String()); code != 1 ||
		!strings.Contains(stderr, "cannot open --listen") {
		t.Fatalf("exit %d: %s", code, stderr)
	}
}

func TestAddonWarnsOnceOfUsageAndPublishesOnlyChanges(t *testing.T) {
	c := NewAddon(t, Node("a"), Node("b"), Node("idle"))
	c.Install("--listen", "127.0.0.1:0")
	c.Install() // keeps it
	c.StartAgent("a", PodLaunch{SmallDisk: true, Race: true})
	c.StartAgent("b")
	// An agent reports its disk's free space, which other programs change on the machine's own disk.
	c.StartAgent("idle", PodLaunch{SmallDisk: true})
	c.Running["b"].AwaitStatus("/readyz", http.StatusOK)
	claim := c.Claim("data", InClass("local"), Asking("1Mi"))
	c.Pod("data", "data", "a")
	volume, other := c.FilledOn("a", claim), c.FilledFor("b", "other")
	unused := c.FilledFor("idle", "unused")
	big := c.Dir(volume) + "/big"
	c.Fill(big, 3800<<10)

	c.AwaitAnyWarning(claim, "OverRequest", "holds 3.7Mi", "1Mi")
	c.WantDoctorToReport("OverRequest", claim)
	c.AwaitAnyWarning(claim, "DiskNearlyFull", "node a", "of its 4.0Mi is free")
	c.WantDoctorToReport("DiskNearlyFull", claim)
	c.FindsAmong("disk-nearly-full", "/data", AddonRoot+" on node a")
	if found := c.FindsAmong("root-volatile", "/data", "tmpfs"); slices.Contains(found.Claims, c.NS+"/other") {
		t.Fatal(found)
	}
	c.AwaitUsage("data", c.Dir(volume))
	c.AwaitUsage("other", c.Dir(other))
	c.AwaitUsage("unused", c.Dir(unused))

	// The figures change and the troubles stay: no more warnings, and no write for the node at rest.
	report := func() string {
		return c.Kubectl("get", "configmap", "-n", "kube-node-lease", "storage-provisioner-idle", "-o", "yaml")
	}
	atRest := report()
	c.Fill(big+"-more", 100<<10)
	c.AwaitUsage("data", c.Dir(volume))
	times := func() (total int32) {
		for _, event := range c.Warnings(claim) {
			total += event.Count
		}
		return total
	}
	if times() != 2 || len(c.Warnings(c.Latest(NewClaim("other")))) > 0 {
		t.Fatalf("the warnings are %v", c.Warnings(claim))
	}
	if now := report(); now != atRest {
		t.Fatalf("the idle node's report went from\n%s\nto\n%s", atRest, now)
	}

	c.Must(os.Remove(big))
	c.Must(os.Rename(c.Dir(other), c.Dir(other)+"-moved"))
	c.AwaitUsage("data", c.Dir(volume))
	c.FindsAmong("directory-missing", "/other", DirOf(other))
	c.Must(os.Rename(c.Dir(other)+"-moved", c.Dir(other)))
	c.Fill(big, 3800<<10)
	c.Await("both warnings come again", func() bool { return times() == 4 })
}

func TestDoctorFindsARootInsideTheContainer(t *testing.T) {
	c := NewAddon(t, Node("a"))
	c.Install()
	c.StartAgent("a", PodLaunch{NoMount: true})
	c.Finds("root-volatile", AddonRoot, "container's own filesystem")
}
