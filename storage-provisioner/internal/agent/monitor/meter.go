//go:build linux

package monitor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// A walk works for workSlice and then pauses three times as long, so it takes at most a quarter of a core.
	workSlice   = 5 * time.Millisecond
	pauseFactor = 3
	// A round is followed by a rest of 50 times its work, which makes 2% of a core in the long run.
	restFactor = 50
	// A volume with more entries than this is walked separately, so that it does not delay the other volumes' figures.
	largeVolume = 20_000
	// A check for missing directories looks at every volume. Pausing in proportion bounds its share of a core.
	pausePerDirectory = 20 * time.Millisecond
	// gatherPause lets the volumes of a burst share one search for what is due.
	gatherPause = 500 * time.Millisecond
)

var errLarge = errors.New("the volume has too many files to be measured with the small volumes")

// target is a tree to measure: an item of a root's trash, or else a path in the root.
type target struct {
	root       *roots.Root
	item, path string
	otherRoot  bool // the PV was made on another root, so what is at its path is not its data
	sized      bool // it is a sized volume with a PV, and so should be attached
	orphan     bool // no PV points at the path
	idle       bool // no pod is known to use it, so it is seldom measured
}

type measurement struct {
	target
	usage   *protocol.Usage // nil before the first walk
	current bool            // usage is of this target, and not of the place that the data was moved from
	large   bool
	at      time.Time // when the last walk began
}

// isDue takes whether a round is beginning, in which every volume that may have changed is measured.
func (m measurement) isDue(round bool) bool {
	mayHaveChanged := m.item == "" && (!m.idle || time.Since(m.at) > timers.IdleMeterRest)
	return !m.current || m.usage.Problem == protocol.NotMounted || m.usage.Mount != "" || round && mayHaveChanged
}

// Meter measures the volumes of this node, slowly and without a lock that other work needs.
type Meter struct {
	// Changed is called with the PV name of each volume whose usage has changed.
	Changed func(name string)

	byName sync.Map // of measurement
}

// track sets what is measured under a name, and returns the last usage or nil. The zero target ends the tracking.
func (m *Meter) track(name string, t target) *protocol.Usage {
	known := m.get(name)
	if t == (target{}) {
		m.byName.Delete(name)
		return nil
	} else if t != known.target {
		known.target, known.current = t, false
		m.byName.Store(name, known)
		t.root.Measures.Wake()
	}
	return known.usage
}

func (m *Meter) get(name string) measurement {
	value, _ := m.byName.Load(name)
	known, _ := value.(measurement)
	return known
}

// names returns the sorted names of a root's measurements for which wanted holds.
func (m *Meter) names(root *roots.Root, wanted func(measurement) bool) (names []string) {
	for name, value := range m.byName.Range {
		if known := value.(measurement); known.root == root && wanted(known) {
			names = append(names, name.(string))
		}
	}
	slices.Sort(names)
	return names
}

// TrashUsage returns zero for an item that has not been measured since it reached the trash.
func (m *Meter) TrashUsage(left store.Leftover) safefs.Usage {
	if known := m.get(left.Volume); known.current && known.item == left.Item {
		return safefs.Usage{Bytes: known.usage.Bytes, Inodes: known.usage.Inodes}
	}
	return safefs.Usage{}
}

// Run measures either a root's large volumes or its others, until ctx ends. A new volume does not wait for the next
// round, but only for due, which may be nil, or the next check. The trash does not change, so it is measured only once.
func (m *Meter) Run(ctx context.Context, root *roots.Root, large bool, due timers.Signal) {
	var nextRound time.Time
	for ctx.Err() == nil {
		pace, round := &pacer{ctx: ctx, began: time.Now()}, time.Now().After(nextRound)
		for _, name := range m.names(root, func(known measurement) bool {
			return known.isDue(round) && known.large == large
		}) {
			if pace.step() == nil {
				m.update(name, pace)
			}
		}
		if round {
			nextRound = time.Now().Add(restFactor * (pace.worked + time.Since(pace.began)))
		}
		if due.Wait(ctx, timers.UntilCheck(0)) {
			kube.Sleep(ctx, gatherPause)
		}
	}
}

