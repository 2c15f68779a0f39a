//go:build linux

package store

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
)

const localPathPV = "pvc-0a1b2c3d-1111-2222-3333-444455556666"

func TestDirectoriesOfLocalPathAreLeftoversOfTheClaimInTheirName(t *testing.T) {
	s, root := fresh(t)
	named := localPathPV + "_shop_db.data-0"
	for _, path := range []string{named + "/inner/data", localPathPV + "/inner/data", "pvc-notes/inner/data"} {
		write(t, root+"/"+path, "old")
	}
	listed := func() (all []string) {
		must(t, s.Rescan())
		for _, name := range s.Names() {
			left := leftover(s, name)
			all = append(all,
				fmt.Sprint(left.Path, " ", left.Claim.Namespace, "/", left.Claim.Name, " ", left.Unrecorded))
		}
		slices.Sort(all)
		return all
	}
	if want := []string{
		localPathPV + " / true", named + " shop/db.data-0 true", "pvc-notes/inner pvc-notes/inner true",
	}; !slices.Equal(listed(), want) {
		t.Fatalf("got %q, want %q", listed(), want)
	}
	source := s.NamesOfClaim("shop", "db.data-0")[0]
	wantError(t, restore(t, s, "stolen", source, "other/db"), ErrOtherNamespace)
	if _, err := s.LeftoverAt(localPathPV+"/inner", localPathPV); err == nil {
		t.Fatal("a namespace that is named for a PV may reuse a part of that PV's data")
	}
	must(t, errors.Join(restore(t, s, "restored", source, "shop/db"), s.Commit("restored")))
	s = reopen(t, s)
	if got := listed(); len(got) != 3 || got[1] != named+" shop/db false" {
		t.Fatalf("got %q", got)
	}
	must(t, s.Trash("restored", named))
	must(t, restore(t, s, "again", "restored", "shop/db"))
	wantFile(t, root+"/shop/db/inner/data", "old")
}

func TestPathThatTheKubeletWouldCreateStaysTakenAfterAMove(t *testing.T) {
	for _, createsPath := range []bool{false, true} {
		s, root := fresh(t)
		write(t, root+"/"+localPathPV+"/data", "old")
		must(t,
			s.Adopt(Record{Volume: "pv", Path: localPathPV, Claim: claimAt("shop/db"), CreatesPath: createsPath}, ""))
		wantError(t, s.Adopt(Record{Volume: "second", Path: localPathPV + "/inner", Claim: claimAt("shop/db")}, ""),
			ErrUnusable)
		must(t, errors.Join(s.Fence("pv"), s.Supersede("pv", "move"), s.Rescan()))
		if len(s.Names()) != 1 {
			t.Fatalf("more than the superseded contents are listed: %q", s.Names())
		}
		if err := os.MkdirAll(root+"/"+localPathPV, 0o755); (err != nil) != createsPath {
			t.Errorf("with CreatesPath %v, creating the directory gave %v", createsPath, err)
		}
	}
}
