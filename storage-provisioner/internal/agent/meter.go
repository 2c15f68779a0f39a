//go:build linux

package agent

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// A walk works for a spell and pauses for three, so it takes at most a quarter of a core.
	workSpell   = 5 * time.Millisecond
	pauseFactor = 3
	// A round is followed by a rest that is 50 times its work, which makes 2% of a core in the long run.
	restFactor   = 50
	shortestRest = 10 * time.Second
	// A volume with more entries than this is walked apart, so that it does not hold up the others' figures.
	largeVolume = 20_000
)

var errLarge = errors.New("the volume is a large one")

// meter measures the volumes of this node, slowly and without a lock that other work needs.
type meter struct {
	agent *agent

	mu         sync.Mutex
	gauges     map[string]gauge // by PV name
	generation int              // counts the calls of follow
}

// gauge is of a PV or else of a leftover.
type gauge struct {
	pv     *v1.PersistentVolume
	place  place          // of a leftover
	usage  *nodeapi.Usage // nil until it is measured
	large  bool
	walked bool // since it was added, moved, or found to be large

	generation int // in which it was last followed
}

// place is an item of a disk's trash, or else a path in it.
type place struct {
	disk       *disk
	item, path string
}

func (g gauge) claim(c *caches) *v1.PersistentVolumeClaim {
	if g.pv == nil {
		return nil
	}
	return kube.BoundClaim(c.claims, g.pv)
}

// follow sets what is to be measured. It changes the gauges in place, since there may be thousands.
func (m *meter) follow(pvs []*v1.PersistentVolume, leftovers []leftover) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.generation++; m.gauges == nil {
		m.gauges = map[string]gauge{}
	}
	for _, pv := range pvs {
		g := m.gauges[pv.Name]
		g.pv, g.place, g.generation = pv, place{}, m.generation
		m.gauges[pv.Name] = g
	}
	for _, left := range leftovers {
		g := m.gauges[left.Volume]
		if g.place.item != left.Item {
			g.usage, g.walked = nil, false
		}
		g.pv, g.place, g.generation = nil, place{left.disk, left.Item, left.Path}, m.generation
		m.gauges[left.Volume] = g
	}
	maps.DeleteFunc(m.gauges, func(_ string, g gauge) bool { return g.generation != m.generation })
}

// sum counts only the trash that has been measured.
func (m *meter) sum(trash []leftover) (total store.Usage) {
	for _, left := range trash {
		if g, _ := m.gauge(left.Volume); g.usage != nil && g.place.item == left.Item {
			total.Bytes, total.Inodes = total.Bytes+g.usage.Bytes, total.Inodes+g.usage.Inodes
		}
	}
	return total
}

// all yields the gauges by name. It holds the meter's lock meanwhile.
func (m *meter) all(yield func(string, gauge) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.All(m.gauges)(yield)
}

func (m *meter) gauge(name string) (g gauge, followed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	g, followed = m.gauges[name]
	return g, followed
}

// run measures either the large volumes or the rest, until ctx ends. A new one does not wait for the next round.
func (m *meter) run(ctx context.Context, large bool) {
	var nextRound time.Time
	for ok := true; ok; ok = kube.Sleep(ctx, rootCheckPeriod) {
		pace, whole := &pacer{ctx: ctx, began: time.Now()}, time.Now().After(nextRound)
		for _, name := range m.due(large, whole) {
			if pace.step() == nil {
				m.update(name, pace)
			}
		}
		if whole {
			nextRound = time.Now().Add(max(shortestRest, restFactor*(pace.worked+time.Since(pace.began))))
		}
	}
}

// due leaves trash out of a whole round, since that does not change.
func (m *meter) due(large, whole bool) (names []string) {
	for name, g := range m.all {
		if g.large == large && (whole && g.place.item == "" || !g.walked) {
			names = append(names, name)
		}
	}
	return names
}

func (m *meter) update(name string, pace *pacer) {
	g, followed := m.gauge(name)
	if !followed {
		return
	}
	entries := 0
	usage, err := m.measure(g, func() error {
		if entries++; entries > largeVolume && !g.large {
			return errLarge
		}
		return pace.step()
	})
	if g.large, g.walked = entries > largeVolume, err == nil; err == nil {
		g.usage = &usage
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if current, followed := m.gauges[name]; followed && current.place.item == g.place.item {
		g.pv, g.place, g.generation = current.pv, current.place, current.generation
		m.gauges[name] = g
	}
}

// measure fails only if pace stops it.
func (m *meter) measure(g gauge, pace func() error) (nodeapi.Usage, error) {
	at := g.place
	if g.pv != nil {
		at.disk = m.agent.disks.holding(volume.Dir(g.pv))
		at.path, _ = volume.Within(at.disk.root, volume.Dir(g.pv))
	}
	disk := at.disk.last()
	if disk == nil {
		return nodeapi.Usage{Problem: nodeapi.Unreadable}, nil
	}
	if g.pv != nil && !slices.Contains([]string{"", disk.ID()}, volume.RootID(g.pv)) {
		return nodeapi.Usage{Problem: nodeapi.OtherRoot}, nil
	}
	walk, what := disk.Measure, at.path
	if at.item != "" {
		walk, what = disk.MeasureTrash, at.item
	}
	switch found, err := walk(what, pace); {
	case errors.Is(err, errLarge), errors.Is(err, context.Canceled):
		return nodeapi.Usage{}, err
	case errors.Is(err, fs.ErrNotExist):
		return nodeapi.Usage{Problem: nodeapi.Missing}, nil
	case err != nil:
		return nodeapi.Usage{Problem: nodeapi.Unreadable}, nil //nolint:nilerr // that is the result
	case found.Partial:
		return nodeapi.Usage{Bytes: found.Bytes, Inodes: found.Inodes, Problem: nodeapi.Partial}, nil
	default:
		return nodeapi.Usage{Bytes: found.Bytes, Inodes: found.Inodes}, nil
	}
}

// pacer goes by the clock, so it also yields a slow disk to others.
type pacer struct {
	ctx    context.Context
	began  time.Time
	worked time.Duration
}

func (p *pacer) step() error {
	if spell := time.Since(p.began); spell >= workSpell {
		kube.Sleep(p.ctx, pauseFactor*spell)
		p.began, p.worked = time.Now(), p.worked+spell
	}
	return p.ctx.Err()
}
