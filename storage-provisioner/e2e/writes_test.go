//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	manyAgents    = 20
	countedClaims = 5
)

// writes counts the calls that could change something, as "METHOD resource".
func (p *proxy) writes() map[string]int {
	counted := map[string]int{}
	for _, call := range p.callsWith("") {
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

func (p *proxy) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = nil
}

func TestTwentyAgentsWriteNoMoreThanOne(t *testing.T) {
	c := newAddon(t)
	c.install()
	config := c.agentConfig()
	first, others := c.newProxyFor(config), c.newProxyFor(config)
	first.apply(passAll)
	others.apply(passAll)
	grow := func(count int, through *proxy) {
		for i := len(c.running); i < count; i++ {
			name := fmt.Sprint("n", i)
			c.addNode(node(name))
			c.launchPlain(name, filepath.Join(c.scratch, "roots", name), through.config)
		}
		c.await("every agent has reported", func() bool { return len(c.volumes().Disks) == count })
	}
	// Claims of both classes are made and deleted. The locks go by the clock, and how many changes share one
	// write of the node's own report is a matter of timing.
	lives := func(prefix string) map[string]int {
		first.forget()
		for i := range countedClaims {
			name := fmt.Sprint(prefix, i)
			c.pod(name, name, "n0")
			for _, claim := range []*pvc{c.claim(name, inClass("local")), c.claim(name+"-at-once", inClass("standard"))} {
				c.bound(claim)
			}
		}
		c.deleteWorkloads()
		c.awaitNoPVs()
		time.Sleep(2 * time.Second) // for the events, which are sent in the background
		writes := first.writes()
		maps.DeleteFunc(writes, func(call string, _ int) bool {
			return slices.Contains([]string{"PUT leases", "PUT endpoints", "PATCH configmaps"}, call)
		})
		return writes
	}

	grow(1, first)
	c.leaderBut("")
	lives("first") // which makes n0 home
	alone := lives("alone")
	grow(manyAgents, others)
	disks := c.volumes().Disks
	others.forget()
	together := lives("together")

	t.Logf("for %d claims: %v with one agent, %v with %d", 2*countedClaims, alone, together, manyAgents)
	if !maps.Equal(alone, together) || alone["POST persistentvolumes"] != 2*countedClaims {
		t.Errorf("one agent wrote %v, and the same one among %d wrote %v", alone, manyAgents, together)
	}
	idle := others.writes()
	if !reflect.DeepEqual(disks, c.volumes().Disks) {
		delete(idle, "PATCH configmaps") // another program has changed the free space, which each agent reports
	}
	if len(idle) > 0 {
		t.Errorf("the idle agents wrote %v", idle)
	}
}
