//go:build linux

package lifecycle

import "testing"

func TestAFenceOfASetStaysUntilItsDecisionIsCarriedOut(t *testing.T) {
	for facts, want := range map[Transfer]Step{
		{Claim: ClaimNamesPV}:                                 Unfence,
		{Claim: ClaimNamesPV, Replaced: true}:                 Exchange,
		{Claim: ClaimNamesPV, Replaced: true, Stopping: true}: Exchange,
		{Claim: ClaimNamesPV, Replaced: true, PV: Gone}:       Exchange,
	} {
		if got := DecideTransfer(facts); got != want {
			t.Errorf("%+v: got %s, want %s", facts, got, want)
		}
	}
}
