//go:build linux

package monitor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const metricPrefix = "storage_provisioner_"

// Operation is a value of the label "operation".
type Operation = string

// The values of Operation.
const (
	// Preparing a new claim's volume, and creating its PV. A refused claim is a failure.
	Provision Operation = "provision"
	CreatePV  Operation = "create_pv"
	// Reclaiming a deleted claim's volume, and expanding a volume.
	Reclaim Operation = "reclaim"
	Expand  Operation = "expand"
	// Copying a volume for a clone or a snapshot.
	Clone Operation = "clone"
	// Giving trash or an orphan to a claim, which is also the last step of an import.
	Restore Operation = "restore"
	// Those commands, once for each volume. Both nodes count a move. An interrupted transfer is no failure.
	Export  Operation = "export"
	Import  Operation = "import"
	Move    Operation = "move"
	Discard Operation = "discard"
	// `rollback`, and any command with `--replace`.
	Replace Operation = "replace"
	// Mounting an existing sized volume. Only failures are counted.
	Mount Operation = "mount"
)

// Operations counts and times the agent's work.
type Operations struct {
	attempts, errors *prometheus.CounterVec
	seconds          *prometheus.HistogramVec
}

// NewOperations adds the counters to registry.
func NewOperations(registry prometheus.Registerer) *Operations {
	metrics, labels := promauto.With(registry), []string{"operation"}
	o := &Operations{
		attempts: metrics.NewCounterVec(
			prometheus.CounterOpts{
				Name: metricPrefix + "operations_total",
				Help: "Number of attempts at an operation, including the attempts that failed.",
			}, labels),
		errors: metrics.NewCounterVec(
			prometheus.CounterOpts{
				Name: metricPrefix + "operation_errors_total",
				Help: "Number of attempts at an operation that failed or were refused.",
			}, labels),
		seconds: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name:    metricPrefix + "operation_duration_seconds",
			Help:    "Time that an attempt at an operation took, in seconds.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}, labels),
	}
	// Prometheus sees a counter's first increase only if the series began at zero.
	for _, name := range []Operation{
		Provision, CreatePV, Reclaim, Expand, Clone, Restore, Export, Import, Move, Replace, Discard, Mount,
	} {
		o.attempts.WithLabelValues(name)
		o.errors.WithLabelValues(name)
		o.seconds.WithLabelValues(name)
	}

	return o
}

// Count counts one attempt, and returns err.
func (o *Operations) Count(name Operation, began time.Time, err error) error {
	o.attempts.WithLabelValues(name).Inc()
	o.seconds.WithLabelValues(name).Observe(time.Since(began).Seconds())
	if err != nil && !kube.IsStaleWrite(err) {
		o.errors.WithLabelValues(name).Inc()
	}
	return err
}

// CountRefusal counts a failed attempt that has no duration.
func (o *Operations) CountRefusal(name Operation) {
	o.attempts.WithLabelValues(name).Inc()
	o.errors.WithLabelValues(name).Inc()
}

// gauges returns a function that sends gauges which all have the same labels.
func gauges(out chan<- prometheus.Metric, labels prometheus.Labels) func(name, help string, value int64) {
	return func(name, help string, value int64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, labels),
			prometheus.GaugeValue, float64(value))
	}
}

// RootGauges collects the sizes of the roots' filesystems.
func RootGauges(all *roots.Set) prometheus.CollectorFunc {
	return func(out chan<- prometheus.Metric) {
		for _, root := range all.All {
			if disk, gauge := root.LastDisk(), gauges(out, prometheus.Labels{"root": root.Path}); disk.Size > 0 {
				gauge("root_size_bytes", "Size of the root's filesystem, in bytes.", disk.Size)
				gauge("root_free_bytes",
					"Free space on the root's filesystem, in bytes. Space that is reserved for the superuser does not count.",
					disk.Free)
				gauge("root_inodes", "Number of inodes on the root's filesystem.", disk.Inodes)
				gauge("root_free_inodes", "Number of free inodes on the root's filesystem.", disk.FreeInodes)
			}
		}
	}
}

// Gauges collects whether the agent leads, and the figures of the trash, the orphans and the Bound volumes on its node.
// It reads the Meter's last figures, and not the disk.
func (t *Tracker) Gauges(leads func() bool) prometheus.CollectorFunc {
	return func(out chan<- prometheus.Metric) {
		var leader int64
		if leads() {
			leader = 1
		}
		gauges(out, prometheus.Labels{"node": t.ThisNode.Name})("leader",
			"1 if this agent is the leader, and 0 otherwise.", leader)
		for _, root := range t.Roots.All {
			// A zero would claim that there is nothing, when the root has only not been read.
			if t.Inventory.IsReady() && root.Store() != nil {
				used, gauge := t.Meter.RootUsage(root), gauges(out, prometheus.Labels{"root": root.Path})
				gauge("trash_bytes", "Disk space that the volumes in the root's trash use, in bytes.", used.Trash)
				gauge("trash_volumes", "Number of volumes in the root's trash.", used.TrashItems)
				gauge("orphan_bytes",
					"Disk space that the root's orphans use, in bytes. An orphan is a volume's data that has no PersistentVolume.",
					used.Orphans)
				gauge("orphan_volumes", "Number of orphans in the root.", used.OrphanItems)
			}
		}
		for _, pv := range kube.All[volume.PV](t.Volumes) {
			claim, known := t.BoundClaim(pv), t.Meter.get(pv.Name)
			if claim == nil || known.root == nil {
				continue
			}
			gauge := gauges(out,
				prometheus.Labels{
					"namespace": claim.Namespace, "persistentvolumeclaim": claim.Name, "persistentvolume": pv.Name,
				})
			gauge("volume_requested_bytes", "Storage that the claim requests, in bytes.", volume.Bytes(claim.Request))
			if known.usage != nil && known.usage.Known() {
				gauge("volume_used_bytes", "Space that the claim's volume used when it was last measured, in bytes.",
					known.usage.Bytes)
				gauge("volume_used_inodes", "Number of inodes that the claim's volume used when it was last measured.",
					known.usage.Inodes)
			}
		}
	}
}
