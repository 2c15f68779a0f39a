//go:build linux

package store

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

func TestRestoreThatRacesThePurgeGetsAllOrNothing(t *testing.T) {
	// At each step of one, the whole of the other happens.
	for _, restoreFirst := range []bool{true, false} {
		for at, reached := 0, true; reached; at++ {
			s, root := fresh(t)
			filled(t, s, "pv", "ns/a")
			plant(t, root+"/ns/a", "data")
			must(t, s.Trash("pv", "ns/a"))
			left := *leftover(s, "pv")
			var restored error
			outer := func() { restored = s.Restore("new", claimAt("ns/a"), []string{"ns/a"}, left) }
			inner := func() {
				_ = s.Discard(left)
				must(t, s.Purge(t.Context()))
			}
			if !restoreFirst {
				outer, inner = inner, outer
			}
			steps := 0
			s.step = func() {
				if steps++; steps-1 == at {
					inner()
				}
			}
			outer()
			if s.step, reached = func() {}, steps > at; !reached {
				inner()
			}
			must(t, s.Commit("new"))
			got := census(t, s)
			if restoreFirst && (restored != nil || got != "new:data") ||
				!restoreFirst && (!errors.Is(restored, ErrGone) || got != "") {
				t.Fatalf("restore first: %v, at step %d: got %q, %v", restoreFirst, at, got, restored)
			}
		}
	}
}

func TestOnlyOneOfManyClaimsRestoresTheSameData(t *testing.T) {
	for _, trashed := range []bool{true, false} {
		s, root := fresh(t)
		filled(t, s, "pv", "ns/a")
		plant(t, root+"/ns/a", "data")
		if trashed {
			must(t, s.Trash("pv", "ns/a"))
		}
		left := *leftover(s, "pv")
		var claims sync.WaitGroup
		for i := range 8 {
			claims.Go(func() {
				volume := fmt.Sprint("new", i)
				_ = s.Restore(volume, claimAt("ns/b"), []string{"ns/" + volume}, left)
				_ = s.Commit(volume)
			})
		}
		claims.Wait()
		if got := census(t, s); !regexp.MustCompile(`^new\d:data$`).MatchString(got) {
			t.Fatalf("got %q", got)
		}
	}
}

func TestRestoreGivesNoLinkAndNothingEmpty(t *testing.T) {
	s, root := fresh(t)
	outside := t.TempDir()
	for _, volume := range []string{"link", "trashed-link", "missing"} {
		filled(t, s, volume, "ns/"+volume)
		must(t, os.RemoveAll(root+"/ns/"+volume))
		if volume != "missing" {
			must(t, os.Symlink(outside, root+"/ns/"+volume))
		}
	}
	must(t, s.Trash("trashed-link", "ns/trashed-link"))
	for _, volume := range []string{"link", "trashed-link", "missing"} {
		wantError(t, restore(t, s, "new", volume, "ns/new"), ErrUnusable)
	}
	wantError(t, reuse(s, "new", "ns/link"), ErrUnusable)
	if hasRecord(s, "new") {
		t.Fatal("a record was made")
	}
}

func TestRestoreLeavesAPathThatWasTakenMeanwhile(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	plant(t, root+"/ns/a", "data")
	must(t, s.Trash("pv", "ns/a"))
	crashAt(s, 0, func() { _ = restore(t, s, "new", "pv", "ns/a") })
	plant(t, root+"/ns/a", "stranger")
	s = reopen(t, s)
	must(t, errors.Join(restore(t, s, "new", "pv", "ns/a", "ns/a_1"), s.Commit("new")))
	if got := census(t, s); got != "new:data ns/a:stranger" {
		t.Fatalf("got %q", got)
	}
}

func TestClaimThatAsksForDataLateIsNotGivenItsEmptyVolume(t *testing.T) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	must(t, s.Trash("pv", "ns/a"))
	_, err := create(s, "new", "ns/a")
	must(t, errors.Join(err, restore(t, s, "new", "pv", "ns/a")))
	wantFile(t, root+"/ns/a/data", "pv")
}

func TestReusedMountIsNeverRemoved(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	s, root := fresh(t)
	host := t.TempDir()
	sandboxtest.Mount(t, host, root+"/ns/a", "", syscall.MS_BIND, "")
	must(t, errors.Join(reuse(s, "pv", "ns/a"), s.RollBack("pv"), restore(t, s, "new", "pv", "ns/b"), s.Commit("new")))
	wantError(t, s.Trash("new", "ns/a"), ErrNeverDelete)
	wantError(t, trashUnrecorded(s, "ns/a"), ErrOverlap)
	wantError(t, s.Discard(*leftover(s, "new")), ErrNeverDelete)
	must(t, errors.Join(syscall.Unmount(root+"/ns/a", 0), os.Remove(root+"/ns/a"), s.Discard(*leftover(s, "new"))))
	must(t, s.Purge(t.Context()))
	wantTree(t, root)
}

func TestOldVolumeWithAnyNameCanBeRestored(t *testing.T) {
	for _, name := range []string{"pvc-1", "a.json", "a.json.tmp", strings.Repeat("long", 63)} {
		s, root := fresh(t)
		plant(t, root+"/flat", "data")
		wantError(t, s.UpdateClaim(name, Claim{}), ErrNoRecord)
		must(t, s.TrashUnrecorded("flat", name, time.Now(), claimAt("ns/flat")))
		s = reopen(t, s)
		trash := s.Trashed()
		if must(t, s.Purge(t.Context())); len(trash) != 1 {
			t.Fatalf("%s: the trash has %+v", name, trash)
		}
		must(t, errors.Join(s.Restore("new", claimAt("ns/a"), []string{"ns/a"}, trash[0]), s.Commit("new")))
		if got := census(t, s); got != "new:data" {
			t.Fatalf("%s: got %q", name, got)
		}
	}
}

func TestRollBackKeepsDataThatAPodMayHaveSeen(t *testing.T) {
	for requested, want := range map[bool]string{false: "trash/copy:data trash/new:data", true: "copy:data new:data"} {
		s, root := fresh(t)
		filled(t, s, "pv", "ns/a")
		plant(t, root+"/ns/a", "data")
		must(t,
			errors.Join(clone(t.Context(), s, "copy", "pv", "ns/b"), s.Trash("pv", "ns/a"),
				restore(t, s, "new", "pv", "ns/a")))
		if requested {
			must(t, errors.Join(preparePV(s, "copy"), preparePV(s, "new")))
		}
		s = reopen(t, s)
		must(t, errors.Join(s.RollBack("copy"), s.RollBack("new")))
		if got := census(t, s); got != want {
			t.Errorf("requested: %v: got %q", requested, got)
		}
	}
}
