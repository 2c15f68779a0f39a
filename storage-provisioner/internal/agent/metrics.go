//go:build linux

package agent

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
)

const metricPrefix = "storage_provisioner_"

// The values of the label "operation".
const (
	opProvision = "provision"
	opCreatePV  = "create_pv"
	opReclaim   = "reclaim"
	opExpand    = "expand"
	opClone     = "clone"
	opRestore   = "restore"
)

// operations counts and times the agent's work.
type operations struct {
	attempts, errors *prometheus.CounterVec
	seconds          *prometheus.HistogramVec
}

func newOperations() operations {
	labels := []string{"operation"}
	o := operations{
		attempts: prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "operations_total", Help: "Attempts, whether or not they failed."}, labels),
		errors:   prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "operation_errors_total", Help: "Attempts that failed or were refused."}, labels),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: metricPrefix + "operation_duration_seconds", Help: "How long an attempt took.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}, labels),
	}
	// A series that begins at zero shows its first rise.
	for _, name := range []string{opProvision, opCreatePV, opReclaim, opExpand, opClone, opRestore} {
		o.attempts.WithLabelValues(name)
		o.errors.WithLabelValues(name)
		o.seconds.WithLabelValues(name)
	}
	return o
}

// count returns err. Work that turned out to be done already is not counted.
func (o operations) count(name string, began time.Time, err error) error {
	if _, ignored := errors.AsType[*controller.IgnoredError](err); ignored {
		return err
	}
	o.attempts.WithLabelValues(name).Inc()
	o.seconds.WithLabelValues(name).Observe(time.Since(began).Seconds())
	if err != nil && !kube.IsStaleWrite(err) {
		o.errors.WithLabelValues(name).Inc()
	}
	return err
}

// refuse counts an attempt that took no time worth recording.
func (o operations) refuse(name string) {
	o.attempts.WithLabelValues(name).Inc()
	o.errors.WithLabelValues(name).Inc()
}

// state is the gauges, which are read afresh for each scrape.
type state struct{ agent *agent }

// Describe sends nothing, since the series come and go with the claims.
func (state) Describe(chan<- *prometheus.Desc) {}

func (s state) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, labels ...string) func(int64, ...string) {
		desc := prometheus.NewDesc(metricPrefix+name, help, labels, nil)
		return func(value int64, values ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), values...)
		}
	}
	a := s.agent
	for _, d := range a.disks {
		if found, err := store.FilesystemAt(d.root); err == nil {
			gauge("root_size_bytes", "The size of a root's filesystem.", "root")(found.Size, d.root)
			gauge("root_free_bytes", "What is free there, without what is reserved for root.", "root")(found.Free, d.root)
			gauge("root_inodes", "The inodes that it has.", "root")(found.Inodes, d.root)
			gauge("root_free_inodes", "The inodes that are free there.", "root")(found.FreeInodes, d.root)
		}
	}
	if !a.synced.Load() {
		return
	}
	var leads int64
	if a.role.Leads() {
		leads = 1
	}
	gauge("leader", "1 if this agent leads.", "node")(leads, a.node.Name)

	labels := []string{"namespace", "persistentvolumeclaim", "persistentvolume"}
	requested := gauge("volume_requested_bytes", "What a claim asks for.", labels...)
	bytes := gauge("volume_used_bytes", "What a claim's volume takes on its disk.", labels...)
	inodes := gauge("volume_used_inodes", "The inodes that it takes.", labels...)
	for name, g := range a.meter.all {
		claim := g.claim(a.caches)
		if claim == nil {
			continue
		}
		requested(claim.Spec.Resources.Requests.Storage().Value(), claim.Namespace, claim.Name, name)
		if g.usage != nil && g.usage.Known() {
			bytes(g.usage.Bytes, claim.Namespace, claim.Name, name)
			inodes(g.usage.Inodes, claim.Namespace, claim.Name, name)
		}
	}
}
