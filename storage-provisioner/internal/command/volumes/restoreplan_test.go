package volumes

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func orphan(pv, claim string, created int) protocol.Leftover {
	return protocol.Leftover{
		Volume: pv, Namespace: "ns", Claim: claim, Size: "1Gi", Created: time.Unix(int64(created), 0),
	}
}

func trashed(pv, claim string, created int) protocol.Leftover {
	left := orphan(pv, claim, created)
	left.Deleted = left.Created.Add(time.Second)
	return left
}

func agentListing(incomplete bool, listed ...protocol.Leftover) cluster.Agent {
	return cluster.Agent{
		Report: protocol.Report{Node: "a"}, Inventory: protocol.Inventory{Incomplete: incomplete, Leftovers: listed},
	}
}

func stateWith(s cluster.State, agent cluster.Agent) state {
	s.Classes = append(s.Classes,
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "ours"}, Provisioner: volume.LocalProvisioner})
	s.Index()
	s.Agents = cluster.Agents{agent}
	s.Inventories = s.Agents.Inventories(s.Volumes)
	return state{State: &s}
}

func quietCluster() *Cluster {
	client, _ := cluster.Connect(&rest.Config{Host: "unused.invalid"}, io.Discard)
	return &Cluster{Client: client}
}

// answering is an agent that has the given leftovers.
func answering(all []protocol.Leftover, err error) func(string) (protocol.Inventory, error) {
	return func(string) (protocol.Inventory, error) { return protocol.Inventory{Leftovers: all}, err }
}

func (s state) planOne(o RestoreOptions) (restoration, error) {
	left, err := quietCluster().pick(s, o.Target)
	if err != nil {
		return restoration{}, err
	}
	r := s.plan(left, o)
	return r, r.err
}

// sortPlan returns the steps of planAll that can be taken, what it says, and the errors of the other steps.
func (s state) sortPlan(o RestoreOptions) (steps []restoration, notes []string, failures []error) {
	all := s.planAll(o, func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) })
	for _, r := range all {
		if r.err != nil {
			failures = append(failures, r.err)
		} else {
			steps = append(steps, r)
		}
	}
	return steps, notes, failures
}

