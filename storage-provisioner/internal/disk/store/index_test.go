//go:build linux

package store

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
)

// answer is what a store says about one name.
type answer struct {
	Phase     Phase
	Leftovers []Leftover
}

// answers returns all that the store says from memory. It checks that the lookups agree with each other.
func answers(t failer, s *Store) map[string]answer {
	t.Helper()
	all, claims := map[string]answer{}, map[[2]string][]string{}
	var trashed []Leftover
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(s.Names(), s.Uncommitted()...)))) {
		found := answer{s.Phase(name), s.Leftovers(name)}
		for i, left := range found.Leftovers {
			if left.Err != nil { // the text is compared, without the root's path
				found.Leftovers[i].Err = errors.New(strings.ReplaceAll(left.Err.Error(), s.Path, ""))
			}
			claim := [2]string{left.Claim.Namespace, left.Claim.Name}
			if claims[claim] = slices.Compact(append(claims[claim], name)); left.Item != "" {
				trashed = append(trashed, left)
			}
		}
		if found.Phase != NoRecord || len(found.Leftovers) > 0 {
			all[name] = found
		}
	}
	for claim, want := range claims {
		got := slices.Compact(slices.Sorted(slices.Values(s.NamesOfClaim(claim[0], claim[1]))))
		if !slices.Equal(got, want) {
			t.Fatalf("claim %q has the names %q, want %q", claim, got, want)
		}
	}
	slices.SortFunc(trashed, func(a, b Leftover) int { return a.Deleted.Compare(b.Deleted) })
	if got := s.Trashed(); !slices.EqualFunc(got, trashed, func(a, b Leftover) bool { return a.Item == b.Item }) {
		t.Fatalf("the trash lists %+v, want %+v", got, trashed)
	}
	return all
}

// wantIndexMatchesDisk compares the store with a new one that is opened on a copy of its root.
func wantIndexMatchesDisk(t failer, s *Store) {
	t.Helper()
	copied, err := os.MkdirTemp(filepath.Dir(s.Path), "copy")
	must(t, errors.Join(err, os.CopyFS(copied, os.DirFS(s.Path))))
	defer func() { _ = os.RemoveAll(copied) }()
	other, err := Open(copied, nil)
	must(t, err)
	defer other.Close()
	must(t, other.Rescan())
	if got, want := answers(t, s), answers(t, other); !reflect.DeepEqual(got, want) {
		t.Fatalf("memory has\n%+v\nand the disk\n%+v", got, want)
	}
	if got, want := s.incomplete, other.incomplete; !maps.Equal(got, want) {
		t.Fatalf("memory has the incomplete items %v, and the disk %v", got, want)
	}
}

// audited runs operation, and checks that it kept the index up to date and reported every change.
func audited(t failer, s *Store, operation func()) (reported map[string]bool) {
	t.Helper()
	before, reported := answers(t, s), map[string]bool{}
	s.changed = func(name string) {
		if !s.ioMu.TryLock() || !s.mu.TryLock() {
			t.Fatalf("%s is reported with a lock held", name)
		}
		s.mu.Unlock()
		s.ioMu.Unlock()
		reported[name] = true
	}
	defer func() { s.changed = nil }()
	operation()
	after := answers(t, s)
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after)) {
		if !reflect.DeepEqual(before[name], after[name]) && !reported[name] {
			t.Fatalf("%s changed from %+v to %+v, and was not reported", name, before[name], after[name])
		}
	}
	wantIndexMatchesDisk(t, s)
	return reported
}

func TestPhasesOfAClone(t *testing.T) {
	var reported []string
	s, err := Open(filepath.Join(t.TempDir(), "root"), func(name string) { reported = append(reported, name) })
	must(t, err)
	defer s.Close()
	filled(t, s, "pv", "ns/a")
	want := func(phase string, uncommitted ...string) {
		t.Helper()
		got := s.Phase("new")
		if got.String() != phase || s.PathOf("new") != "ns/b" || !slices.Equal(s.Uncommitted(), uncommitted) ||
			s.IsCloneSource("pv") != (got == Filling) || !slices.Contains(reported, "new") {
			t.Fatalf("want %s; got %v at %q, with %q uncommitted and %q reported",
				phase, got, s.PathOf("new"), s.Uncommitted(), reported)
		}
		reported = nil
	}
	must(t, s.BeginClone("new", claimAt("ns/b"), []string{"ns/b"}, "pv", image.Image{}))
	wantError(t, s.Commit("new"), ErrFilling)
	wantError(t, preparePV(s, "new"), ErrFilling)
	want("Filling", "new")
	must(t, clone(t.Context(), s, "new", "pv", "ns/b"))
	want("Pending", "new")
	prepared, err := s.PreparePV("new")
	if saved, _ := s.Record("new"); err != nil || !prepared.Origin.PVRequested || !reflect.DeepEqual(prepared, saved) {
		t.Fatalf("got %+v (%v), and the disk has %+v", prepared, err, saved)
	}
	must(t, s.Commit("new"))
	want("Committed")
}

