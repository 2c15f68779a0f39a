//go:build linux

package upgrade

import (
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// The second release added sized, raw block and shared volumes, snapshots, superseded contents and archives.
func TestUpgradeOpensWhatTheSecondReleaseStored(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Roots = append(c.Roots, SharedPath)
	export := c.Scratch + "/export"
	c.Must(os.Mkdir(export, 0o755))
	n := c.Boot("n1", func(n *SimulatedNode) { n.Export = export })
	n.MountExport()
	c.Use(SecondRelease)
	c.Install("--sized-volumes", "--shared-root", SharedPath, "--trash-retention", "7d")
	c.StartAgent("n1")
	c.AwaitDisks(1)

	kinds := map[string][]func(*PVC){
		"directory": {InClass("local"), SentTo("n1")},
		"sized":     {InClass("sized"), SentTo("n1"), Asking("16Mi")},
		"raw":       {InClass("sized"), SentTo("n1"), Asking("16Mi"), RawDevice},
		"shared":    {ForManyNodes},
	}
	// Each volume's data is one word, in a file or at the start of the device.
	fileOf := func(claim string) string {
		if strings.HasPrefix(claim, "raw") {
			return DirOf(c.PVOf(claim))
		}
		return DirOf(c.PVOf(claim)) + "/data"
	}
	write := func(claim, word string) { n.Sh("echo " + word + " | dd status=none conv=fsync of=" + fileOf(claim)) }
	want := func(claim, word string) {
		t.Helper()
		if got := n.Sh("head -n 1 " + fileOf(claim)); got != word {
			c.Fatalf("%s holds %q, want %q", claim, got, word)
		}
	}
	superseded := map[string]string{}
	for kind, changes := range kinds {
		c.Bound(c.Claim(kind, changes...))
		write(kind, "snapshot")
		c.Verb("snapshot", kind, "--name", kind+"-snapshot")
		write(kind, "archived")
		c.Sh("sp export " + kind + " -f " + kind + ".tar.gz")
		write(kind, "superseded")
		superseded[kind] = c.SupersededID(c.Verb("rollback", kind))
		write(kind, "live")
		c.Bound(c.Claim(kind+"-trashed", changes...))
		write(kind+"-trashed", "trashed")
		c.Deleted(c.PVOf(kind + "-trashed"))
	}
	c.Running["n1"].Stop()
	for _, root := range []string{AddonRoot, SharedPath} {
		n.AgeTrash(root, 3*24*time.Hour)
	}

	// The upgrade loses the retention, as a helm upgrade that omits the value does.
	c.Use(TestBuild)
	c.Kubectl("delete", "daemonset", "-n", "kube-system", "storage-provisioner", "--cascade=orphan")
	c.Must(Admin.CoreV1().Pods("kube-system").DeleteCollection(Ctx, AtOnce, List))
	c.Install("--sized-volumes", "--shared-root", SharedPath)
	upgraded := time.Now()
	c.StartAgent("n1")
	for kind := range kinds {
		want(kind, "live")
		if expires := c.AwaitListed(kind+"-trashed",
			"Trashed").Expires; expires.Sub(upgraded).Round(10*time.Minute) != time.Hour {
			c.Fatalf("the trash of %s expires at %v", kind, expires)
		}
		c.Verb("restore", kind+"-trashed")
		want(kind+"-trashed", "trashed")
		c.Verb("restore", superseded[kind], "--replace")
		want(kind, "superseded")
		c.Verb("rollback", kind)
		want(kind, "snapshot")
		c.Sh("sp import " + kind + "-imported -f " + kind + ".tar.gz")
		want(kind+"-imported", "archived")
	}
}

func TestAClaimsNameDoesNotRestoreSupersededContents(t *testing.T) {
	f := StockWithExec(t)
	f.Filled("db")
	f.Verb("snapshot", "db")
	f.RefusedIn("restore db --name other", "only superseded contents", f.SupersededID(f.Verb("rollback", "db")))

}
