//go:build linux

package nodes

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func allowingOnly(key, value string) func(*storagev1.StorageClass) {
	return func(c *storagev1.StorageClass) {
		c.AllowedTopologies = []v1.TopologySelectorTerm{
			{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: key, Values: []string{value}}}},
		}
	}
}

func TestExistingDataObeysAllowedTopologies(t *testing.T) {
	c := Installed(t, Node("node1"), Node("node2"))
	c.ApplyCase("clone-to-other-node")
	c.FilledOn("node2", c.ClaimNamed("source"))
	c.Deleted(c.FilledOn("node2", c.Claim("old", InClass("local"), Annotated(SelectedNode, "node2"))))
	c.Claim("restored", InClass("first-late"), Restoring("old"))
	for _, name := range []string{"late", "early", "restored"} {
		c.AwaitAnyWarning(c.ClaimNamed(name), "ProvisioningFailed", "node node2 is not in the allowedTopologies",
			"a class that allows that node")
	}
	c.FindsAmong("refused", `class "first-late"`, "/late", "/restored", "allowedTopologies")

	// A directory on a node that the class rules out is not reused, and the claim is told so.
	c.Plant(c.Hosts["node2"]+AddonRoot+"/"+c.NS+"/planted", "planted")
	c.Keep(AddonRoot + "/" + c.NS + "/planted")
	c.AwaitListed("planted", "Orphaned")
	c.Class("reuse", Waiting, allowingOnly(v1.LabelHostname, "node1"),
		WithParameters(map[string]string{"reuse": "true"}))
	planted := c.Claim("planted", InClass("reuse"))
	c.Pod("planted", "planted", "")
	c.AwaitWarning(planted, "SettingIgnored", "is an orphan")
	if volume := c.Bound(planted); NodeOf(volume) != "node1" {
		t.Errorf("the volume is on %s", NodeOf(volume))
	}

	c.Must(Admin.StorageV1().StorageClasses().Delete(Ctx, "first-late", AtOnce))
	c.Class("first-late", ProvidedBy("local.storage-provisioner"), Waiting, allowingOnly(v1.LabelHostname, "node2"))
	c.WantData(c.Dir(c.Bound(NewClaim("late"))), "source")
	c.WantData(c.Dir(c.Bound(NewClaim("restored"))), "old")
}

func TestCloneUnderStockRightsIsRefusedOnlyOnAWrongNode(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Filled("source")
	f.Class("zoned", Waiting, allowingOnly(v1.LabelTopologyZone, "a"))
	f.Class("away", Waiting, allowingOnly(v1.LabelHostname, Away))
	f.WantData(DirOf(f.Bound(f.Claim("zoned", InClass("zoned"), CloneOf("source")))), "source")
	f.AwaitWarning(f.Claim("away", InClass("away"), CloneOf("source")), "ProvisioningFailed",
		"node "+Home+" is not in the allowedTopologies")
}

// wantEarlierDataNamed runs the command that the new claim's warning gives.
func wantEarlierDataNamed(f *Fixture, earlier *PV) (restored *PV) {
	f.Helper()
	event := f.AwaitWarning(f.ClaimNamed("a"), "SettingIgnored", "is in the trash", earlier.Name)
	f.Notes("nothing-to-reuse", earlier.Name, f.NS+"/a")
	line := regexp.MustCompile("`storage-provisioner (.*?)`").FindStringSubmatch(event.Message)[1]
	f.CLI(strings.Fields(strings.Replace(line, "NEW-NAME", "earlier", 1))...)
	return f.Bound(NewClaim("earlier"))
}

func TestReuseSaysThatTheEarlierDataIsInTheTrash(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.ApplyCase("reuse-made-again")
	earlier := f.Bound(f.ClaimNamed("a"))
	f.Write(DirOf(earlier), "earlier")
	f.WantNoWarningOn(f.ClaimNamed("a"))
	f.Deleted(earlier)
	f.ApplyCase("reuse-made-again")
	f.WantEmpty(DirOf(f.Bound(f.ClaimNamed("a"))))
	f.WantData(DirOf(wantEarlierDataNamed(f, earlier)), "earlier")
}

func TestReuseAndRestoreWithNoDataOnTheNode(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	earlier := c.Deleted(c.FilledOn("n2", c.Claim("a", InClass("local"), Annotated(SelectedNode, "n2"))))
	c.ApplyCase("reuse-made-again")
	c.FilledOn("n1", c.ClaimNamed("a"))
	c.WantData(c.Dir(wantEarlierDataNamed(c.Fixture, earlier)), "a")

	c.ApplyCase("backup-of-restored-claim")
	ledger := c.ClaimNamed("ledger")
	c.AwaitWarning(ledger, "ProvisioningFailed", "remove the annotation storage-provisioner/restore-from")
	c.Kubectl("annotate", "-n", c.NS, "pvc", "ledger", "storage-provisioner/restore-from-")
	c.FilledOn("n1", ledger)
}