func TestCallsThatChangeNothingReportNothing(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	write(t, root+"/ns/stray/data", "x")
	write(t, filepath.Join(root, metaFolder, trashFolder, "1_bad/data"), "x")
	write(t, filepath.Join(root, metaFolder, trashFolder, "1_bad.json"), "{")
	file := filepath.Join(root, metaFolder, volumesFolder, "pv.json")
	before, _ := os.Stat(file)
	reported := audited(t, s, func() {
		claim := claimAt("ns/a")
		claim.Labels = map[string]string{}
		must(t,
			errors.Join(s.UpdateClaim("pv", claim), preparePV(s, "pv"), s.Commit("pv"), s.Rescan(),
				s.Purge(t.Context())))
		wantError(t, s.Discard(*leftover(s, "bad")), ErrDamaged)
		wantError(t, s.UpdateClaim("none", claim), ErrNoRecord)
	})
	if after, _ := os.Stat(file); len(reported) > 0 || !os.SameFile(before, after) {
		t.Fatalf("%v was reported, or the record was rewritten", reported)
	}
}

func TestOperationsKeepUnrecordedDirectoriesUpToDate(t *testing.T) {
	s, root := fresh(t)
	for _, path := range []string{"ns/reused", "ns/restored", "ns/discarded", "flat/one", "flat/two"} {
		write(t, root+"/"+path+"/data", "x")
	}
	filled(t, s, "deep", "ns/x/y")
	write(t, root+"/ns/x/stray", "x")
	_, err := create(s, "dropped", "ns/dropped")
	must(t, err)
	for _, operation := range []func() error{
		func() error { return s.DropRecord("dropped") },
		func() error { return reuse(s, "a", "ns/reused") },
		func() error { return restore(t, s, "b", s.standInName("ns/restored"), "ns/b") },
		func() error { return s.Discard(*leftover(s, s.standInName("ns/discarded"))) },
		func() error { return trashUnrecorded(s, "flat") },
		func() error { return s.Trash("deep", "ns/x/y") },
	} {
		if reported := audited(t, s, func() { must(t, operation()) }); len(reported) == 0 {
			t.Fatal("the operation changed nothing")
		}
	}
}

func TestRescanFindsChangesMadeByHand(t *testing.T) {
	s, root := fresh(t)
	for _, volume := range []string{"renamed", "removed", "unrecorded", "live"} {
		if filled(t, s, volume, "ns/"+volume); volume != "live" {
			must(t, s.Trash(volume, "ns/"+volume))
		}
	}
	trash, volumes := filepath.Join(root, metaFolder, trashFolder)+"/", filepath.Join(root, metaFolder, volumesFolder)+
		"/"
	pending := filepath.Join(root, metaFolder, pendingFolder, "pvc-2.json")
	write(t, pending, "")
	s = reopen(t, s)
	item := func(volume string) string { return trash + leftover(s, volume).Item }
	for _, change := range []func(){
		func() {
			must(t,
				errors.Join(os.Rename(item("renamed"), trash+"1_renamed"),
					os.Rename(item("renamed")+".json", trash+"1_renamed.json")))
		},
		func() { must(t, errors.Join(os.RemoveAll(item("removed")), os.Remove(item("removed")+".json"))) },
		func() { must(t, os.Remove(item("unrecorded")+".json")) },
		func() { write(t, root+"/other/made/data", "x") },
		func() { must(t, os.RemoveAll(root+"/other")) },
		func() { must(t, os.Remove(volumes+"live.json")) },
		func() {
			write(t, trash+"2_pvc-1/data", "x")
			write(t, trash+"2_pvc-1.json", `{"version":2,"path":"shop/db_1"}`)
			if must(t, s.Rescan()); !slices.Equal(s.NamesOfClaim("shop", "db"), []string{"pvc-1"}) {
				t.Fatal("an unreadable record is not found by the claim in its path")
			}
		},
		func() { write(t, trash+"2_pvc-1.json", version1Record) },
		func() { write(t, volumes+"pvc-1.json", "") },
		func() { write(t, volumes+"pvc-1.json", version1Record) },
		func() {
			write(t, pending, strings.NewReplacer("pvc-1", "pvc-2", "shop/db", "shop/two").Replace(version1Record))
		},
	} {
		if reported := audited(t, s, func() { change(); must(t, s.Rescan()) }); len(reported) == 0 {
			t.Fatal("the change was not noticed")
		}
	}
	if found := s.Leftovers("pvc-1"); len(found) != 2 || found[0].Item == "" || found[1].Item != "" ||
		found[0].Claim.Labels != nil {
		t.Fatalf("got %+v", found)
	}
}

