//go:build linux

package monitor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const metricPrefix = "storage_provisioner_"

// Operation is a value of the label "operation".
type Operation string

// The values of Operation.
const (
	Provision Operation = "provision"
	CreatePV  Operation = "create_pv"
	Reclaim   Operation = "reclaim"
	Expand    Operation = "expand"
	Clone     Operation = "clone" // includes snapshots, which are clones
	Restore   Operation = "restore"
	Export    Operation = "export"
	Import    Operation = "import"
	Move      Operation = "move"    // counted on the old node and on the new node
	Replace   Operation = "replace" // rollback, restore --replace and import --replace
	Discard   Operation = "discard"
	Mount     Operation = "mount" // only failures are counted, because each round checks every mount
)

// Operations counts and times the agent's work.
type Operations struct {
	attempts, errors *prometheus.CounterVec
	seconds          *prometheus.HistogramVec
}

// NewOperations adds the counters to registry.
func NewOperations(registry prometheus.Registerer) *Operations {
	labels := []string{"operation"}
	o := &Operations{
		attempts: prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "operations_total", Help: "Number of attempts at an operation, including the attempts that failed."}, labels),
		errors:   prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "operation_errors_total", Help: "Number of attempts at an operation that failed or were refused."}, labels),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: metricPrefix + "operation_duration_seconds", Help: "Time that an attempt at an operation took, in seconds.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}, labels),
	}
	// Prometheus sees a counter's first increase only if the series began at zero.
	for _, name := range []Operation{Provision, CreatePV, Reclaim, Expand, Clone, Restore, Export, Import, Move, Replace, Discard, Mount} {
		o.attempts.WithLabelValues(string(name))
		o.errors.WithLabelValues(string(name))
		o.seconds.WithLabelValues(string(name))
	}
	registry.MustRegister(o.attempts, o.errors, o.seconds)
	return o
}

// Count counts one attempt, and returns err.
func (o *Operations) Count(name Operation, began time.Time, err error) error {
	o.attempts.WithLabelValues(string(name)).Inc()
	o.seconds.WithLabelValues(string(name)).Observe(time.Since(began).Seconds())
	if err != nil && !kube.IsStaleWrite(err) {
		o.errors.WithLabelValues(string(name)).Inc()
	}
	return err
}

// CountRefusal counts a failed attempt that has no duration.
func (o *Operations) CountRefusal(name Operation) {
	o.attempts.WithLabelValues(string(name)).Inc()
	o.errors.WithLabelValues(string(name)).Inc()
}

// gauges is a collector whose values are read for each scrape.
type gauges func(gauge func(name, help string, labels ...string) func(value int64, labelValues ...string))

// Describe sends nothing, since the series come and go with the claims.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	g(func(name, help string, labels ...string) func(int64, ...string) {
		desc := prometheus.NewDesc(metricPrefix+name, help, labels, nil)
		return func(value int64, labelValues ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labelValues...)
		}
	})
}

// RootGauges collects the sizes of the roots' filesystems.
func RootGauges(all *roots.Set) prometheus.Collector {
	return gauges(func(gauge func(string, string, ...string) func(int64, ...string)) {
		for _, root := range all.All {
			if found, path := root.LastDisk(), root.Path; found.Size > 0 {
				gauge("root_size_bytes", "Size of the root's filesystem, in bytes.", "root")(found.Size, path)
				gauge("root_free_bytes", "Free space on the root's filesystem, in bytes. Space that is reserved for the superuser does not count.", "root")(found.Free, path)
				gauge("root_inodes", "Number of inodes on the root's filesystem.", "root")(found.Inodes, path)
				gauge("root_free_inodes", "Number of free inodes on the root's filesystem.", "root")(found.FreeInodes, path)
			}
		}
	})
}

// LeftoverGauges collects the size of each open root's trash and orphans. It reads the Meter's last figures, and not the disk.
func LeftoverGauges(tracker *Tracker) prometheus.Collector {
	return gauges(func(gauge func(string, string, ...string) func(int64, ...string)) {
		for _, root := range tracker.Roots.All {
			// A zero would claim that there is nothing, when the root has only not been read.
			if !tracker.Inventory.IsReady() || root.Store() == nil {
				continue
			}
			trashed, orphaned := tracker.Meter.leftoverTotals(root)
			gauge("trash_bytes", "Disk space that the volumes in the root's trash use, in bytes.", "root")(trashed.bytes, root.Path)
			gauge("trash_volumes", "Number of volumes in the root's trash.", "root")(trashed.volumes, root.Path)
			gauge("orphan_bytes", "Disk space that the root's orphans use, in bytes. An orphan is a volume's data that has no PersistentVolume.", "root")(orphaned.bytes, root.Path)
			gauge("orphan_volumes", "Number of orphans in the root.", "root")(orphaned.volumes, root.Path)
		}
	})
}

// VolumeGauges collects whether the agent leads, and the figures of each Bound volume on its node.
func VolumeGauges(caches *kube.Caches, meter *Meter, node string, leads func() bool) prometheus.Collector {
	return gauges(func(gauge func(string, string, ...string) func(int64, ...string)) {
		var leader int64
		if leads() {
			leader = 1
		}
		gauge("leader", "1 if this agent is the leader, and 0 otherwise.", "node")(leader, node)

		labels := []string{"namespace", "persistentvolumeclaim", "persistentvolume"}
		requested := gauge("volume_requested_bytes", "Storage that the claim requests, in bytes.", labels...)
		bytes := gauge("volume_used_bytes", "Space that the claim's volume used when it was last measured, in bytes.", labels...)
		inodes := gauge("volume_used_inodes", "Number of inodes that the claim's volume used when it was last measured.", labels...)
		for _, pv := range kube.All[volume.PV](caches.Volumes) {
			claim, known := caches.BoundClaim(pv), meter.get(pv.Name)
			if claim == nil || known.root == nil {
				continue
			}
			requested(volume.Bytes(claim.Request), claim.Namespace, claim.Name, pv.Name)
			if known.usage != nil && known.usage.Known() {
				bytes(known.usage.Bytes, claim.Namespace, claim.Name, pv.Name)
				inodes(known.usage.Inodes, claim.Namespace, claim.Name, pv.Name)
			}
		}
	})
}
