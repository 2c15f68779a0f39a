package placement

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestWhichDeletedVolumeIsMeant(t *testing.T) {
	left := func(pv, node string, changes ...func(*protocol.Leftover)) protocol.Located {
		l := protocol.Leftover{Volume: pv, Namespace: "ns", Claim: "db", Size: "1Gi", Created: time.Unix(1, 0)}
		for _, change := range changes {
			change(&l)
		}
		return protocol.Located{Leftover: l, Node: node}
	}
	empty := func(l *protocol.Leftover) { l.Empty = true }
	unrecorded := func(l *protocol.Leftover) { l.Size, l.Created = "", time.Time{} }
	copyOf := func(node string) func(*protocol.Leftover) { return func(l *protocol.Leftover) { l.CopyOf = node } }
	type found = []protocol.Located
	retained := &volume.PV{Claim: volume.Meta{UID: "1"}, Provisioner: volume.LocalProvisioner, Created: time.Unix(2, 0)}
	for name, c := range map[string]struct {
		found        found
		asked        string
		pvs          []*volume.PV
		nodeIsChosen bool
		want         string
	}{
		"the newest":          {found: found{left("new", "a"), left("old", "b")}, want: "new on a"},
		"the newest is empty": {found: found{left("new", "a", empty), left("old", "a")}, want: "is empty"},
		"neither has a time": {
			found: found{left("x", "a", unrecorded), left("y", "a", unrecorded)}, want: "cannot be determined",
		},
		"a newer PV is retained": {
			found: found{left("old", "a")}, pvs: []*volume.PV{retained}, want: "still belongs to PV",
		},
		"a PV's name is no guess": {
			found: found{left("old", "a")}, asked: "old", pvs: []*volume.PV{retained}, want: "old on a",
		},
		"the original and not a copy": {
			found: found{left("pv", "a", copyOf("b")), left("pv", "b")}, want: "pv on b",
		},
		"only a copy": {found: found{left("pv", "a", copyOf("b"))}, want: "has been copied"},
		"the chosen copy": {
			found: found{left("pv", "a", copyOf("b"))}, nodeIsChosen: true, want: "pv on a",
		},
		"the disk of a node that is gone": {found: found{left("pv", "a", copyOf("gone"))}, want: "pv on a"},
		"two copies of that disk": {
			found: found{left("pv", "a", copyOf("gone")), left("pv", "b", copyOf("gone"))}, want: "on a or b may",
		},
	} {
		chosen, err := Restore{
			Name: cmp.Or(c.asked, "db"), NodeIsChosen: c.nodeIsChosen, NodeExists: func(name string) bool {
				return name != "gone"
			},
			PVsOfClaim: func(string) []*volume.PV { return c.pvs }, Claim: func(string) *volume.Claim { return nil },
		}.Choose(c.found)
		if err == nil && chosen.Volume+" on "+chosen.Node != c.want ||
			err != nil && (!strings.Contains(err.Error(), c.want) || strings.HasPrefix(c.want, chosen.Volume+" on")) {
			t.Errorf("%s: got %s on %s, %v", name, chosen.Volume, chosen.Node, err)
		}
	}
}
