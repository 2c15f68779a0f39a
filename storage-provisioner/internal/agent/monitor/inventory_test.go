//go:build linux

package monitor

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// published plays the API server: it holds what an inventory has written.
type published map[string]*v1.ConfigMap

func (p published) write(l *Inventory) (shards int) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}
	for number, shard, found := l.TakeChangedShard(); found; number, shard, found = l.TakeChangedShard() {
		p[protocol.ShardName("n1", number)] = protocol.ShardConfigMap(node, number, shard.Encode())
		shards++
	}
	p["report"] = protocol.Report{Node: "n1", Inventory: l.FirstShard().Encode()}.ConfigMap(node)
	return shards
}

func (p published) read(t *testing.T) protocol.Inventory {
	whole, err := protocol.ReadInventory(protocol.ReadReport(p["report"]), func(name string) *v1.ConfigMap {
		return p[name]
	})
	if err != nil {
		t.Fatal(err)
	}
	return whole
}

func TestShardsListEveryEntryAndAChangeRewritesAtMostOne(t *testing.T) {
	random, l, p, want := rand.New(rand.NewPCG(1, 2)), NewInventory("n1"), published{}, map[string]bool{}
	for step := range 3000 {
		name, e := fmt.Sprint("pv-", random.IntN(300)), entry{}
		switch delete(want, name); random.IntN(3) {
		case 0:
			e.usage, want[name] = &protocol.Usage{Bytes: int64(step)}, false
		case 1:
			e.leftovers, want[name] = []protocol.Leftover{{Volume: name}}, true
		}
		if l.put(name, e, 0); p.write(l) > 1 {
			t.Fatalf("step %d rewrote several shards", step)
		}
		if step%100 != 0 {
			continue
		}
		whole, got := p.read(t), map[string]bool{}
		for name := range whole.Volumes {
			got[name] = false
		}
		for _, left := range whole.Leftovers {
			got[left.Volume] = true
		}
		if !maps.Equal(got, want) || len(whole.Volumes)+len(whole.Leftovers) != len(want) || whole.Incomplete ||
			whole.Shards > 300/shardSize {
			t.Fatalf("step %d: got %+v, want %v", step, whole, want)
		}
		// A restart must move no entry, or a reader could miss one.
		before := maps.Clone(p)
		l = NewInventory("n1")
		for name, object := range p {
			shard, _ := protocol.DecodeInventory(object.Data[protocol.InventoryKey])
			l.Load(protocol.ShardNumber(name), shard)
		}
		if p.write(l); !reflect.DeepEqual(p, before) {
			t.Fatalf("step %d: a restart changed the shards", step)
		}
	}
	if delete(p, protocol.ShardName("n1", 2)); !p.read(t).Incomplete {
		t.Error("an inventory that lacks a shard counts as complete")
	}
}
