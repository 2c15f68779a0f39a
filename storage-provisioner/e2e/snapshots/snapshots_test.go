//go:build linux

package snapshots

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestASnapshotIsTakenRestoredAndDeleted(t *testing.T) {
	withAndWithoutController(t, directories, func(c cluster) {
		// The example's snapshot and its claim come before the source has a volume.
		c.Kubectl("apply", "-n", c.NS, "-f", SnapshotExample)
		c.AwaitAnyWarning(c.ClaimNamed("seeded"), "ProvisioningFailed", "is not ready", "starts automatically")
		c.FindsAmong("snapshot-not-ready", "waiting for its source claim", c.NS+"/seeded")
		c.Class("kept", Retained)
		source := c.Bound(c.Claim("data", InClass("kept"), SentTo("n2")))
		c.ready("seeded")
		c.WantEmpty(c.Dir(c.Bound(NewClaim("seeded"))))

		c.Write(c.Dir(source), "first")
		began := time.Now().Truncate(time.Second)
		c.take("first", "data")
		s, data := c.ready("first")
		if s.Status.RestoreSize != "1Gi" || s.Status.CreationTime.Before(began) ||
			time.Until(s.Status.CreationTime) > 0 ||
			s.Spec.VolumeSnapshotClassName != "minikube-hostpath" {
			c.Fatalf("got %+v", s)
		}
		c.WantText(
			c.content(s, "{.spec.volumeSnapshotRef.uid} {.spec.driver} {.spec.deletionPolicy} {.status.readyToUse}"),
			string(s.Metadata.UID)+" "+Provisioner+" Delete true")
		if data.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimDelete {
			c.Fatal("the PV has its StorageClass's policy, and not its content's")
		}
		c.Write(c.Dir(source), "second")
		c.wantAtRest()

		// The commands know the snapshot by its own name.
		c.AwaitDisks(2)
		c.WantText(strings.Join(strings.Fields(c.Verb("volumes")), " "), "SNAPSHOT SOURCE", "first data")
		c.Verb("export", "first", "-f", c.Scratch+"/first.tar")
		c.WantText(c.Sh("tar -xOf first.tar --wildcards '*data'"), "first")
		c.WantText(c.Verb("rollback", "data", "--to", "first"), "VolumeSnapshot "+c.NS+"/first")
		c.WantData(c.Dir(source), "first")
		c.Verb("snapshot", "data", "--name", "twice")
		c.take("twice", "data", inClass("local.storage-provisioner"))
		c.ready("twice")
		c.RefusedIn("rollback data --to twice", "several snapshots", "snapcontent-")

		c.SetPolicy(source, v1.PersistentVolumeReclaimDelete)
		c.Deleted(source)
		c.wantRestored("first", "first", "first", InClass("standard"))
		c.wantRestored("first", "larger", "first", InClass("local"), Asking("2Gi"), SentTo("n1"))
		byRef := c.Claim("by-ref", InClass("local"), func(claim *PVC) {
			claim.Spec.DataSourceRef = &v1.TypedObjectReference{
				APIGroup: new("snapshot.storage.k8s.io"), Kind: "VolumeSnapshot", Name: "first",
			}
		})
		c.WantData(c.Dir(c.Bound(byRef)), "first")

		// A claim that is still to be copied holds the snapshot.
		late := c.Claim("late", InClass("later"), FromSnapshot("first"))
		c.Must(DeleteSnapshot(c.NS, "first"))
		c.AwaitAnyWarning(&s.Metadata, "VolumeFailedDelete", "claim late still has to be copied")
		c.Class("later")
		c.WantData(c.Dir(c.Bound(late)), "first")
		c.AwaitReclaimed(data)
		c.AwaitListed(data.Spec.ClaimRef.Name, "Trashed")

		// A restored claim still matches its manifest, although its snapshot is gone.
		c.Deleted(c.PVOf("late"))
		c.Verb("restore", "late")
		if got := c.Latest(late).Spec.DataSource; !reflect.DeepEqual(got, late.Spec.DataSource) {
			c.Fatalf("the data source is %v", got)
		}
		c.SetPolicy(c.PVOf("twice"), v1.PersistentVolumeReclaimDelete)
	})
}

