//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// trashOf lists a PV's directory and record in a root's trash.
func (f *fixture) trashOf(root string, volume *pv) []string {
	found, err := filepath.Glob(filepath.Join(root, meta, "trash", "*_"+volume.Name+"*"))
	f.must(err)
	return found
}

// deleted deletes a volume's claim, and waits until its PV is gone.
func (f *fixture) deleted(volume *pv) *pv {
	f.Helper()
	f.deleteClaim(volume.Spec.ClaimRef.Name)
	f.awaitGone(volume)
	return volume
}

func (f *fixture) awaitPurged(volumes ...*pv) {
	f.Helper()
	for _, volume := range volumes {
		f.await(volume.Name+" is purged", func() bool { return len(f.trashOf(f.mounted+f.root, volume)) == 0 })
	}
}

func (f *fixture) wantTrashed(volumes ...*pv) {
	f.Helper()
	for _, volume := range volumes {
		if found := f.trashOf(f.mounted+f.root, volume); len(found) != 2 {
			f.Fatalf("the trash has %q of %s", found, volume.Spec.ClaimRef.Name)
		}
	}
}

// awaitListed waits until the verb volumes has a claim in a status, with its size.
func (f *fixture) awaitListed(claim, status string) (found listedVolume) {
	f.Helper()
	f.await(claim+" is listed as "+status, func() bool {
		time.Sleep(200 * time.Millisecond)
		return slices.ContainsFunc(f.volumes().Volumes, func(v listedVolume) bool {
			found = v
			return v.Claim == claim && v.Status == status && v.UsedBytes != nil
		})
	})
	return found
}

// refused wants exit code 1 and an error with each of parts.
func (f *fixture) refused(args []string, parts ...string) {
	f.Helper()
	code, stdout, stderr := f.run(args...)
	if code != 1 {
		f.Fatalf("%q: exit %d: %s%s", args, code, stdout, stderr)
	}
	f.wantText(stdout+stderr, parts...)
}

func (f *fixture) pvOf(claim string) *pv {
	f.Helper()
	return f.pv(f.latest(newClaim(claim)).Spec.VolumeName)
}

func TestDiscard(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start()
	first, second, live := f.deleted(f.filled("db")), f.deleted(f.filled("db")), f.filled("live")
	orphan := f.filled("orphan", inClass("keep"))
	f.deleteClaim("orphan")
	f.deletePV(orphan)
	f.awaitGone(orphan)
	// A request for a volume in use is dropped, and does not wait until that is deleted.
	f.kubectl("annotate", "-n", "kube-system", "endpoints", lockName, `request.storage-provisioner/by-hand={"discard":{"volume":"`+live.Name+`"}}`)
	f.refused([]string{"discard", "db", "-n", f.ns, "--yes"}, "name the volume to discard", first.Name, second.Name)
	f.agent.awaitLog("not in the trash and is not an orphan")
	f.deleted(live)

	f.refused([]string{"discard", first.Name}, "for good? [y/N]", "nothing was discarded")
	f.wantTrashed(first)
	answered := command("discard", first.Name)
	answered.Stdin = strings.NewReader("Y\n")
	f.must(answered.Run())
	f.cli("discard", orphan.Name, "--yes")
	f.awaitPurged(first, orphan)
	f.wantTrashed(second, live)
	f.wantCleanRoot()
}

func TestDamagedRecordIsReportedAndItsDataKept(t *testing.T) {
	f := newFixture(t)
	f.start()
	claim := f.claim("live")
	live, trashed := f.bound(claim), f.deleted(f.filled("trashed"))
	f.write(dirOf(live), "live")
	records := []string{f.committed(live), f.trashOf(f.root, trashed)[1]}
	f.agent.stop()
	original, err := os.ReadFile(records[0])
	f.must(errors.Join(err, os.Truncate(records[0], 40), os.Truncate(records[1], 0)))

	f.start(launch{args: []string{"--trash-retention", "0"}})
	f.awaitWarning(claim, "RecordUnreadable", records[0], "is damaged")
	f.agent.awaitLog(records[1])
	f.awaitPurged(f.deleted(f.filled("other")))
	f.await("volumes tells of it", func() bool { return strings.Contains(f.cli("volumes", "-A"), records[1]) })
	f.refused([]string{"discard", trashed.Name, "--yes"}, "is damaged")
	f.plant(f.path("nameless"), "might be the damaged record's")
	f.refused([]string{"discard", f.awaitListed("nameless", "Orphaned").Volume, "--yes"}, "whose metadata file is damaged")
	f.keep(f.path("nameless"))
	f.wantData(f.trashOf(f.root, trashed)[0], "trashed")
	f.wantData(dirOf(live), "live")
	f.must(os.WriteFile(records[0], original, 0o600))
}

