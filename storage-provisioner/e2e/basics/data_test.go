//go:build linux

package basics

import (
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestExportAndImportUnderStockRights(t *testing.T) {
	f := InParallel(t)
	db := f.Filled("db", Asking("3Gi"), Annotated("note", "kept"), func(c *PVC) {
		c.Labels, c.Spec.AccessModes = map[string]string{"app": "shop"},
			[]v1.PersistentVolumeAccessMode{v1.ReadWriteMany}
	})
	f.Sh(
		"cd " + DirOf(db) +
			"; mkdir -p a/b; ln data a/link; ln -s ../data a/soft; truncate -s 1G a/b/sparse; echo end >>a/b/sparse")

	f.WantText(f.Sh("sp export db -f db.tar.gz"), "Exported claim "+f.NS+"/db")
	if said := f.Sh(
		"mkdir out; tar -xzf db.tar.gz -C out; diff -r out " + DirOf(db) + "; stat -c %a db.tar.gz"); said != "600" {
		f.Fatalf("GNU tar or stat says %q", said)
	}
	f.Sh("sp import copy -f db.tar.gz; sp export copy -f - | sp import piped -f -")
	copied := f.Latest(NewClaim("piped"))
	if copied.Labels["app"] != "shop" || copied.Annotations["note"] != "kept" ||
		copied.Spec.Resources.Requests.Storage().String() != "3Gi" ||
		copied.Spec.AccessModes[0] != v1.ReadWriteMany || copied.Annotations["storage-provisioner/restore-from"] != "" {
		f.Fatalf("got %+v", copied)
	}
	f.Sh("diff -r out " + DirOf(f.PVOf("piped")))
	if taken := f.DiskUsage(DirOf(f.PVOf("piped")), "-B1"); taken > 1<<20 {
		f.Fatalf("the sparse file takes %d bytes", taken)
	}
	f.RefusedIn("import db -f "+f.Scratch+"/db.tar.gz", "exists", "--replace")
	for flag, value := range map[string]string{"--size": "4Gi", "--class": "other", "--node": "other"} {
		f.RefusedIn("import db --replace -f "+f.Scratch+"/db.tar.gz "+flag+" "+value, "does not match")
	}
	f.Sh("sp import db --replace -f db.tar.gz --size 3Gi --class standard --node " + Home)
	f.RefusedIn("export db --node other -f "+f.Scratch+"/db.tar.gz", "is not on node")

	// A bad archive leaves neither a claim nor data, which the fixture checks at the end.
	f.Sh(
		"sp export db -f db.tar; head -c 4096 db.tar >cut.tar; head -c -9 db.tar.gz >cut.tgz; tar -cPf escapes.tar out/data out/../out/data; printf 'PK\\3\\4' >db.zip")
	for file, want := range map[string]string{
		"cut.tar": "is truncated", "cut.tgz": "is truncated", "escapes.tar": "points outside the volume",
		"db.zip": "a zip file", "missing.tar": "no such file",
	} {
		f.RefusedIn("import bad -f "+f.Scratch+"/"+file, want)
		f.WantNoClaim("bad")
	}
	f.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {persistentvolumeclaims: "0"}}}`)
	f.Await("the quota is in force", func() bool {
		return f.Kubectl("get", "quota", "few", "-n", f.NS, "-o", "jsonpath={.status.used}") != ""
	})
	f.RefusedIn("import bad -f "+f.Scratch+"/db.tar", "exceeded quota")
	f.Kubectl("delete", "quota", "few", "-n", f.NS)

	// A foreign archive gets the default class, and the class's mode where it has none.
	f.Sh("tar -C out -cf - data | sp import foreign -f -")
	if info, err := os.Stat(DirOf(f.PVOf("foreign"))); err != nil || info.Mode().Perm() != 0o777 {
		f.Fatalf("got %v, %v", info, err)
	}
	if mode := f.Sh(
		"chmod 750 " + DirOf(f.PVOf("foreign")) +
			"; tar -C out -cf - data | sp import foreign -f - --replace >/dev/null; stat -c %a " +
			DirOf(f.PVOf("foreign"))); mode != "750" {
		f.Fatalf("replacing the contents has changed the volume's mode to %s", mode)
	}

	f.Sh("sp export --all -f backup/")
	f.Deleted(db)
	f.Sh("sp export " + db.Name + " -f trashed.tar; tar -xOf trashed.tar ./data | grep -x db")
	f.WantTrashed(db)
	f.Sh("mkdir " + DirOf(f.Bound(f.Claim("db"))) + "/empty")
	f.RefusedIn("export db -f "+f.Scratch+"/backup/db.tar.gz", "another claim", "--overwrite")
	f.Sh("sp export db -f db.tar.gz --overwrite; sp export db -f db.tar.gz")
	f.Sh("rm backup/{copy,piped}.tar.gz")
	f.Deleted(f.PVOf("foreign"))
	f.WantText(f.Sh("sp import --all -f backup --replace"), "now has the contents of the archive in",
		"as claim "+f.NS+"/foreign")
	f.WantData(DirOf(f.PVOf("db")), "db")
}

// These agents have only the capabilities of the default manifests.
func TestAddonLeavesOnANodeWhatItCannotMove(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	c.AwaitDisks(2)
	dir := c.Dir(c.FilledOn("n1", c.Claim("docker", InClass("local"), SentTo("n1"))))
	c.Must(syscall.Mknod(dir+"/deleted", syscall.S_IFCHR, 0))
	c.FilledOn("n1", c.Claim("code", InClass("local"), SentTo("n1")))
	c.Pod("ci", "code", "", AlsoUsing("docker"), func(p *v1.Pod) {
		p.Spec.SchedulingGates = []v1.PodSchedulingGate{{Name: "example.com/later"}}
	})
	c.RefusedIn("move docker --to n2", "overlayfs layers", "--sized-volumes", "one pod needs both")
	c.WantPinned(c.PVOf("code"), "n1")
	c.Must(Admin.CoreV1().Pods(c.NS).DeleteCollection(Ctx, AtOnce, List))
	c.RefusedIn("export docker -f "+c.Scratch+"/docker.tar", "overlayfs layers")
	c.WantData(dir, "docker")
	c.Must(os.Remove(dir + "/deleted"))

	c.Apply(`apiVersion: v1