// checkDirectories notices that a volume's directory has vanished or is back, or that an idle one has changed, and
// returns how many it looked at. Run would notice too, but on a node with very many files that can be an hour away.
// Its Lstat is only a cheap hint, which the store then checks.
func (m *Meter) checkDirectories(ctx context.Context, root *roots.Root) int {
	names := m.names(root, func(known measurement) bool { return known.item == "" && !known.otherRoot })
	for _, name := range names {
		known := m.get(name)
		var stat unix.Stat_t
		isMissing := errors.Is(unix.Lstat(root.Path+"/"+known.path, &stat), fs.ErrNotExist)
		wasMissing := known.usage != nil && known.usage.Problem == protocol.Missing
		hasChanged := known.idle && known.current && time.Unix(stat.Ctim.Unix()).After(known.at)
		if known.root == root && (wasMissing != isMissing || hasChanged) {
			m.update(name, &pacer{ctx: ctx, began: time.Now()})
		}
	}
	return len(names)
}

func (m *Meter) update(name string, pace *pacer) {
	before, entries, began := m.get(name), 0, time.Now()
	usage, err := before.measure(func() error {
		if entries++; entries > largeVolume && !before.large {
			return errLarge
		}
		return pace.step()
	})
	after := before
	if after.large, after.current = entries > largeVolume, err == nil; err == nil {
		after.usage, after.at = &usage, began
	}
	// The volume may have gone elsewhere during the walk.
	if m.byName.CompareAndSwap(name, before, after) && err == nil && (before.usage == nil || *before.usage != usage) {
		m.Changed(name)
	}
	if before.item != "" {
		before.root.Sweeps.Wake() // the sweep that followed the deletion did not have this size yet
	}
}

// measure fails only if pace stops it, the root hangs or the volume is fenced. The last figures then stay.
func (t target) measure(pace func() error) (usage protocol.Usage, err error) {
	failure := protocol.Unreadable
	switch opened := t.root.Store(); {
	case opened == nil:
		usage.Problem = protocol.Unreadable
	case t.otherRoot:
		usage.Problem = protocol.OtherRoot
	case t.sized:
		failure = protocol.NotMounted
		usage, err = ofImage(opened.MeasureSized(t.path))
	case t.item != "":
		usage, err = ofTree(opened.MeasureTrash(t.item, pace))
	default:
		usage, err = ofTree(opened.Measure(t.path, pace))
	}
	if err == nil || roots.IsAny(err, errLarge, context.Canceled, timers.ErrUnresponsive, store.ErrFenced) {
		return usage, err
	} else if errors.Is(err, fs.ErrNotExist) {
		failure = protocol.Missing
	} else if at, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, safefs.ErrMount) {
		return protocol.Usage{Problem: protocol.MountPoint, Mount: at.Path}, nil
	}
	return protocol.Usage{Problem: failure}, nil
}

func ofTree(found safefs.Usage, err error) (protocol.Usage, error) {
	usage := protocol.Usage{Bytes: found.Bytes, Inodes: found.Inodes}
	if found.Partial {
		usage.Problem = protocol.Partial
	}
	return usage, err
}

func ofImage(found image.Usage, err error) (protocol.Usage, error) {
	inside := found.Inside
	if inside.Size == 0 {
		return protocol.Usage{Bytes: found.OnDisk, OnDisk: found.OnDisk}, err
	}
	return protocol.Usage{
		Bytes: inside.Used, Inodes: inside.Inodes - inside.FreeInodes, Limit: inside.Used + inside.Free,
		InodeLimit: inside.Inodes, OnDisk: found.OnDisk,
	}, err
}

// pacer counts elapsed time and not processor time, so it also leaves a slow disk to others.
type pacer struct {
	ctx    context.Context
	began  time.Time
	worked time.Duration
}

func (p *pacer) step() error {
	if elapsed := time.Since(p.began); elapsed >= workSlice {
		kube.Sleep(p.ctx, pauseFactor*elapsed)
		p.began, p.worked = time.Now(), p.worked+elapsed
	}
	return p.ctx.Err()
}

// RootUsage adds up the last measurements of a root. A volume that has not been measured yet adds no bytes.
func (m *Meter) RootUsage(root *roots.Root) (used trash.RootUsage) {
	for _, name := range m.names(root, func(measurement) bool { return true }) {
		known := m.get(name)
		usage := cmp.Or(known.usage, &protocol.Usage{})
		bytes := cmp.Or(usage.OnDisk, usage.Bytes)
		if known.item != "" {
			used.Trash += bytes
			used.TrashItems++
			continue
		} else if known.orphan {
			used.Orphans += bytes
			used.OrphanItems++
		}
		if used.Volumes += bytes; bytes > used.LargestBytes {
			used.Largest, used.LargestBytes = known.path, bytes
		}
	}
	return used
}
