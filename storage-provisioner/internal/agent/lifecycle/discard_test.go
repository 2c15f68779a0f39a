//go:build linux

package lifecycle

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// TestDiscardAndATakerHaveExactlyOneWinner runs both at once. In every other round the discard
// lands just after the taker has chosen the data, where the two could interleave.
func TestDiscardAndATakerHaveExactlyOneWinner(t *testing.T) {
	for name, c := range map[string]struct {
		leave func(fixture, *volume.PV) *volume.PV
		reuse bool
	}{
		"restore of trash":     {fixture.Trash, false},
		"restore of an orphan": {fixture.Orphan, false},
		"reuse of an orphan":   {fixture.Orphan, true},
	} {
		for round := range 10 {
			f := newFixture(t)
			pv, discardErr := c.leave(f, f.Bound("db")), make(chan error, 1)
			claim := f.Claim("db", restoring(pv.Name))
			if c.reuse {
				f.Node.View.OurClass("ours").Parameters = map[string]string{"reuse": "true"}
				claim = f.Claim("db")
			}
			noPV := func(context.Context, string) (*volume.PV, error) { return nil, nil }
			discard := sync.OnceFunc(func() {
				discardErr <- (&trash.Catalog{ReadPV: noPV, View: f.Node.View}).Discard(t.Context(), pv.Name)
			})
			f.Leftovers.ReadPV = noPV
			interleaves := round%2 == 0 && !strings.Contains(name, "trash")
			if interleaves {
				f.Leftovers.ReadPV = func(ctx context.Context, name string) (*volume.PV, error) {
					discard()
					return noPV(ctx, name)
				}
			} else {
				go discard()
			}
			got, err := f.populate(claim), <-discardErr
			events := strings.Join(f.TakeEvents(), "\n")
			switch {
			case (got == pv.Name) == (err == nil):
				t.Fatalf("%s: the claim has %q, and the discard returned %v", name, got, err)
			case err != nil && volume.AsProblem(err).Code != volume.CodeNothingToDiscard:
				t.Fatalf("%s: the discard lost, and said %v", name, err)
			case interleaves &&
				(!strings.Contains(events, "just been deleted permanently") ||
					strings.Contains(events, string(volume.CodeRootFailed))):
				t.Fatalf("%s: the claim lost, and was told %q", name, events)
			}
		}
	}
}