func TestASnapshotSaysWhyItIsNotReady(t *testing.T) {
	withAndWithoutController(t, directories, func(c cluster) {
		dir := c.Dir(c.FilledOn("n1", c.Claim("db", InClass("local"), SentTo("n1"))))
		c.class("live", ours+`deletionPolicy: Delete, parameters: {live: "true"}`)
		c.class("typo", ours+`deletionPolicy: Delete, parameters: {life: "true"}`)
		stop := c.KeepWriting(dir)
		c.take("busy", "db")
		c.take("live", "db", inClass("live"))
		c.take("typo", "db", inClass("typo"))
		c.take("classless", "db", inClass("absent"))
		c.failed("busy", "keep changing", `parameter live: "true"`, "take a new one")
		c.FindsAmong("snapshot-not-ready", "keep changing", c.NS+"/busy")
		c.failed("typo", `"life"`, "The only parameter is live")
		c.refused("classless", "VolumeSnapshotClass does not exist")
		_, data := c.ready("live")
		stop()
		c.wantAtRest()
		c.failed("busy", "keep changing")
		c.WantText(c.Verb("export", "--all", "-f", c.Scratch+"/all"), "Skipped: claim "+c.NS+"/snapcontent-")
		c.RefusedIn("rollback db --to busy", "snapshot busy cannot be used")
		c.class("absent", ours+"deletionPolicy: Delete")
		c.ready("classless")

		// A claim that waits for a failed snapshot lets it be taken again.
		waiting := c.Claim("waiting", InClass("local"), FromSnapshot("busy"))
		c.remove("busy")
		c.take("busy", "db")
		c.WantData(c.Dir(c.Bound(waiting)), "db")

		c.Kubectl("delete", "volumesnapshotclass", "absent")
		c.wantAtRest()

		// Later data never takes the place of a snapshot's.
		c.Write(dir, "later")
		c.Deleted(data)
		c.failed("live", "is gone", "storage-provisioner restore")
		c.Verb("restore", data.Spec.ClaimRef.Name)
		c.ready("live")
		c.wantRestored("live", "from-live", "db", InClass("local"))

		c.Kubectl("create", "quota", "claims", "-n", c.NS, "--hard=persistentvolumeclaims=1")
		c.Await("the quota is in force", func() bool {
			_, err := Admin.CoreV1().PersistentVolumeClaims(c.NS).Create(Ctx, NewClaim("probe"), DryCreate)
			return strings.Contains(fmt.Sprint(err), "exceeded quota")
		})
		c.Running["n1"].Denied, c.Running["n2"].Denied = true, true // by the quota
		c.take("over", "db")
		c.failed("over", "exceeded quota")
		c.Kubectl("delete", "quota", "claims", "-n", c.NS)
		c.ready("over")
	})
}

func TestASnapshotNeverCopiesALaterClaimOfTheSameName(t *testing.T) {
	c := newCluster(t)
	c.ApplySnapshotCRDs()
	directories(c.Addon, "--volume-snapshots")
	leader := c.LeaderBut("")
	other := map[string]string{"n1": "n2", "n2": "n1"}[leader]
	c.FilledOn(other, c.Claim("db", InClass("local"), SentTo(other)))
	c.Running[other].Kill()
	// One snapshot has its claim when the source is deleted, and the other has only its content.
	c.class("typo", ours+`deletionPolicy: Delete, parameters: {life: "true"}`)
	c.take("unserved", "db")
	c.take("unclaimed", "db", inClass("typo"))
	c.failed("unclaimed", `"life"`)
	c.failed("unserved", "has no running storage-provisioner agent")
	c.DeleteClaim("db")
	c.FilledOn(leader, c.Claim("db", InClass("local"), SentTo(leader)))
	c.class("typo", ours+"deletionPolicy: Delete")
	c.StartAgent(other)
	for _, name := range []string{"unserved", "unclaimed"} {
		c.failed(name, "db was deleted before its snapshot was taken", "restore")
		c.remove(name)
	}
}

