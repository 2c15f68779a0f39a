//go:build linux

package copies

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestBackupsOfACluster(t *testing.T) {
	c := WithExec(t, Node("n1"), Node("n2"))
	backups, first := c.Scratch+"/backups", c.NS
	export := []string{"export", "-A", "-f", backups, "--keep", "2"}
	folders := func() []string { return strings.Fields(c.Sh("ls backups | grep ^2")) }
	c.WantText(c.CLI(export...), "nothing was written")

	c.Class("own", Waiting, Marked("storageclass.kubernetes.io/is-default-class"))
	for name, node := range map[string]string{"data": "n2", "wal": "n2", "cache": "n1", "target": "n1"} {
		c.FilledOn(node, c.Claim(name, InClass("own"), SentTo(node)))
	}
	c.Pod("db", "data", "", AlsoUsing("wal"))
	c.Kubectl("label", "pvc", "cache", "storage-provisioner/backup=skip", "-n", first)
	c.Verb("snapshot", "cache", "--name", "seeded")
	wal := c.Dir(c.PVOf("wal"))
	c.UseNamespace(first + "-blog")
	defer func() { c.NS = first }()
	defer c.Kubectl("delete", "namespace", c.NS, "--ignore-not-found")
	c.Kubectl("label", "namespace", c.NS, "team=blog")
	c.FilledOn("n1", c.Claim("posts", InClass("sized"), Asking("16Mi"), SentTo("n1")))
	export = append(export, "--exclude", first+"/target")

	c.Refused(append(export, "statefulset/none"), "no statefulset none")

	// The user's own folders stay, also one that is a copy of a backup, and one of another cluster.
	c.CLI(export...)
	c.Sh(`cd backups; cp -r 2* mine; cp -r mine 2001-01-01T000000.000Z; mkdir 2002-01-01T000000.000Z
		sed -i 's/"cluster":"/&other/' 2001*/backup.json`)
	c.CLI(export...)
	before := folders()
	stop := c.KeepWriting(wal)
	c.Refused(export, "Exported claim "+first+"-blog/posts", "2 of 3 volumes", "is not complete", "=restart-pods")
	stop()
	if after := folders(); len(before) != 4 || !slices.Equal(after[:4], before) {
		c.Fatalf("a backup that failed has changed %q to %q", before, after)
	}
	c.WantText(c.CLI("import", "-A", "-f", backups, "--dry-run"), "Skipped: the backup in", "Using the backup in",
		before[3], "is there already")
	c.CLI(append(export, first+"/seeded")...)
	after := folders()
	if !slices.Equal(after[:3], []string{before[0], before[1], before[3]}) || len(after) != 4 {
		c.Fatalf("%q has become %q", before, after)
	}
	newest := "backups/" + after[3]
	if got, want := c.Sh("cd "+newest+"; echo */*"), fmt.Sprintf(
		"%s-blog/posts.tar.zst %[1]s/data.tar.zst %[1]s/seeded.tar.zst %[1]s/wal.tar.zst", first); got != want {
		c.Fatalf("got %s, want %s", got, want)
	}
	c.Refused([]string{"export", "-A", "-f", backups + "/" + before[0]}, "not of this cluster")

	// One claim of the pod is lost, and the other has lived on. A claim of another pod has lost its directory.
	c.NS = first
	c.Kubectl("delete", "pod", "db", "--force", "-n", first)
	c.DeleteClaim("wal")
	c.WantNoClaim("wal")
	seeded := c.Dir(c.PVOf("seeded"))
	c.Must(os.Rename(seeded, c.Hosts["n1"]+AddonRoot+"/.away"))
	c.Await("the loss is known", func() bool {
		return slices.ContainsFunc(c.Volumes().Volumes, func(v ListedVolume) bool { return v.Problem == "missing" })
	})
	c.Refused([]string{"import", "-A", "-f", backups}, "An earlier cluster's last backup is in", "another moment",
		"seeded exists, but its node or its data is missing", "2 of 4")
	c.WantNoClaim("wal")
	c.Must(os.Rename(c.Hosts["n1"]+AddonRoot+"/.away", seeded))
	c.NS = first + "-blog"

	c.DeleteWorkloads()
	c.Kubectl("delete", "namespace", c.NS)
	c.NS = first
	c.DeleteWorkloads()
	c.AwaitNoPVs()
	c.Kubectl("delete", "storageclass", "own")
	c.WantText(c.CLI("import", "-A", "-f", backups, "--dry-run"), `Would create class "own"`,
		`Would create namespace "`+first+`-blog"`, "Would create claim "+first+"/wal")
	c.Sh("cp -r " + newest + " damaged; cd damaged; rm */wal.tar.zst; " +
		"printf XXXX | dd of=" + first + "/data.tar.zst bs=1 conv=notrunc seek=$(($(stat -c %s */data.tar.zst) - 8))")
	c.Refused([]string{"import", "-A", "-f", c.Scratch + "/damaged", "--dry-run"}, "data.tar.zst", "wal.tar.zst",
		"2 of 4")
	if left := c.Kubectl("get", "pvc,storageclass,namespace", "-A", "-o", "name"); strings.Contains(left, "/own") ||
		strings.Contains(left, "-blog") || strings.Contains(left, "claim/") {
		c.Fatalf("a dry run has created %s", left)
	}

	// The first run stops after one claim of the pod, which goes to the node that the second would not choose.
	c.Sh("mv " + newest + "/" + first + "/wal.tar.zst .")
	c.Kubectl("cordon", "n2")
	c.Refused([]string{"import", "-A", "-f", backups}, after[3], "1 of 4")
	c.Kubectl("uncordon", "n2")
	c.Kubectl("cordon", "n1")
	c.Sh("mv wal.tar.zst " + newest + "/" + first)
	c.WantText(c.CLI("import", "-A", "-f", backups), "Claim "+first+"/data is there already")
	for _, name := range []string{"data", "wal"} {
		wantOn(c, "n1", c.Latest(NewClaim(name)))
	}
	c.WantText(c.Kubectl("get", "namespace", "-l", "team=blog"), first+"-blog")
	if strings.Contains(c.Defaults(), "own") {
		c.Fatal("the class has taken the place of the default class")
	}

	// A claim that only has the name of one in the backup is not passed over in silence.
	c.DeleteClaim("wal")
	c.WantNoClaim("wal")
	c.Bound(c.Claim("wal", InClass("own"), SentTo("n1")))
	c.Refused([]string{"import", "-A", "-f", backups}, "wal exists; add --replace")
	c.CLI("import", "-A", "-f", backups, "--replace")
	c.WantData(c.Dir(c.PVOf("wal")), "wal")
}
