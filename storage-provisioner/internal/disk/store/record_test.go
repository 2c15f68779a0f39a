//go:build linux

package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

const version1Record = `{"version":1,"kind":"directory","volume":"pvc-1","path":"shop/db","created":"2026-12-25T09:00:00Z",` +
	`"claim":{"namespace":"shop","name":"db","uid":"1","class":"standard","size":"1Gi","accessModes":["ReadWriteOnce"],` +
	`"labels":{"app":"db"},"annotations":{"note":"x"}}}`

func TestVersion1RecordReadsWhole(t *testing.T) {
	got, err := parseRecord([]byte(version1Record), "pvc-1")
	must(t, err)
	want := Record{Version: 1, Kind: "directory", Volume: "pvc-1", Path: "shop/db",
		Created: time.Date(2026, 12, 25, 9, 0, 0, 0, time.UTC), Claim: Claim{
			Namespace: "shop", Name: "db", UID: "1", Class: "standard", Size: "1Gi",
			AccessModes: []string{"ReadWriteOnce"},
			Labels:      map[string]string{"app": "db"}, Annotations: map[string]string{"note": "x"},
		}}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestUnreadableRecordKeepsItsDataAndStopsNothingElse(t *testing.T) {
	for text, want := range map[string]error{
		`{"version":2,"path":"shop/db","claim":7}`: ErrNewerFormat,

		`{"version":1,"kind":"image","volume":"pvc-1","path":"shop/db",
			"claim":{"namespace":"shop"}}`: ErrNewerFormat,
		`{"version":1,"kind":"directory","volume":"pvc-2","path":"shop/db","claim":{"namespace":"shop"}}`: ErrDamaged,
		`{"version":1,"kind":"directory","volume":"pvc-1","path":"../db","claim":{"namespace":".."}}`:     ErrDamaged,
		version1Record[:60]: ErrDamaged,
		"":                  ErrDamaged,
	} {
		for _, folder := range []string{pendingFolder, volumesFolder} {
			s, root := fresh(t)
			file := filepath.Join(root, metaFolder, folder, "pvc-1.json")
			write(t, file, text)
			write(t, filepath.Join(root, "shop/db/data"), "x")
			s = reopen(t, s)
			if len(s.Problems) != 1 {
				t.Fatalf("%q: problems: %v", text, s.Problems)
			}
			wantError(t, s.Problems[0], want)
			wantError(t, s.Trash("pvc-1", "shop/db"), want)
			_, err := create(s, "pvc-1", "shop/db")
			wantError(t, err, want)
			if folder == pendingFolder {
				wantError(t, s.RollBack("pvc-1"), want)
				wantError(t, s.Commit("pvc-1"), want)
			}
			filled(t, s, "pvc-3", "shop/other")
			wantFile(t, file, text)
			wantFile(t, filepath.Join(root, "shop/db/data"), "x")
		}
	}
}

func TestNewerRecordProtectsItsPathFromOtherPVs(t *testing.T) {
	s, root := fresh(t)
	write(t, filepath.Join(root, metaFolder, volumesFolder, "pv.json"), `{"version":2,"path":"ns/a"}`)
	wantError(t, trashUnrecorded(reopen(t, s), "ns/a"), ErrOverlap)
}

func TestRepairedRecordWorksWithoutARestart(t *testing.T) {
	s, root := fresh(t)
	file := filepath.Join(root, metaFolder, volumesFolder, "pvc-1.json")
	write(t, file, "")
	must(t, os.MkdirAll(filepath.Join(root, "shop/db"), 0o755))
	s = reopen(t, s)
	write(t, file, version1Record)
	must(t, s.Trash("pvc-1", "shop/db"))
	must(t, emptyTrash(t.Context(), s))
	wantTree(t, root)
}

func TestRecordRemovedByHandFreesItsPath(t *testing.T) {
	for name, notice := range map[string]func(*Store){
		"trash":  func(s *Store) { wantError(t, s.Trash("pv", "ns/a"), ErrNoRecord) },
		"undo":   func(s *Store) { must(t, s.RollBack("pv")) },
		"commit": func(s *Store) { must(t, s.Commit("pv")) },
		"create": func(*Store) {},
	} {
		s, root := fresh(t)
		_, err := create(s, "pv", "ns/a")
		must(t, err)
		must(t, os.Remove(filepath.Join(root, metaFolder, pendingFolder, "pv.json")))
		must(t, os.Remove(filepath.Join(root, "ns/a")))
		if notice(s); hasRecord(s, "pv") != (name == "create") {
			t.Errorf("%s: the record is still indexed", name)
		}
		filled(t, s, "pv", "ns/a")
	}
}

func FuzzRecord(f *testing.F) {
	for _, seed := range []string{
		version1Record, version1Record[:60], "", "null", `{"version":2,"path":"shop/db"}`,
		strings.Replace(version1Record, `"path":"shop/db"`, `"path":"bank/db"`, 1),
		strings.Replace(version1Record, `"path":"shop/db"`, `"path":"../db","displaced":true`, 1),
		strings.Replace(version1Record, `"kind"`, `"origin":{"kind":"restore","item":"1_a/../../x"},"kind"`, 1),
		strings.Replace(version1Record, `"kind"`,
			`"origin":{"kind":"clone","volume":"pvc-0","item":"1_"},"adopted":true,"kind"`, 1),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := parseRecord(data, "pvc-1")
		if record.Path != "" &&
			(!filepath.IsLocal(record.Path) || filepath.Clean(record.Path) != record.Path || record.Path[0] == '.') {
			t.Fatalf("the path %q is taken for a volume's", record.Path)
		}
		if err != nil {
			if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
				t.Fatal(err)
			}
			return
		}
		if record.Version != 1 || record.Volume != "pvc-1" || strings.Contains(record.Origin.Item, "/") ||
			!record.Displaced && !strings.HasPrefix(record.Path, record.Claim.Namespace+"/") {
			t.Fatalf("accepted %+v", record)
		}
	})
}