// age makes a volume seem to have been deleted earlier. At no moment is its data without a record.
func (f *fixture) age(volume *pv, by time.Duration) {
	item := f.trashOf(f.mounted+f.root, volume)[0]
	aged := filepath.Join(filepath.Dir(item), fmt.Sprint(time.Now().Add(-by).UnixNano(), "_", volume.Name))
	f.must(errors.Join(os.Link(item+".json", aged+".json"), os.Rename(item, aged), os.Remove(item+".json")))
}

func (f *fixture) awaitEarlyPurge(volume *pv, why string) {
	f.Helper()
	f.awaitPurged(volume)
	f.await("the purge is told of", func() bool {
		events, err := admin.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=TrashPurgedEarly,involvedObject.name=" + volume.Name})
		told := err == nil && len(events.Items) == 1 && strings.Contains(events.Items[0].Message, why)
		if told {
			f.wantDoctorToReport(events.Items[0])
		}
		return told
	})
}

func TestTrashGoesOnTimeOrWhenTheDiskNeedsIt(t *testing.T) {
	f := newFixture(t)
	f.class("brief", withParameters(map[string]string{"trashRetention": "1s"}))
	f.class("long", withParameters(map[string]string{"trashRetention": "2h"}))
	f.must(os.Mkdir(f.root, 0o755))
	f.start(launch{sandbox: []string{"--size", "33554432", "--tmpfs", f.root}})
	trash := func(name string, size int, changes ...func(*pvc)) *pv {
		volume := f.filled(name, changes...)
		f.fill(f.mounted+dirOf(volume)+"/big", size)
		return f.deleted(volume)
	}
	const mi = 1 << 20
	expired, promised, old := trash("expired", 0), trash("promised", 4*mi, inClass("long")), trash("old", 5*mi)
	small, young := trash("small", mi/4), trash("young", 2*mi)
	f.age(expired, 61*time.Minute)
	f.age(promised, 90*time.Minute)
	f.age(old, 11*time.Minute)
	f.age(small, 11*time.Minute)
	f.awaitPurged(expired, trash("brief", 0, inClass("brief")))
	f.wantTrashed(promised, old, small, young)

	// Purging brings the disk back under 80%.
	hog := f.mounted + dirOf(f.filled("hog"))
	f.fill(hog+"/a", 10*mi)
	f.await("the hog is measured", func() bool { return *f.awaitListed("hog", "Bound").UsedBytes > 9*mi })
	f.fill(hog+"/b", 6*mi)
	f.awaitEarlyPurge(old, `the largest is "`+f.ns+`/hog_`)
	// It will do so again once the new volume has been in the trash for ten minutes.
	f.fill(hog+"/c", 4*mi)
	f.await("volumes warns of the next purge", func() bool { return strings.Contains(f.cli("volumes", "-n", f.ns), "(likely sooner)\t"+young.Name) })
	// It would not, and a claim that does not fit gets none of the trash.
	f.fill(hog+"/d", 4*mi+3*mi/4)
	f.awaitAnyWarning(f.claim("does-not-fit"), "ProvisioningFailed", "The trash on that disk holds 6.3Mi", "is full", "discard")
	f.await("volumes warns of no purge", func() bool { return !strings.Contains(f.cli("volumes", "-n", f.ns), "likely sooner") })
	f.wantTrashed(promised, small, young)

	// Less than 2% is free.
	f.fill(hog+"/e", mi/2)
	f.awaitEarlyPurge(young, "is free")
	f.bound(newClaim("does-not-fit"))
	f.await("the disk is full, and the rest of the default trash is gone", func() bool {
		return os.WriteFile(hog+"/f", make([]byte, 8*mi), 0o644) != nil && len(f.trashOf(f.mounted+f.root, small)) == 0
	})
	f.wantTrashed(promised)
}

func TestAnImportThatDoesNotFitLeavesTheTrash(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.boot("n1", withDisk("128Mi")).serveExec()
	c.install()
	c.startAgent("n1")
	c.awaitDisks(1)
	deleted := c.bound(c.claim("deleted", inClass("standard")))
	c.sh("head -c 48M /dev/urandom >" + c.dir(deleted) + "/large")
	c.deleted(deleted)
	c.awaitListed("deleted", "Trashed")
	c.mounted, c.root = c.hosts["n1"], addonRoot
	c.age(deleted, 30*time.Minute)
	c.mounted = ""

	// The archive does not give its size. It takes the disk beyond 80%, stays there for some sweeps, and then fills it.
	said := c.sh(`mkdir tree && head -c 100M /dev/urandom >tree/large && tar -C tree -cf large.tar large
		{ head -c 52M large.tar; sleep 5; tail -c +54525953 large.tar; } | { ! sp import big --class standard -f - 2>&1; } || true`)
	c.wantText(said, "does not fit", "The trash on that disk holds 48", "discard")
	c.await("the import is purged", func() bool { return len(strings.Fields(c.nodes["n1"].sh("ls "+addonRoot+"/"+meta+"/trash"))) <= 2 })
	c.verb("restore", "deleted")
}