func TestPurgeChecksAnItemAgainOnTheDisk(t *testing.T) {
	s, root := fresh(t)
	item := filepath.Join(root, metaFolder, trashFolder, "1_pvc-1")
	write(t, item+"/data", "x")
	must(t, s.Rescan())
	write(t, item+recordSuffix, version1Record)
	audited(t, s, func() { must(t, s.Purge(t.Context())) })
	wantFile(t, item+"/data", "x")
}

func TestTrashThatFailedHalfWayIsFinishedByARetry(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	plant(t, root+"/ns/a", "data")
	crashAt(s, 0, func() { _ = s.Trash("pv", "ns/a") })
	must(t, errors.Join(s.Purge(t.Context()), s.Trash("pv", "ns/a")))
	if got := census(t, s); got != "trash/pv:data" {
		t.Fatalf("got %q", got)
	}
}

// watchReads returns a function that tells which files of a folder were read since its last call.
// The name "" stands for a listing of the folder itself.
func watchReads(t *testing.T, folder string) func() map[string]bool {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	_, err = unix.InotifyAddWatch(fd, folder, unix.IN_ACCESS)
	must(t, err)
	return func() map[string]bool {
		read, events := map[string]bool{}, make([]byte, 1<<20)
		n, _ := unix.Read(fd, events)
		for events = events[:max(n, 0)]; len(events) > 0; {
			end := unix.SizeofInotifyEvent + int(events[12]) // the length of a short name, little-endian
			read[strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")], events = true, events[end:]
		}
		return read
	}
}

func TestOnlyRescanListsTheTrashAndItReadsEachRecordOnce(t *testing.T) {
	s, root := fresh(t)
	trash := filepath.Join(root, metaFolder, trashFolder)
	for i := range 10 {
		write(t, fmt.Sprint(trash, "/1", i, "_pvc-1/data"), "x")
		write(t, fmt.Sprint(trash, "/1", i, "_pvc-1.json"), version1Record)
	}
	reads := watchReads(t, trash)
	if s = reopen(t, s); len(reads()) > 2 {
		t.Fatal("Open read more than the listing and the newest record")
	}
	if len(s.Trashed()) != 10 || len(reads()) != 1+2*10 { // the listing, and each item's record and first entry
		t.Fatal("the first lookup did not read the trash")
	}
	if must(t, s.Rescan()); !maps.Equal(reads(), map[string]bool{"": true}) {
		t.Fatal("the second Rescan read a record again")
	}
	filled(t, s, "pv", "ns/a")
	filled(t, s, "missing", "ns/m")
	must(t,
		errors.Join(os.RemoveAll(root+"/ns/m"), s.Trash("missing", "ns/m"), clone(t.Context(), s, "copy", "pv", "ns/b"),
			s.RollBack("copy")))
	must(t,
		errors.Join(s.Trash("pv", "ns/a"), restore(t, s, "new", "pv", "ns/a"), s.Discard(*leftover(s, "copy")),
			s.Purge(t.Context())))
	for name := range reads() {
		if name == "" || strings.Contains(name, "pvc-1") {
			t.Errorf("an operation read %q in the trash", name)
		}
	}
}

func TestRescanBesideOtherOperationsLosesAndRevivesNothing(t *testing.T) {
	s, _ := fresh(t)
	var done atomic.Bool
	var background, workers sync.WaitGroup
	s.changed = func(name string) { s.Leftovers(name) }
	for _, repeated := range []func() error{s.Rescan, s.Rescan, func() error {
		s.Trashed()
		return s.Purge(t.Context())
	}} {
		background.Go(func() {
			for ; !done.Load(); time.Sleep(time.Millisecond) {
				if err := repeated(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for worker := range 4 {
		workers.Go(func() {
			for round := range 10 {
				a, b, c := fmt.Sprint("a", worker, round), fmt.Sprint("b", worker, round),
					fmt.Sprint("c", worker, round)
				want := func(err error, volume string, phase Phase, leftovers int) {
					if found := s.Leftovers(volume); err != nil || s.Phase(volume) != phase || len(found) != leftovers {
						t.Errorf("%s is %v with %+v (%v), want %v with %d",
							volume, s.Phase(volume), found, err, phase, leftovers)
					}
				}
				path := func(volume string) string { return "ns/" + volume }
				_, err := create(s, a, path(a))
				want(err, a, Pending, 0)
				want(s.Commit(a), a, Committed, 1)
				want(clone(t.Context(), s, b, a, path(b)), b, Pending, 0)
				want(s.RollBack(b), b, NoRecord, 1)
				want(s.Trash(a, path(a)), a, NoRecord, 1)
				want(restore(t, s, c, a, path(c)), a, NoRecord, 0)
				want(s.Commit(c), c, Committed, 1)
				if left := leftover(s, []string{b, c}[round%2]); left != nil {
					want(s.Discard(*left), left.Volume, NoRecord, 0)
				}
			}
		})
	}
	workers.Wait()
	done.Store(true)
	background.Wait()
	wantIndexMatchesDisk(t, s)
}

func (p Phase) String() string { return [...]string{"NoRecord", "Filling", "Pending", "Committed"}[p] }