func TestRecordFollowsItsClaimEvenToAnotherNamespace(t *testing.T) {
	s, _ := fresh(t)
	filled(t, s, "pv", "shop/db")
	before := leftover(s, "pv")
	must(t, s.UpdateClaim("pv", Claim{Namespace: "bank", Name: "db", UID: "2", Size: "2Gi"}))
	if after := leftover(s, "pv"); after.Claim.Size != "2Gi" || !after.Created.After(before.Created) {
		t.Fatalf("got %+v", after)
	}
	wantError(t, s.Restore("new", claimAt("shop/db"), nil, *before), ErrOtherNamespace)
	wantError(t, reuse(s, "new", "shop/db"), ErrOtherNamespace)
	s = reopen(t, s)
	must(t, s.Trash("pv", "shop/db"))
	wantError(t, restore(t, s, "new", "pv", "shop/db"), ErrOtherNamespace)
	must(t, restore(t, s, "new", "pv", "bank/db"))
	wantFile(t, s.Path+"/bank/db/data", "pv")
}

// The fixture is what a release wrote. It is never to be changed: add another for a later format.
func TestRootOfVersion1OpensWhole(t *testing.T) {
	root := filepath.Join(t.TempDir(), "root")
	must(t, os.CopyFS(root, os.DirFS("testdata/root-v1")))
	s := open(t, root)
	if pending := s.Uncommitted(); len(pending) != 1 || !s.IsCloneSource("pvc-bound") ||
		s.ID != "5sh7xbngpzvuutrcee4byccvvx" {
		t.Fatalf("root %s has %q pending", s.ID, pending)
	}
	must(t,
		errors.Join(clone(t.Context(), s, "pvc-half-cloned", "pvc-bound", "shop/half"), s.Commit("pvc-half-cloned")))
	const want = "pvc-adopted:adopted pvc-bound:bound pvc-clone:bound pvc-half-cloned:bound pvc-restored:restored trash/pvc-deleted:deleted trash/pvc-old:old"
	if got := census(t, s); got != want {
		t.Fatalf("got %q", got)
	}
	deleted := leftover(s, "pvc-deleted")
	claim, err := s.ClaimOf(*deleted)
	if must(t, err); deleted.Deleted.Year() != 2026 || !reflect.DeepEqual(claim, Claim{
		Namespace: "shop", Name: "deleted", UID: "deleted", Class: "standard", Size: "1Gi",
		AccessModes: []string{"ReadWriteOnce"},
		Labels:      map[string]string{"app": "db"}, Annotations: map[string]string{"note": "x"}, CloneOf: "bound",
		ClassInAnnotation: true, TrashRetention: "2h0m0s",
	}) {
		t.Fatalf("got %+v, deleted %v", claim, deleted.Deleted)
	}
	wantError(t, s.Trash("pvc-adopted", "shop/adopted"), ErrNeverDelete)
	must(t, errors.Join(restore(t, s, "new", "pvc-old", "shop/old"), s.Trash("pvc-bound", "shop/bound")))
	wantFile(t, root+"/shop/old/data", "old")
}

func TestReadingARecordWhileItIsCommittedLosesNothing(t *testing.T) {
	s, _ := fresh(t)
	for i := range 50 {
		volume := fmt.Sprint("pv", i)
		_, err := create(s, volume, "ns/"+volume)
		must(t, err)
		var committing sync.WaitGroup
		committing.Go(func() { _ = s.Commit(volume) })
		for pending := true; pending && err == nil; pending = s.Phase(volume) == Pending {
			_, err = s.Record(volume)
		}
		if committing.Wait(); err != nil || !hasRecord(s, volume) {
			t.Fatalf("%s: %v", volume, err)
		}
	}
}
