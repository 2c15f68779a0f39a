//go:build linux

package trash

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestDamagedRecordIsReportedAndItsDataKept(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	claim := f.Claim("live")
	live, trashed := f.Bound(claim), f.Deleted(f.Filled("trashed"))
	f.Write(DirOf(live), "live")
	records := []string{f.Committed(live), f.TrashOf(f.Root, trashed)[1]}
	f.Agent.Stop()
	original, err := os.ReadFile(records[0])
	f.Must(errors.Join(err, os.Truncate(records[0], 40), os.Truncate(records[1], 0)))

	f.Start(Launch{Args: []string{"--trash-retention", "0"}})
	f.AwaitWarning(claim, "RecordUnreadable", records[0], "is damaged")
	f.WantDoctorToReport("RecordUnreadable", claim)
	f.Agent.AwaitLog(records[1])
	f.AwaitPurged(f.Deleted(f.Filled("other")))
	f.Await("volumes tells of it", func() bool { return strings.Contains(f.CLI("volumes", "-A"), records[1]) })
	f.Refused([]string{"discard", trashed.Name, "--yes"}, "is damaged")
	f.Plant(f.Path("nameless"), "might be the damaged record's")
	f.Refused([]string{"discard", f.AwaitListed("nameless", "Orphaned").Volume, "--yes"},
		"whose metadata file is damaged")
	f.Keep(f.Path("nameless"))
	f.WantData(f.TrashOf(f.Root, trashed)[0], "trashed")
	f.WantData(DirOf(live), "live")
	f.Must(os.WriteFile(records[0], original, 0o600))
}

// age makes a volume seem to have been deleted earlier. At no moment is its data without a record.
func age(f *Fixture, volume *PV, by time.Duration) {
	item := f.TrashOf(f.Mounted+f.Root, volume)[0]
	aged := filepath.Join(filepath.Dir(item), fmt.Sprint(time.Now().Add(-by).UnixNano(), "_", volume.Name))
	f.Must(errors.Join(os.Link(item+".json", aged+".json"), os.Rename(item, aged), os.Remove(item+".json")))
}

func awaitEarlyPurge(f *Fixture, volume *PV, why string) {
	f.Helper()
	f.AwaitPurged(volume)
	f.Await("the purge is told of", func() bool {
		events, err := Admin.CoreV1().Events("").List(Ctx,
			metav1.ListOptions{FieldSelector: "reason=TrashPurgedEarly,involvedObject.name=" + volume.Name})
		return err == nil && len(events.Items) == 1 && strings.Contains(events.Items[0].Message, why)
	})
}

func TestTrashGoesOnTimeOrWhenTheDiskNeedsIt(t *testing.T) {
	f := NewFixture(t)
	f.Class("brief", WithParameters(map[string]string{"trashRetention": "1s"}))
	f.Class("long", WithParameters(map[string]string{"trashRetention": "2h"}))
	f.Must(os.Mkdir(f.Root, 0o755))
	f.Start(Launch{Sandbox: []string{"--size", "33554432", "--tmpfs", f.Root}})
	trash := func(name string, size int, changes ...func(*PVC)) *PV {
		volume := f.Filled(name, changes...)
		f.Fill(f.Mounted+DirOf(volume)+"/big", size)
		return f.Deleted(volume)
	}
	const mi = 1 << 20
	expired, promised, old := trash("expired", 0), trash("promised", 4*mi, InClass("long")), trash("old", 5*mi)
	small, young := trash("small", mi/4), trash("young", 2*mi)
	age(f, expired, 61*time.Minute)
	age(f, promised, 90*time.Minute)
	age(f, old, 11*time.Minute)
	age(f, small, 11*time.Minute)
	f.AwaitPurged(expired, trash("brief", 0, InClass("brief")))
	f.WantTrashed(promised, old, small, young)

	// Purging brings the disk back under 80%.
	hog := f.Mounted + DirOf(f.Filled("hog"))
	f.Fill(hog+"/a", 10*mi)
	f.Await("the hog is measured", func() bool { return *f.AwaitListed("hog", "Bound").UsedBytes > 9*mi })
	f.Fill(hog+"/b", 6*mi)
	awaitEarlyPurge(f, old, `the largest is "`+f.NS+`/hog_`)
	f.WantDoctorToReport("TrashPurgedEarly", old)
	// It will do so again once the new volume has been in the trash for ten minutes.
	f.Fill(hog+"/c", 4*mi)
	f.Await("volumes warns of the next purge", func() bool {
		return strings.Contains(f.CLI("volumes", "-n", f.NS), "(likely sooner)\t"+young.Name)
	})
	// It would not, and a claim that does not fit gets none of the trash.
	f.Fill(hog+"/d", 4*mi+3*mi/4)
	f.AwaitAnyWarning(f.Claim("does-not-fit"), "ProvisioningFailed", "The trash on that disk holds 6.3Mi",
		"is full", "discard")
	f.Await("volumes warns of no purge", func() bool {
		return !strings.Contains(f.CLI("volumes", "-n", f.NS), "likely sooner")
	})
	f.WantTrashed(promised, small, young)

	// Less than 2% is free.
	f.Fill(hog+"/e", mi/2)
	awaitEarlyPurge(f, young, "is free")
	f.Bound(NewClaim("does-not-fit"))
	f.Await("the disk is full, and the rest of the default trash is gone", func() bool {
		return os.WriteFile(hog+"/f", make([]byte, 8*mi), 0o644) != nil && len(f.TrashOf(f.Mounted+f.Root, small)) == 0
	})
	f.WantTrashed(promised)
}

func TestAnImportThatDoesNotFitLeavesTheTrash(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Boot("n1", WithDisk("128Mi"))
	c.Install()
	c.StartAgent("n1")
	c.AwaitDisks(1)
	deleted := c.Bound(c.Claim("deleted", InClass("standard")))
	c.Sh("head -c 48M /dev/urandom >" + c.Dir(deleted) + "/large")
	c.Deleted(deleted)
	c.AwaitListed("deleted", "Trashed")
	c.Mounted, c.Root = c.Hosts["n1"], AddonRoot
	age(c.Fixture, deleted, 30*time.Minute)
	c.Mounted = ""
	c.Await("the agent has seen the new age", func() bool {
		return time.Since(c.AwaitListed("deleted", "Trashed").Deleted) > 20*time.Minute
	})

	// The archive does not give its size. It takes the disk beyond 80%, stays there for some sweeps, and then fills it.
	said := c.Sh(`mkdir tree && head -c 100M /dev/urandom >tree/large && tar -C tree -cf large.tar large
		{ head -c 52M large.tar; sleep 5; tail -c +54525953 large.tar; } |
			{ ! sp import big --class standard -f - 2>&1; } || true`)
	c.WantText(said, "does not fit", "The trash on that disk holds 48", "discard")
	c.Await("the import is purged", func() bool {
		return len(strings.Fields(c.Nodes["n1"].Sh("ls "+AddonRoot+"/"+MetaDir+"/trash"))) <= 2
	})
	c.Verb("restore", "deleted")
}