kind: PersistentVolume
metadata: {name: by-hand}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  storageClassName: by-hand
  local: {path: /mnt/disk}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In,
    values: [n1]}]}]}}
`)
	byHand := c.Bound(c.Claim("disk", InClass("by-hand")))
	code, said, failure := c.Run("move", "--from", "n1")
	if c.WantText(said+failure, "PV by-hand stays on node n1", "do not delete node n1", c.NS+"/disk"); code != 1 {
		c.Fatalf("exit %d", code)
	}
	c.WantData(c.Dir(c.PVOf("docker")), "docker")
	c.DeleteClaim("disk")
	c.CLI("move", "--from", "n1")
	c.DeletePV(byHand)
}

const helmClaim = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db
  labels: {app.kubernetes.io/managed-by: Helm, addonmanager.kubernetes.io/mode: Reconcile}
  annotations: {meta.helm.sh/release-name: shop}
spec:
  storageClassName: late
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 3Gi}}
`

func TestUndelete(t *testing.T) {
	f := InParallel(t)
	f.Class("late", Waiting)
	older := f.Deleted(f.Filled("db"))
	f.Apply(helmClaim)
	f.Pod("db", "db", Home)
	newer := f.Bound(NewClaim("db"))
	f.WantEmpty(DirOf(newer))
	f.Write(DirOf(newer), "newer")
	f.Kubectl("label", "-n", f.NS, "pvc", "db", "added=later")
	f.DeleteWorkloads()

	// This does not wait for the deletion, nor for the agent to report it.
	f.WantText(f.CLI("restore", "db", "-n", f.NS), newer.Name, "newest of 2", "is Bound")
	claim, restored := f.Latest(NewClaim("db")), f.PVOf("db")
	f.WantData(f.PathOf(claim), "newer")
	if !maps.Equal(claim.Labels, map[string]string{"app.kubernetes.io/managed-by": "Helm", "added": "later"}) ||
		claim.Annotations["meta.helm.sh/release-name"] != "shop" ||
		*claim.Spec.StorageClassName != "late" || claim.Spec.AccessModes[0] != v1.ReadWriteMany ||
		restored.Spec.Capacity.Storage().String() != "3Gi" || len(f.Warnings(claim)) > 0 {
		t.Fatalf("got %+v, with the warnings %v", claim, f.Warnings(claim))
	}
	f.Apply(helmClaim)

	listed := f.AwaitListed("db", "Trashed")
	if listed.Volume != older.Name || listed.Expires.Sub(listed.Deleted) != time.Hour ||
		*listed.UsedBytes != f.DiskUsage(f.TrashOf(f.Root, older)[0], "-B1") {
		t.Fatalf("got %+v", listed)
	}
	f.WantText(f.CLI("volumes", "-n", f.NS), "db\tTrashed\t"+Home+"\t1Gi\t", "in 59m\t"+older.Name)
	f.Refused([]string{"restore", older.Name}, "is taken by an existing claim",
		"--name", "run `restore "+older.Name+"`")
	f.WantText(f.CLI("restore", older.Name, "--name", "before", "--dry-run"), "Would restore "+f.NS+"/before")
	f.WantTrashed(older)
	f.CLI("restore", older.Name, "--name", "before")
	f.WantData(DirOf(f.PVOf("before")), "db")

	f.Deleted(f.PVOf("before"))
	f.WantData(DirOf(f.Bound(f.Claim("by-yaml", Restoring("before")))), "db")
}

