package protocol

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// published plays the API server: it holds what a ledger has written.
type published map[string]*v1.ConfigMap

func (p published) write(l *Ledger) (shards int) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}
	for number, shard, found := l.TakeChanged(); found; number, shard, found = l.TakeChanged() {
		p[ShardName("n1", number)] = ShardConfigMap(node, number, shard.Encode())
		shards++
	}
	p["report"] = Report{Node: "n1", Inventory: l.WithFirstShard(Inventory{}).Encode()}.ConfigMap(node)
	return shards
}

func (p published) read(t *testing.T) Inventory {
	whole, err := ReadInventory(ReadReport(p["report"]), func(name string) *v1.ConfigMap { return p[name] })
	if err != nil {
		t.Fatal(err)
	}
	return whole
}

func TestShardsListEveryEntryAndAChangeRewritesAtMostOne(t *testing.T) {
	random, l, p, want := rand.New(rand.NewPCG(1, 2)), NewLedger(), published{}, map[string]bool{}
	for step := range 3000 {
		name, entry := fmt.Sprint("pv-", random.IntN(300)), Entry{}
		switch delete(want, name); random.IntN(3) {
		case 0:
			entry.Usage, want[name] = &Usage{Bytes: int64(step)}, false
		case 1:
			entry.Leftovers, want[name] = []Leftover{{Volume: name}}, true
		}
		if l.Set(name, entry); p.write(l) > 1 {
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
		l = NewLedger()
		for name, object := range p {
			shard, _ := DecodeInventory(object.Data[InventoryKey])
			l.Load(ShardNumber(name), shard)
		}
		if p.write(l); !reflect.DeepEqual(p, before) {
			t.Fatalf("step %d: a restart changed the shards", step)
		}
	}
	if delete(p, ShardName("n1", 2)); !p.read(t).Incomplete {
		t.Error("an inventory that lacks a shard counts as complete")
	}
}
