package leader

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// fixture is a leader whose caches are filled by hand. Its API has no clients, so a write would panic.
type fixture struct {
	*leader
	t      testing.TB
	events *record.FakeRecorder
}

type alwaysLeads struct{}

func (alwaysLeads) Leads() bool          { return true }
func (alwaysLeads) MayServe(string) bool { return true }

func newFixture(t testing.TB) fixture {
	api, _ := kube.NewAPI(&rest.Config{Host: "unused.invalid"})
	events := record.NewFakeRecorder(10)
	// The wait is long enough for every grace period of a search.
	queue, waiting := kube.NewQueue[task](nil), wait{searching, time.Now().Add(-time.Hour)}
	queue.ShutDown()
	return fixture{t: t, events: events, leader: &leader{
		queue: queue, wait: waiting, waits: map[task]wait{},
		Config: Config{SharedHolder: func() (string, string) {
			return "", ""
		}, API: api, Caches: kube.NewCaches(api), Events: kube.NewEvents(events), Election: alwaysLeads{}},
		agentPods: newAgentPodInformer(api), pods: api.PodsWithClaims(podsWithNode), reports: newReportCache(api),
	}}
}

func (f fixture) add(informer kube.Informer, object any) {
	if err := informer.GetStore().Add(object); err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) addConfigMap(object *v1.ConfigMap) {
	object.Namespace = f.API.Namespaces.Reports()
	f.add(f.reports, summarizeConfigMap(object))
}

// publish adds a node's report and its shards from number 1 on. A shard that is "" is missing.
func (f fixture) publish(name, header string, shards ...string) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	report := protocol.Report{
		Node: name, State: protocol.Serving, Roots: []protocol.Root{{Path: "/r"}}, Inventory: header,
	}
	f.add(f.Nodes, node)
	f.addConfigMap(report.ConfigMap(node))
	for i, shard := range shards {
		if shard != "" {
			f.addConfigMap(protocol.ShardConfigMap(node, i+1, shard))
		}
	}
}

// listing encodes an inventory with one orphan.
func listing(pv, claim string, created int64) string {
	left := protocol.Leftover{
		Volume: pv, Namespace: "ns", Claim: claim, Path: "/r/ns/" + claim, Created: time.Unix(created, 0),
	}
	return protocol.Inventory{Leftovers: []protocol.Leftover{left}}.Encode()
}

func TestLocateData(t *testing.T) {
	twoShards := protocol.Inventory{Shards: 2}.Encode()
	newer, other := listing("pv-new", "db", 2), listing("pv-other", "other", 3)
	const reuse, undecided = "", "undecided"
	for name, c := range map[string]struct {
		header  string // of node b; node a lists an older volume of claim db
		shards  []string
		restore string

		want    string
		warning volume.Code
	}{
		"the newest is in a shard": {twoShards, []string{other, newer}, "db", "b", ""},
		"a PV's name":              {twoShards, []string{other, newer}, "pv-old", "a", ""},
		"nothing has the name": {twoShards, []string{other, newer}, "typo", undecided,
			volume.CodeNothingToRestore},
		"a shard is missing": {twoShards, []string{other, ""}, "db", undecided, volume.CodeAgentUnavailable},
		"a shard is unreadable": {twoShards, []string{other, "{"}, "db", undecided,
			volume.CodeAgentUnavailable},
		"an extra shard fills no gap": {twoShards, []string{other, "", newer}, "db", undecided,
			volume.CodeAgentUnavailable},
		"an extra shard is ignored": {twoShards, []string{other, other, newer}, "db", "a", ""},
		"the header says incomplete": {protocol.Inventory{Incomplete: true}.Encode(), nil, "db", undecided,
			volume.CodeAgentUnavailable},
		"the header is too new": {`{"version":99}`, nil, "db", undecided, volume.CodeAgentUnavailable},
		"incomplete is not nothing": {twoShards, []string{other, ""}, "typo", undecided,
			volume.CodeAgentUnavailable},
		"a listed PV despite a gap": {twoShards, []string{"", newer}, "pv-new", "b", ""},
		"reuse takes the newest":    {twoShards, []string{other, newer}, reuse, "b", ""},
		"reuse waits for a missing one": {twoShards, []string{other, ""}, reuse, undecided,
			volume.CodeAgentUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.publish("a", listing("pv-old", "db", 1))
			f.publish("b", c.header, c.shards...)
			claim := assignment{
				f.leader, volume.Meta{Namespace: "ns", Name: "db"},
				&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db"}},
				&storagev1.StorageClass{},
			}
			if c.restore == reuse {
				claim.class.Parameters = map[string]string{"reuse": "true"}
			} else {
				claim.claim.Annotations = map[string]string{volume.AnnRestoreFrom: c.restore}
			}
			got, decided := claim.locateData(t.Context())
			if !decided {
				got = undecided
			}
			var warning string
			if len(f.events.Events) > 0 {
				warning = <-f.events.Events
			}
			if got != c.want || (warning == "") != (c.warning == "") || !strings.Contains(warning, string(c.warning)) {
				t.Errorf("got %q with the warning %q", got, warning)
			}
		})
	}
}

func TestLeftoversOfAnotherNamespaceAreNotFound(t *testing.T) {
	f := newFixture(t)
	f.publish("a", listing("pv", "db", 1))
	if found := append(f.reports.findByName("other", "pv"),
		f.reports.findByDir("other", map[string]string{"a": "/r/ns/db"})...); len(found) > 0 {
		t.Errorf("got %v", found)
	}
}

func TestClaimIsNotWrittenBeforeTheControllerManagerAnnotatesIt(t *testing.T) {
	for _, mode := range []storagev1.VolumeBindingMode{
		storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer,
	} {
		for _, annotations := range []map[string]string{
			{volume.AnnSelectedNode: "a", volume.AnnRestoreFrom: "pv"},
			{volume.AnnSelectedNode: "deleted-node"},
		} {
			f := newFixture(t)
			f.publish("a", listing("pv", "db", 1))
			f.add(f.Classes,
				&storagev1.StorageClass{
					ObjectMeta: metav1.ObjectMeta{Name: "ours"}, Provisioner: volume.LocalProvisioner,
					VolumeBindingMode: &mode,
				})
			claim := &v1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db", Annotations: annotations},
			}
			claim.Spec.StorageClassName = new("ours")
			if err := f.reconcileClaim(t.Context(), volume.SummarizeClaim(claim)); err != nil ||
				len(f.events.Events) > 0 {
				t.Errorf("%s, %v: got %v and %d events", mode, annotations, err, len(f.events.Events))
			}
		}
	}
}

func BenchmarkSearch(b *testing.B) {
	for _, count := range []int{200, 20000} {
		f, shards := newFixture(b), []string{}
		var shard protocol.Inventory
		for i := range count {
			shard.Leftovers = append(shard.Leftovers,
				protocol.Leftover{Volume: fmt.Sprint("pv-", i), Namespace: "ns", Claim: fmt.Sprint("data-", i)})
			if len(shard.Leftovers) == 32 || i == count-1 {
				shards, shard = append(shards, shard.Encode()), protocol.Inventory{}
			}
		}
		f.publish("a", protocol.Inventory{Shards: len(shards)}.Encode(), shards...)
		b.Run(fmt.Sprint("findByName/", count), func(b *testing.B) {
			for b.Loop() {
				f.reports.findByName("ns", "pv-100")
			}
		})
		b.Run(fmt.Sprint("checkComplete/", count), func(b *testing.B) {
			for b.Loop() {
				_ = f.reports.checkComplete()
			}
		})
	}
}
