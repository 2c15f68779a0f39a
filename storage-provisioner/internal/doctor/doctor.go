// Package doctor says why claims are stuck, whoever their provisioner is. It turns a snapshot into
// findings and does no I/O. A claim's questions are asked in claims.go, in order.
package doctor

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// grace is how long Kubernetes or a provisioner is given before a wait counts as a fault.
	grace = 30 * time.Second
	// queueGrace is for one that is seen to be at work. The controller manager binds about seven claims a second.
	queueGrace = 5 * time.Minute
)

// Options say what to look at, and how to write commands.
type Options struct {
	Namespace string // "" for all
	Claim     string // "" for all

	Program      []string // how the user calls this one
	ClusterFlags []string // that chose the cluster, so that a cure goes to the same one
}

// exam is a snapshot with its indexes.
type exam struct {
	*clusterstate.State
	options Options

	claims   map[string]*v1.PersistentVolumeClaim
	volumes  map[string]*v1.PersistentVolume
	classes  map[string]*storagev1.StorageClass
	nodes    map[string]*v1.Node
	users    map[string][]*v1.Pod
	offers   map[string][]*v1.PersistentVolume
	tied     map[types.UID]*v1.PersistentVolume // by the claim that each is for
	lastMade map[string]time.Time               // by provisioner
	helpers  map[string]*v1.Pod
	events   events
	agents   clusterstate.Agents

	provisioners map[string]*provisioner
	// The class that Kubernetes gives to claims, and the one to send them to. Either may be nil.
	winner, best *storagev1.StorageClass
}

// Examine looks at the whole snapshot, and reports what options ask for.
func Examine(s *clusterstate.State, options Options) Report {
	e := &exam{
		State: s, options: options, provisioners: map[string]*provisioner{},
		claims: clusterstate.ByKey(s.Claims), volumes: clusterstate.ByKey(s.Volumes), classes: clusterstate.ByKey(s.Classes), nodes: clusterstate.ByKey(s.Nodes),
		users: s.PodsByClaim(), helpers: indexHelpers(s.Pods), events: indexEvents(s.Events), agents: s.Agents(),
	}
	e.indexVolumes()
	e.winner = volume.DefaultClass(s.Classes)
	e.best = e.bestClass()
	var found []Finding
	for _, claim := range s.Claims {
		found = append(found, about(clusterstate.Key(claim), e.checkClaim(claim))...)
	}
	for _, pod := range s.Pods {
		found = append(found, e.checkPod(pod)...)
	}
	for _, pv := range s.Volumes {
		found = append(found, e.checkReleased(pv)...)
	}
	found = append(found, e.checkClasses()...)
	found = append(found, e.checkDisks()...)
	return e.report(found)
}

func (e *exam) young(since time.Time) bool { return e.Now.Sub(since) < grace }

func say(format string, args ...any) []string { return []string{fmt.Sprintf(format, args...)} }