func TestRetainedDataGoesOnlyToItsOwnNamespace(t *testing.T) {
	withAndWithoutController(t, directories, func(c cluster) {
		c.FilledOn("n1", c.Claim("db", InClass("local"), SentTo("n1")))
		c.class("kept", ours+"deletionPolicy: Retain")
		c.take("first", "db", inClass("kept"))
		first, data := c.ready("first")
		name, handle := first.Status.BoundVolumeSnapshotContentName, c.content(first, "{.status.snapshotHandle}")
		if data.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain {
			c.Fatal("the data would not outlive its namespace")
		}
		c.Must(CreateSnapshot(c.NS, "second", ofContent(name)))
		c.refused("second", "belongs to another snapshot")
		c.remove("second")
		c.remove("first")

		writeContent := func(c cluster, name, policy string) {
			c.Apply(fmt.Sprintf(
				`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: %s},
  spec: {%s deletionPolicy: %s, source: {snapshotHandle: %s}, volumeSnapshotRef: {namespace: %s, name: %[1]s}}}`,
				name, ours, policy, handle, c.NS))
			c.Must(CreateSnapshot(c.NS, name, ofContent(name)))
		}
		own := c.NS
		c.UseNamespace(own + "-other")
		c.Must(CreateSnapshot(c.NS, "thief", ofContent(name)))
		c.refused("thief", "only in the same namespace")
		writeContent(c, "stray", "Delete")
		c.failed("stray", "does not name the data of a VolumeSnapshot of namespace "+c.NS)
		c.wantAtRest()
		c.remove("thief")
		c.remove("stray")
		c.NS = own

		for _, next := range []string{"second", "third"} {
			c.Must(CreateSnapshot(c.NS, next, ofContent(name)))
			if s, _ := c.ready(next); !s.Status.CreationTime.Equal(first.Status.CreationTime) {
				c.Fatalf("got %+v, want the time of %+v", s, first)
			}
			c.wantRestored(next, next, "db", InClass("local"))
			c.Verb("rollback", "db", "--to", next)
			c.remove(next)
		}

		// An administrator's own content, as with any CSI driver.
		writeContent(c, "written", "Delete")
		c.ready("written")
		c.wantAtRest()
		c.wantRestored("written", "written", "db", InClass("local"))
		c.Kubectl("delete", "volumesnapshotcontent", name)
		c.WantData(c.Dir(data), "db")
		c.remove("written")
		c.AwaitReclaimed(data)
	})
}

func TestOtherDriversSnapshotsAreNotTouched(t *testing.T) {
	c := newCluster(t)
	c.ApplySnapshotCRDs()
	directories(c.Addon, "--volume-snapshots")
	c.FilledOn("n1", c.Claim("db", InClass("local"), SentTo("n1")))
	c.HandMadePV("theirs", "/theirs", MadeBy("example.com/theirs"))
	c.Bound(c.Claim("theirs", InClass(""), Naming("theirs")))
	c.class("theirs", "driver: theirs.example.com, deletionPolicy: Delete")
	c.Apply(
		`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: theirs}, spec: {driver: theirs.example.com,
  deletionPolicy: Delete, source: {snapshotHandle: x}, volumeSnapshotRef: {namespace: ` + c.NS +
			`, name: of-content}}}`)
	c.take("of-claim", "theirs")
	c.take("of-class", "db", inClass("theirs"))
	c.Must(CreateSnapshot(c.NS, "of-content", ofContent("theirs")))
	c.Kubectl("patch", "volumesnapshot", "of-content", "-n", c.NS, "--subresource=status", "--type=merge", "-p",
		`{"status":{"readyToUse":true}}`)
	theirs := func() string {
		return c.Kubectl("get", "-n", c.NS, "-o", "yaml", "volumesnapshotcontent/theirs", "volumesnapshotclass/theirs",
			"volumesnapshot/of-claim", "volumesnapshot/of-class", "volumesnapshot/of-content")
	}
	before := theirs()
	c.AwaitWarning(c.Claim("copy", InClass("local"), FromSnapshot("of-content")), "ProvisioningFailed", "own driver")
	c.take("ours", "db")
	c.ready("ours")
	c.remove("ours")

	agent := []string{
		"run", "kubectl", "--as=system:serviceaccount:kube-system:storage-provisioner", "-n", c.NS, "delete",
	}
	for _, object := range []string{"volumesnapshotcontent/theirs", "pvc/theirs"} {
		if _, err := Cluster(append(agent, object, "--dry-run=server")...); !IsDenied(err) {
			c.Errorf("deleting %s with an agent's token: got %v", object, err)
		}
	}
	c.DeleteClaim("theirs")
	c.Kubectl("delete", "pv", "theirs")
	if after := theirs(); after != before || strings.Contains(after, "finalizers") {
		c.Fatalf("got %s, want %s", after, before)
	}
}