func TestSnapshotRollbackAndReplaceUnderStockRights(t *testing.T) {
	f := InParallel(t)
	claim := f.Claim("db", func(c *PVC) { c.Labels = map[string]string{"app.kubernetes.io/managed-by": "Helm"} })
	db := f.Bound(claim)
	dir := DirOf(db)
	f.RefusedIn("rollback db", "there is no snapshot of claim")
	f.Write(dir, "seeded")
	f.Verb("snapshot", "db", "--name", "seeded")
	f.Write(dir, "second")
	f.Verb("snapshot", "db")
	if snapshot := f.Latest(NewClaim("seeded")); len(snapshot.Labels)+len(snapshot.OwnerReferences) > 0 {
		f.Fatalf("got %+v", snapshot)
	}
	f.WantText(f.Verb("volumes"), "SNAPSHOT\tSOURCE\tAGE", "seeded\tdb\t")
	f.RefusedIn("snapshot db --name seeded", "already exists")
	f.Verb("snapshot", "seeded", "--name", "nested")
	f.RefusedIn("rollback db --to nested", "is not a snapshot of claim")
	f.RefusedIn("rollback db --to seedd", "the nearest is seeded")

	f.Write(dir, "changed")
	undo := f.SupersededID(f.Verb("rollback", "db"))
	f.WantData(dir, "second")
	for range 2 {
		f.Write(dir, "spoilt")
		f.Verb("rollback", "db", "--to", "seeded")
		f.WantData(dir, "seeded")
	}
	f.Verb("restore", undo, "--replace")
	f.WantData(dir, "changed")
	f.AwaitEvent(claim, "RolledBack")
	if f.PVOf("db").UID != db.UID {
		f.Fatal("the PV has changed")
	}

	// Only its ID chooses superseded data.
	f.RefusedIn("restore db --name other", "only superseded contents", undo)
	f.WantText(f.Verb("restore", "--all", "--include-trash"), "nothing to restore")

	// A controller has created the deleted claim again, and its snapshot has outlived it.
	f.Deleted(db)
	dir = DirOf(f.Bound(f.Claim("db")))
	f.RefusedIn("restore db", "--replace")
	f.Verb("restore", "db", "--replace")
	f.WantData(dir, "changed")
	f.Verb("rollback", "db", "--to", "seeded")
	f.WantData(dir, "seeded")

	f.RefusedIn("discard "+undo+" nothing --yes", "no deleted or orphaned volume")
	f.WantText(f.Verb("discard", undo, db.Name, "--yes"), "Discarded "+undo, "Discarded "+db.Name)
	f.RefusedIn("discard --all", "This removes:", "superseded by rollback", "Nothing was discarded")
	f.Verb("discard", "--all", "--yes")
	f.Await("the trash has nothing of the namespace", func() bool {
		return f.Sh("grep -rls "+f.NS+" "+f.Root+"/"+MetaDir+"/trash || true") == ""
	})
}

func TestDiscard(t *testing.T) {
	f := NewFixture(t)
	f.Class("keep", Retained)
	f.Start()
	first, second, live := f.Deleted(f.Filled("db")), f.Deleted(f.Filled("db")), f.Filled("live")
	orphan := f.Filled("orphan", InClass("keep"))
	f.DeleteClaim("orphan")
	f.DeletePV(orphan)
	f.AwaitGone(orphan)
	f.RefusedIn("discard --yes "+live.Name, "still exists and has its data")
	f.Refused([]string{"discard", "db", "-n", f.NS, "--yes"}, "name the volume to discard", first.Name, second.Name)

	f.Deleted(live)

	f.Refused([]string{"discard", first.Name}, "for good? [y/N]", "Nothing was discarded")
	f.WantTrashed(first)
	answered := Command("discard", first.Name)
	answered.Stdin = strings.NewReader("Y\n")
	f.Must(answered.Run())
	f.CLI("discard", orphan.Name, "--yes")
	f.AwaitPurged(first, orphan)
	f.WantTrashed(second, live)
	f.WantCleanRoot()
}