// takesPartInPopulating does what a volume populator does. dir finds a PV's directory.
func takesPartInPopulating(f *Fixture, dir func(*PV) string) {
	claim := f.Claim("data", InClass("standard"), PopulatedFrom("example.com", "Import"))
	f.Notes("waiting-for-populator", "Import.example.com", `"src"`, f.NS+"/data")

	users := f.NS
	f.UseNamespace(users + "-populator")
	volume := f.Bound(f.Claim("prime", InClass("standard")))
	f.Write(dir(volume), "populated")
	if f.PV(NameFor(claim)) != nil || len(f.Warnings(claim)) > 0 {
		f.Fatalf("the first claim was not left alone: %v", f.Warnings(claim))
	}
	f.PatchPV(volume, fmt.Sprintf(
		`{"spec":{"claimRef":{"namespace":%q,"name":%q,"uid":%q,"resourceVersion":null}}}`,
		users, claim.Name, claim.UID))
	populators := f.NS
	f.NS = users
	if got := f.Bound(claim); got.Name != volume.Name {
		f.Fatalf("the claim has the PV %s", got.Name)
	}
	f.NS = populators
	f.DeleteClaim("prime")
	f.NS = users

	f.WantData(dir(f.Bound(f.Claim("copy", InClass("standard"), CloneOf("data")))), "populated")
	f.WantData(dir(volume), "populated")
	f.FindsNothing()
	f.WantNoWarningOn(claim)

	// The data is now the user's: it can be restored in the user's namespace, and a restore outranks the populator.
	f.Deleted(f.Bound(claim))
	restored := f.Bound(f.Claim("data", InClass("standard"), PopulatedFrom("example.com", "Import"), Restoring("data")))
	f.WantData(dir(restored), "populated")

	snapshot := f.Claim("snapshot", InClass("standard"), PopulatedFrom("snapshot.storage.k8s.io", "VolumeSnapshot"))
	f.AwaitWarning(snapshot, "ProvisioningFailed", "without --volume-snapshots")
}

func TestPopulatorUnderStockRights(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	takesPartInPopulating(f, DirOf)
}

func TestPopulatorUnderTheAddon(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	takesPartInPopulating(c.Fixture, c.Dir)
}

func TestFullSecondRootIsNotTheFaultOfTheClass(t *testing.T) {
	const second = "/mnt/second"
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Roots = append(c.Roots, second)
	c.Install("--root", AddonRoot, "--root", second)
	pod := c.PodOn("n1")
	container := &pod.Spec.Containers[0]
	container.Args = slices.DeleteFunc(container.Args, func(arg string) bool { return strings.Contains(arg, second) })
	agent := c.LaunchFrom(pod)
	c.Await("the agent with one root is ready", func() bool { return c.Probe(pod, agent) })
	c.SetStatus(pod, RunningStatus)
	c.StartAgent("n2", PodLaunch{SmallDisk: true})

	onSecond := WithParameters(map[string]string{"root": second})
	c.Class("early", onSecond)
	c.Class("late", onSecond, Waiting)
	big := c.Dir(c.FilledOn("n2", c.Claim("hog", InClass("early"), Asking("1Ki")))) + "/big"
	if os.WriteFile(big, make([]byte, 8<<20), 0o644) == nil {
		t.Fatal("the disk did not fill")
	}
	c.FindsAmong("disk-nearly-full", second)
	const full = `"/mnt/second" on node n2 is full`
	early := c.Claim("early", InClass("early"), Asking("1Ki"))
	c.AwaitAnyWarning(early, "ProvisioningFailed", full, "Free some space")
	c.FindsAmong("refused", full, "/early")

	// The annotation is written as the scheduler would, which knows nothing of roots.
	late := c.Claim("late", InClass("late"), Asking("1Ki"), Annotated(SelectedNode, "n1"))
	c.AwaitAnyWarning(late, "ProvisioningFailed", full, "node n1, which does not have the root")
	c.FindsAmong("refused", full, "/late")

	c.Must(os.Remove(big))
	c.FilledOn("n2", early)
	c.Await("the claim is handed back", func() bool { return c.Latest(late).Annotations[SelectedNode] == "" })
	c.Pod("late", "late", "n2")
	c.FilledOn("n2", late)
}
