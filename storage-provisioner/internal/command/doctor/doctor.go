// Package doctor explains why claims are stuck, for any provisioner. It turns a cluster.State into findings and
// does no I/O. Start reading at checkClaim in claims.go.
package doctor

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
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

// diagnosis is one run of doctor: the cluster's state, with indexes.
type diagnosis struct {
	*cluster.State
	options Options

	claims          map[string]*v1.PersistentVolumeClaim
	volumes         map[string]*v1.PersistentVolume
	nodes           map[string]*v1.Node
	podsByClaim     map[string][]*v1.Pod
	bindablePVs     map[string][]*v1.PersistentVolume
	pvByClaimUID    map[types.UID]*v1.PersistentVolume // by the UID in the PV's claimRef
	lastProvisioned map[string]time.Time               // by provisioner: the creation time of its newest PV
	helperPods      map[string]*v1.Pod
	events          events
	agents          cluster.Agents
	leftovers       map[string][]protocol.Located // by PV name
	oldCopies       map[string][]protocol.Located // what moves have left in the trash and is held there, by PV name

	provisioners map[string]*provisioner
	// defaultClass is the class that Kubernetes gives to a claim that names none. recommendedClass is the class that
	// cures suggest as the default. Either may be nil.
	defaultClass, recommendedClass *storagev1.StorageClass
}

// Diagnose checks the whole cluster, and reports the findings that options select.
func Diagnose(s *cluster.State, options Options) Report {
	d := &diagnosis{
		State: s, options: options, provisioners: map[string]*provisioner{},
		claims: cluster.ByKey(s.Claims), volumes: cluster.ByKey(s.Volumes), nodes: cluster.ByKey(s.Nodes),
		podsByClaim: s.PodsByClaim, helperPods: indexHelperPods(s.Pods), events: indexEvents(s.Events), agents: s.Agents,
	}
	d.indexVolumes()
	d.leftovers, d.oldCopies = indexLeftovers(d.agents), indexOldCopies(d.agents)
	d.defaultClass = volume.DefaultClass(s.Classes)
	d.recommendedClass = d.recommendClass(&v1.PersistentVolumeClaim{})
	var found []Finding
	for _, claim := range s.Claims {
		found = append(found, forClaim(cluster.Key(claim), d.withSelector(claim, d.checkClaim(claim)))...)
	}
	for _, pod := range s.Pods {
		found = append(found, d.checkPod(pod)...)
		found = append(found, d.checkSharedMount(pod)...)
		found = append(found, d.checkMounts(pod)...)
	}
	for _, set := range d.StatefulSets {
		found = append(found, d.checkStatefulSet(set)...)
	}
	for _, pv := range s.Volumes {
		found = append(found, d.checkReleased(pv)...)
		found = append(found, d.checkAgentWarning(pv)...)
	}
	found = append(found, d.checkLeftFinalizers()...)
	found = append(found, d.checkClasses()...)
	found = append(found, d.checkSettings()...)
	found = append(found, d.checkDisks()...)
	found = append(found, d.checkCopiedRoots()...)
	found = append(found, d.checkSharedRoot()...)
	found = append(found, d.checkTakenOver()...)
	found = append(found, d.checkPastWarnings()...)
	return d.report(found)
}

func (d *diagnosis) isRecent(since time.Time) bool { return d.Now.Sub(since) < gracePeriod }

func evidencef(format string, args ...any) []string { return []string{fmt.Sprintf(format, args...)} }

func reportedBy(node string) []string { return evidencef("The agent on node %s reports this.", node) }

func objectNames[T metav1.Object](objects []T) (names []string) {
	for _, object := range objects {
		names = append(names, object.GetName())
	}
	return names
}
