// Package doctor explains why claims are stuck, for any provisioner. It turns a cluster.State into findings and
// does no I/O. Start reading at the type findings in report.go, and then at checkBinding in claims.go.
package doctor

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// gracePeriod is how long Kubernetes or a provisioner may take before the wait counts as a problem.
	gracePeriod = 30 * time.Second
	// backlogGracePeriod replaces gracePeriod while a backlog is being worked off. The controller manager binds about
	// seven claims a second.
	backlogGracePeriod = 5 * time.Minute
)

// Options select the claims to report on, and say how to write the suggested commands.
type Options struct {
	Namespace string // "" for all
	Claim     string // "" for all

	Program      []string // the command line that runs this program
	ClusterFlags []string // --kubeconfig and --context, so that suggested commands reach the same cluster
}

// diagnosis is one run of doctor.
type diagnosis struct {
	*cluster.State
	options Options

	// A user who may read only a namespace can list none of these resources.
	seesPVs, seesClasses, seesNodes, seesReports bool

	running      cluster.Agents                    // the agents that are not Away
	held         []protocol.Located                // the leftovers that are kept for a claim or a PV, newest first
	claims       map[string]*claimCheck            // by namespace/name
	bound        []*claimCheck                     // the Bound claims whose PV is known
	bindablePVs  map[string][]*v1.PersistentVolume // by volume.BindingKey
	helperPods   map[string][]*v1.Pod              // by the PV in the pod's name
	provisioners map[string]*provisioner

	// copiedRoots has the nodes by the ID of a root that they share. It leaves out the agents that are not running,
	// whose disks may have moved to another node.
	copiedRoots map[string][]string

	allEvents    history
	eventsOf     map[types.UID]history
	helperEvents map[string]history // by the PV in the name of the event's pod

	// defaultClass is the class that Kubernetes gives to a claim that names none. recommendedClass is the class that
	// cures suggest as the default. Either may be nil.
	defaultClass, recommendedClass *storagev1.StorageClass
}

// Diagnose checks the whole cluster, and reports the findings that options select.
func Diagnose(s *cluster.State, options Options) Report {
	d := newDiagnosis(s, options)
	return d.report(slices.Concat(
		each(s.Claims, d.checkClaim),
		each(d.bound, (*claimCheck).checkAgentWarning),
		each(s.Pods, d.checkPod),
		each(s.StatefulSets, d.checkStatefulSet),
		each(s.Snapshots, d.checkSnapshot),
		d.checkSnapshotAPI(),
		each(s.Volumes, d.checkPV),
		d.checkLeftFinalizers(),
		each(s.Classes, d.checkClass),
		d.checkDefaults(),
		d.checkOvercommit(),
		each(d.running, d.checkRoots),
		each(s.Agents, checkSharedRoot),
		each(s.Yielded, d.checkTakenOver),
		each(d.allEvents, d.checkPastWarning),
	))
}

func newDiagnosis(s *cluster.State, options Options) *diagnosis {
	d := &diagnosis{
		State: s, allEvents: readEvents(s), options: options,
		seesPVs: s.Sees(cluster.Volumes, ""), seesClasses: s.Sees(cluster.Classes, ""),
		seesNodes: s.Sees(cluster.Nodes, ""), seesReports: s.Sees(cluster.Reports, ""),
		running: filter(s.Agents, isRunning),
		claims:  map[string]*claimCheck{}, provisioners: map[string]*provisioner{},
		bindablePVs:  indexBy(s.Volumes, volume.BindingKey),
		helperPods:   indexBy(s.Pods, func(pod *v1.Pod) string { return pvName.FindString(pod.Name) }),
		defaultClass: volume.DefaultClass(s.Classes),
	}
	d.held = placement.Search(s.Inventories, func(left protocol.Located) bool {
		return left.HeldByPV || left.LostClaim != "" || left.HeldFor != "" && !s.Agents.On(left.Node).Away
	})
	d.copiedRoots = protocol.DuplicateRootIDs(d.running.Inventories(nil))
	d.eventsOf = indexBy(d.allEvents, func(e *event) types.UID { return e.InvolvedObject.UID })
	d.helperEvents = indexBy(filter(d.allEvents, func(e *event) bool { return e.InvolvedObject.Kind == "Pod" }),
		func(e *event) string { return pvName.FindString(e.InvolvedObject.Name) })
	for _, claim := range s.Claims {
		c := d.newClaimCheck(claim)
		if d.claims[c.key] = c; c.isBound() && c.pv != nil {
			d.bound = append(d.bound, c)
		}
	}
	d.recommendedClass = d.recommendClass(&v1.PersistentVolumeClaim{})
	return d
}

// isRunning is false for the zero Agent too.
func isRunning(agent cluster.Agent) bool { return agent.Node != "" && !agent.Away }

func (d *diagnosis) isWithin(period time.Duration, then time.Time) bool {
	return d.Now.Sub(then) < period
}

func (d *diagnosis) isRecent(then time.Time) bool { return d.isWithin(gracePeriod, then) }

func (d *diagnosis) isNew(object metav1.Object) bool {
	return d.isRecent(object.GetCreationTimestamp().Time)
}

func (d *diagnosis) ageOf(object metav1.Object) string {
	return d.Age(object.GetCreationTimestamp().Time)
}

// filter returns nil if no item is kept.
func filter[S ~[]T, T any](items S, keep func(T) bool) S { return placement.Filter(items, keep) }

// find returns the first item that matches, or the zero value.
func find[T any](items []T, matches func(T) bool) (found T) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i]
	}
	return found
}

func indexBy[S ~[]T, T any, K comparable](items S, keyOf func(T) K) map[K]S {
	index := map[K]S{}
	for _, item := range items {
		key := keyOf(item)
		index[key] = append(index[key], item)
	}
	return index
}
