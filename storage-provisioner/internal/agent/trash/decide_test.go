//go:build linux

package trash

import "testing"

func TestDecide(t *testing.T) {
	for facts, want := range map[Facts]Verdict{
		{}:                               KeepUntilExpiry,
		{Expired: true}:                  ReadPV,
		{Expired: true, Confirmed: true}: Purge,
		{Expired: true, Confirmed: true, HasPV: true}:                              KeepForPV,
		{Expired: true, Confirmed: true, Wanted: true}:                             KeepWanted,
		{Expired: true, Confirmed: true, RecordIsBehind: true}:                     UpdateRecord,
		{Occasion: OnFullDisk}:                                                     KeepUntilExpiry,
		{Occasion: OnFullDisk, DefaultRetention: true}:                             Purge,
		{Occasion: OnFullDisk, DefaultRetention: true, Wanted: true}:               KeepWanted,
		{Occasion: OnRequest}:                                                      ReadPV,
		{Occasion: OnRequest, Confirmed: true, Wanted: true, RecordIsBehind: true}: Purge,
		{Occasion: OnRequest, Confirmed: true, HasPV: true}:                        KeepForPV,
		{Occasion: OnRequest, Confirmed: true, MayBeNew: true}:                     KeepNew,
	} {
		if got := Decide(facts); got != want {
			t.Errorf("%+v: got %s, want %s", facts, got, want)
		}
	}
}

func TestNoFactsPurgeDataThatSomethingNeeds(t *testing.T) {
	var f Facts
	flags := []*bool{
		&f.Unrestorable, &f.Referenced, &f.RecordIsBehind, &f.Wanted, &f.Expired, &f.DefaultRetention,
		&f.Overlapped, &f.BeingCopied, &f.MayHaveRecord, &f.Reused, &f.MayBeNew, &f.Confirmed, &f.HasPV,
	}
	for f.Occasion = range OnRequest + 1 {
		for bits := range 1 << len(flags) {
			for i, flag := range flags {
				*flag = bits>>i&1 == 1
			}
			isNeeded := f.Unrestorable || f.Referenced || f.Overlapped || f.BeingCopied || f.MayHaveRecord ||
				f.Reused || f.MayBeNew || f.HasPV
			isDue := map[Occasion]bool{
				OnSweep:    f.Expired && f.Confirmed && !f.Wanted && !f.RecordIsBehind,
				OnFullDisk: f.DefaultRetention && !f.Wanted && !f.RecordIsBehind,
				OnRequest:  f.Confirmed,
			}[f.Occasion]
			if got := Decide(f); (got == Purge) != (isDue && !isNeeded) {
				t.Fatalf("%+v: got %s", f, got)
			}
		}
	}
}