func TestPlanOne(t *testing.T) {
	claim := func(restoreFrom string) []*v1.PersistentVolumeClaim {
		return []*v1.PersistentVolumeClaim{
			newRestoration(protocol.Located{Leftover: orphan(restoreFrom, "db", 0)}, "db", "ours").claim,
		}
	}
	free := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "free"}}
	free.Spec.ClaimRef = &v1.ObjectReference{Namespace: "ns", Name: "db"}
	db := Target{Name: "db", Namespace: "ns"}
	for name, c := range map[string]struct {
		target        Target
		state         cluster.State
		want, refusal string
	}{
		"the newest of a name":  {target: db, want: "new"},
		"a PV of any namespace": {target: Target{Name: "old", Namespace: "other"}, want: "old"},
		"not beyond -n": {
			target: Target{Name: "old", Namespace: "other", Chosen: true}, refusal: "there is one in ns",
		},
		"a misspelt name":        {target: Target{Name: "dv", Namespace: "ns"}, refusal: "volumes -A"},
		"an earlier run's claim": {target: db, state: cluster.State{Claims: claim("new")}, want: "new"},
		"the name is taken": {
			target: db, state: cluster.State{Claims: claim("other")}, refusal: "is taken by an existing claim",
		},
		"a PV is reserved for the name": {
			target: db, state: cluster.State{Volumes: []*v1.PersistentVolume{free}}, refusal: "PV free is reserved",
		},
		"a claim waits for the name": {target: db, state: cluster.State{Claims: claim("db")}, want: "db"},
		"it waits for newer data": {
			target: Target{Name: "old", Namespace: "ns"}, state: cluster.State{Claims: claim("db")},
			refusal: "is taken",
		},
	} {
		got, err := stateWith(c.state,
			agentListing(false, orphan("old", "db", 1), trashed("new", "db", 2))).planOne(
			RestoreOptions{Target: c.target})
		if (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) ||
			err == nil && got.claim.Annotations[volume.AnnRestoreFrom] != c.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestTheAgentFindsWhatItsListLeavesOut(t *testing.T) {
	old, o := orphan("old", "db", 1), RestoreOptions{Target: Target{Name: "db", Namespace: "ns"}}
	s, err := quietCluster().completeLists(stateWith(cluster.State{}, agentListing(true, old)),
		answering([]protocol.Leftover{old, trashed("new", "db", 2)}, nil), nil)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := s.planOne(o); err != nil || got.Volume != "new" || got.Node != "a" {
		t.Errorf("restore chose %+v, %v", got, err)
	}
	if _, err := s.pickForDiscard(o.Target); !strings.Contains(fmt.Sprint(err), "has 2 deleted or orphaned volumes") {
		t.Errorf("discard said %v", err)
	}
}

func TestPlanAllHasWhatTheListLeavesOut(t *testing.T) {
	const count = 3000
	all := []protocol.Leftover{orphan("orphan", "kept", 0)}
	for i := range count {
		all = append(all, trashed(fmt.Sprint("pv-", i), fmt.Sprint("data-", i), i/10))
	}
	for _, c := range []struct {
		trash bool
		steps int
		notes string
	}{{true, count + 1, "[]"}, {false, 1, "3000 volumes in the trash"}} {
		o := RestoreOptions{Target: Target{Namespace: "ns", Chosen: true, OrphansOnly: !c.trash}}
		s, err := quietCluster().completeLists(stateWith(cluster.State{}, agentListing(true, all[:10]...)),
			answering(all, nil), nil)
		if steps, notes, failures := s.sortPlan(o); err != nil || len(steps) != c.steps || len(failures) > 0 ||
			!strings.Contains(fmt.Sprint(notes), c.notes) {
			t.Errorf("%+v: got %d steps, %q, %v, %v", c, len(steps), notes, failures, err)
		}
	}
}

func TestNoVolumeIsChosenWithoutACompleteAnswer(t *testing.T) {
	unreadable := errors.New("it has published no figures")
	for name, c := range map[string]struct {
		incomplete, away bool
		inventoryErr     error
		ask              func(string) (protocol.Inventory, error) // nil if the agent must not be asked
		refusal          string
	}{
		"complete":            {},
		"complete and away":   {away: true},
		"unreadable and away": {away: true, inventoryErr: unreadable},
		"unreadable":          {inventoryErr: unreadable, refusal: "no figures"},
		"no answer":           {incomplete: true, ask: answering(nil, errors.New("forbidden")), refusal: "forbidden"},
	} {
		agent := agentListing(c.incomplete, orphan("old", "db", 1))
		agent.Away, agent.InventoryErr = c.away, c.inventoryErr
		_, err := quietCluster().completeLists(stateWith(cluster.State{}, agent), c.ask, nil)
		if (err != nil) != (c.refusal != "") ||
			err != nil &&
				(!strings.Contains(err.Error(), c.refusal) || !strings.Contains(err.Error(), "no volume was chosen")) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnotherClassMustHaveTheRootOfTheData(t *testing.T) {
	ssd := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "ssd"}, Provisioner: volume.LocalProvisioner,
		Parameters: map[string]string{"root": "/ssd"},
	}
	for _, c := range []struct{ formerClass, root, class, refusal string }{
		{"ours", "", "ssd", `is in the root "/first", which the class ssd does not use`},
		{"ssd", "/ssd", "ours", `is in the root "/ssd"`},
		{"deleted", "/ssd", "ssd", ""},
		{"deleted", "", "ours", ""},
		{"ours", "/ssd", "ours", ""},
		{"", "", "ssd", "does not use"},
		{"", "/ssd", "", ""},
	} {
		left := trashed("pv", "db", 1)
		left.Class, left.Root = c.formerClass, c.root
		agent := agentListing(false, left)
		agent.Roots = []protocol.Root{{Path: "/first"}, {Path: "/ssd"}}
		s := stateWith(cluster.State{Classes: []*storagev1.StorageClass{ssd}}, agent)
		_, err := s.planOne(RestoreOptions{Target: Target{Name: "db", Namespace: "ns"}, Class: c.class})
		if (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestAllFailsIfANodeMayHaveUnlistedVolumes(t *testing.T) {
	nodes := []*v1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, {ObjectMeta: metav1.ObjectMeta{Name: "b"}}}
	hanging := []protocol.Disk{{Problem: volume.Problem{Code: volume.CodeRootUnresponsive}}}
	for name, c := range map[string]struct {
		change  func(*cluster.Agent)
		podOnB  bool
		target  Target
		refusal string
	}{
		"the DaemonSet leaves a node out": {func(*cluster.Agent) {}, false, Target{}, ""},
		"an agent has not started":        {func(*cluster.Agent) {}, true, Target{}, "the volumes of b may"},
		"only another node is asked for":  {func(*cluster.Agent) {}, true, Target{Node: "a"}, ""},
		"an agent has stopped": {func(a *cluster.Agent) { a.Away = true }, false, Target{},
			"the volumes of a may"},
		"a root hangs": {func(a *cluster.Agent) { a.Inventory.Disks = hanging }, false, Target{},
			"the volumes of a may"},
	} {
		agent := agentListing(false)
		c.change(&agent)
		s, err := quietCluster().completeLists(stateWith(cluster.State{Nodes: nodes}, agent), nil, func(string) bool {
			return c.podOnB
		})
		if err == nil {
			err = quietCluster().restore(t.Context(), s, RestoreOptions{Target: c.target})
		}
		if (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDataIsRestoredIntoItsOwnKind(t *testing.T) {
	ext4, block := volume.Image{Size: 1 << 30, FSType: "ext4"}, volume.Image{Size: 1 << 30}
	sizedDefault := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "capped", Annotations: map[string]string{volume.AnnDefault: "true"}},
		Provisioner: volume.SizedProvisioner,
	}
	for name, c := range map[string]struct {
		image              volume.Image
		size, had, asked   string
		noSizedClass       bool
		wantClaim, refusal string
	}{
		"a directory passes over a sized default": {size: "1Gi", wantClaim: "ours 1Gi block=false"},
		"a sized volume with no class":            {image: ext4, size: "1G", wantClaim: "capped 1G block=false"},
		"a raw block volume": {
			image: block, size: "1Gi", had: "capped", wantClaim: "capped 1Gi block=true",
		},
		"an expansion was refused": {
			image: ext4, size: "5Gi", had: "capped", wantClaim: "capped 1Gi block=false",
		},
		"a directory into a sized class": {
			size: "1Gi", asked: "capped", refusal: "--class ours, or export it",
		},
		"a sized volume into a directory class": {
			image: ext4, size: "1Gi", asked: "ours", refusal: "--class capped, or export it",
		},
		"its class now makes directories": {
			image: block, size: "1Gi", had: "ours",
			refusal: "is a raw block volume on node a, and the class ours does not",
		},
		"there is no sized class": {
			image: ext4, size: "1Gi", noSizedClass: true, refusal: "--sized-volumes",
		},
	} {
		left := orphan("pv", "db", 1)
		left.Image, left.Size, left.Class = c.image, c.size, c.had
		var state cluster.State
		if !c.noSizedClass {
			state.Classes = append(state.Classes, sizedDefault)
		}
		steps, _, failures := stateWith(state, agentListing(false, left)).sortPlan(RestoreOptions{Class: c.asked})
		var got string
		for _, next := range steps {
			spec := next.claim.Spec
			got = fmt.Sprintf("%s %s block=%t", *spec.StorageClassName, spec.Resources.Requests.Storage(),
				volume.IsBlock(next.claim))
		}
		if got != c.wantClaim || !strings.Contains(fmt.Sprint(failures), c.refusal) {
			t.Errorf("%s: got %q and %v", name, got, failures)
		}
	}
}

func TestPlanAllKnowsAnEarlierRestoreByItsPV(t *testing.T) {
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db", UID: "current"}}
	claim.Spec.VolumeName, claim.Status.Phase = "pv", v1.ClaimBound
	for name, c := range map[string]struct {
		restoredFrom string
		claimUID     types.UID
		want         string
	}{
		"restored":                  {"newer", "current", "Skipped: older"},
		"started empty":             {"", "current", "taken by an existing claim"},
		"restored for an older one": {"newer", "earlier", "taken by an existing claim"},
	} {
		pv := &v1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{
				Name: "pv", Annotations: map[string]string{volume.AnnRestoredFrom: c.restoredFrom},
			},
		}
		pv.Spec.ClaimRef = &v1.ObjectReference{Namespace: "ns", Name: "db", UID: c.claimUID}
		state := cluster.State{Claims: []*v1.PersistentVolumeClaim{claim}, Volumes: []*v1.PersistentVolume{pv}}
		steps, notes, failures := stateWith(state,
			agentListing(false, orphan("older", "db", 1))).sortPlan(RestoreOptions{})
		if got := fmt.Sprint(notes, failures); len(steps) > 0 || len(notes)+len(failures) != 1 ||
			!strings.Contains(got, c.want) {
			t.Errorf("%s: got %d steps and %s", name, len(steps), got)
		}
	}
}
