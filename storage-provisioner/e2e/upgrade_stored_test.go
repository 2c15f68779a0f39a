//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"
	"time"
)

// The second release added sized, raw block and shared volumes, snapshots, superseded contents and archives.
func TestUpgradeOpensWhatTheSecondReleaseStored(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.roots = append(c.roots, sharedPath)
	export := c.scratch + "/export"
	c.must(os.Mkdir(export, 0o755))
	n := c.boot("n1", func(n *simulatedNode) { n.export = export })
	n.serveExec()
	n.mountExport()
	c.use(secondRelease)
	c.install("--sized-volumes", "--shared-root", sharedPath, "--trash-retention", "7d")
	c.startAgent("n1")
	c.awaitDisks(1)

	kinds := map[string][]func(*pvc){
		"directory": {inClass("local"), sentTo("n1")},
		"sized":     {inClass("sized"), sentTo("n1"), asking("16Mi")},
		"raw":       {inClass("sized"), sentTo("n1"), asking("16Mi"), rawDevice},
		"shared":    {forManyNodes},
	}
	// Each volume's data is one word, in a file or at the start of the device.
	fileOf := func(claim string) string {
		if strings.HasPrefix(claim, "raw") {
			return dirOf(c.pvOf(claim))
		}
		return dirOf(c.pvOf(claim)) + "/data"
	}
	write := func(claim, word string) { n.sh("echo " + word + " | dd status=none conv=fsync of=" + fileOf(claim)) }
	want := func(claim, word string) {
		t.Helper()
		if got := n.sh("head -n 1 " + fileOf(claim)); got != word {
			c.Fatalf("%s holds %q, want %q", claim, got, word)
		}
	}
	superseded := map[string]string{}
	for kind, changes := range kinds {
		c.bound(c.claim(kind, changes...))
		write(kind, "snapshot")
		c.verb("snapshot", kind, "--name", kind+"-snapshot")
		write(kind, "archived")
		c.sh("sp export " + kind + " -f " + kind + ".tar.gz")
		write(kind, "superseded")
		superseded[kind] = c.supersededID(c.verb("rollback", kind))
		write(kind, "live")
		c.bound(c.claim(kind+"-trashed", changes...))
		write(kind+"-trashed", "trashed")
		c.deleted(c.pvOf(kind + "-trashed"))
	}
	c.running["n1"].stop()
	for _, root := range []string{addonRoot, sharedPath} {
		n.sh("cd " + root + "/" + meta + "/trash; past=$(date -d '-3 days' +%s%N); for old in *; do mv $old ${past}_${old#*_}; done")
	}

	// The upgrade loses the retention, as a helm upgrade that omits the value does.
	c.use(current)
	c.kubectl("delete", "daemonset", "-n", "kube-system", "storage-provisioner", "--cascade=orphan")
	c.must(admin.CoreV1().Pods("kube-system").DeleteCollection(ctx, now, list))
	c.install("--sized-volumes", "--shared-root", sharedPath)
	upgraded := time.Now()
	c.startAgent("n1")
	for kind := range kinds {
		want(kind, "live")
		if expires := c.awaitListed(kind+"-trashed", "Trashed").Expires; expires.Sub(upgraded).Round(10*time.Minute) != time.Hour {
			c.Fatalf("the trash of %s expires at %v", kind, expires)
		}
		c.verb("restore", kind+"-trashed")
		want(kind+"-trashed", "trashed")
		c.verb("restore", superseded[kind], "--replace")
		want(kind, "superseded")
		c.verb("rollback", kind)
		want(kind, "snapshot")
		c.sh("sp import " + kind + "-imported -f " + kind + ".tar.gz")
		want(kind+"-imported", "archived")
	}
}
