//go:build linux

package nodes

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const (
	manyAgents    = 20
	countedClaims = 5
)

// writes counts the calls that could change something, as "METHOD resource".
func writes(p *Proxy) map[string]int {
	counted := map[string]int{}
	for _, call := range p.CallsWith("") {
		fields := strings.Fields(call)
		_, path, _ := strings.Cut(fields[1], "/v1/")
		parts := strings.Split(path, "/")
		if parts[0] == "namespaces" {
			parts = parts[2:]
		}
		if fields[0] != "GET" {
			counted[fields[0]+" "+parts[0]]++
		}
	}
	return counted
}

func forget(p *Proxy) {
	p.Mu.Lock()
	defer p.Mu.Unlock()
	p.Calls = nil
}

func TestTwentyAgentsWriteNoMoreThanOne(t *testing.T) {
	c := NewAddon(t)
	c.Install()
	config := c.AgentConfig()
	first, others := c.NewProxyFor(config), c.NewProxyFor(config)
	first.Apply(PassAll)
	others.Apply(PassAll)
	grow := func(count int, through *Proxy) {
		for i := len(c.Running); i < count; i++ {
			name := fmt.Sprint("n", i)
			c.AddNode(Node(name))
			c.LaunchPlain(name, filepath.Join(c.Scratch, "roots", name), through.Config)
		}
		c.Await("every agent has reported", func() bool { return len(c.Volumes().Disks) == count })
	}
	// Claims of both classes are made and deleted. The locks go by the clock, and how many changes share one
	// write of the node's own report is a matter of timing.
	lives := func(prefix string) map[string]int {
		forget(first)
		for i := range countedClaims {
			name := fmt.Sprint(prefix, i)
			c.Pod(name, name, "n0")
			for _, claim := range []*PVC{
				c.Claim(name, InClass("local")), c.Claim(name+"-at-once", InClass("standard")),
			} {
				c.Bound(claim)
			}
		}
		c.DeleteWorkloads()
		c.AwaitNoPVs()
		time.Sleep(2 * time.Second) // for the events, which are sent in the background
		writes := writes(first)
		maps.DeleteFunc(writes, func(call string, _ int) bool {
			return slices.Contains([]string{"PUT leases", "PUT endpoints", "PATCH configmaps"}, call)
		})
		return writes
	}

	grow(1, first)
	c.LeaderBut("")
	lives("first") // which makes n0 home
	alone := lives("alone")
	grow(manyAgents, others)
	disks := c.Volumes().Disks
	forget(others)
	together := lives("together")

	t.Logf("for %d claims: %v with one agent, %v with %d", 2*countedClaims, alone, together, manyAgents)
	if !maps.Equal(alone, together) || alone["POST persistentvolumes"] != 2*countedClaims {
		t.Errorf("one agent wrote %v, and the same one among %d wrote %v", alone, manyAgents, together)
	}
	idle := writes(others)
	if !reflect.DeepEqual(disks, c.Volumes().Disks) {
		delete(idle, "PATCH configmaps") // another program has changed the free space, which each agent reports
	}
	if len(idle) > 0 {
		t.Errorf("the idle agents wrote %v", idle)
	}
}
