// Package report turns a cluster's state into what the verbs status and volumes print. It does no I/O.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// ListResources are those that List reads.
var ListResources = []string{
	cluster.Claims, cluster.Volumes, cluster.Pods, cluster.Nodes, cluster.Reports, cluster.Leases, cluster.Endpoints,
}

// Listing is what the verb volumes prints.
type Listing struct {
	// The entries that are described below.
	Volumes []Volume `json:"volumes"`
	Disks   []Disk   `json:"disks"`
	// What is missing from the listing, as sentences and as the resources that could not be listed.
	Notes  []string      `json:"notes"`
	Unseen []cluster.Gap `json:"unseen"`
}

// Volume is a PV, an item of the trash or an orphan. Its fields are empty or null for what is unknown.
type Volume struct {
	// The claim, and the PV's name or the ID of data that has none.
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	Volume    string `json:"volume"`

	Status string `json:"status"`          // the PV's phase, `Trashed` or `Orphaned`
	Kind   string `json:"kind"`            // `directory`, `sized` or `block`
	Class  string `json:"class,omitempty"` // absent for trash and orphans
	// Where the data is. Trash has no path.
	Node string `json:"node"`
	Path string `json:"path"`
	// The request, and the last measurement.
	Requested  int64  `json:"requestedBytes"`
	Used       *int64 `json:"usedBytes"`
	UsedInodes *int64 `json:"usedInodes"`
	// Why the volume was not measured in full: `partial`, `unreadable`, `missing`, `other-root`, `not-mounted` or
	// `mount-point`.
	Problem string    `json:"problem,omitempty"`
	Pods    []string  `json:"pods"`    // the pods that use the claim
	Created time.Time `json:"created"` // when the volume was created
	// When the volume entered the trash, and when it is purged.
	Deleted    time.Time `json:"deleted,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
	Held       bool      `json:"held,omitempty"`       // the cluster refers to this trash, so it does not expire
	MayGoEarly bool      `json:"mayGoEarly,omitempty"` // this trash is likely to be purged before it expires

	Shared bool `json:"shared,omitempty"` // the volume is in the shared root, and has no node

	// The snapshot that the claim is, or is a part of, its source claim, and the time of its data.
	Snapshot     string    `json:"snapshot,omitempty"`
	SnapshotOf   string    `json:"snapshotOf,omitempty"`
	SnapshotTime time.Time `json:"snapshotTime,omitzero"`
	// The command that replaced or moved these old contents.
	SupersededBy string `json:"supersededBy,omitempty"`

	// What a sized volume's filesystem can hold.
	Limit      int64 `json:"limitBytes,omitempty"`
	InodeLimit int64 `json:"limitInodes,omitempty"`
	OnDisk     int64 `json:"onDiskBytes,omitempty"` // the space that a sized volume's image uses
	Full       bool  `json:"nearlyFull,omitempty"`  // 90% of a sized volume's bytes or inodes are used
}

// The values of Volume.Kind.
const (
	Directory = "directory"
	Sized     = "sized" // with a filesystem
	Block     = "block"
)

// The statuses of data that has no PV.
const (
	Trashed  = "Trashed"
	Orphaned = "Orphaned"
)

// Place returns what a table shows in the column for the node, or "".
func (v Volume) Place() string {
	if v.Shared {
		return "(shared)"
	}
	return v.Node
}

// HasPV is false for trash and orphans.
func (v Volume) HasPV() bool { return v.Status != Trashed && v.Status != Orphaned }

// Disk is one root of one node.
type Disk struct {
	Node string `json:"node"` // the root's node, or the one that manages the shared root
	protocol.Disk
	Fault string `json:"fault,omitempty"` // the `problem` as one text
	Full  bool   `json:"nearlyFull"`      // 90% of the bytes or inodes are used
	Stale bool   `json:"stale"`           // the agent is not running
}

// disksOf returns the roots that an agent has reported.
func disksOf(s *cluster.State, agent cluster.Agent) []Disk {
	disks := []Disk{}
	for _, disk := range agent.Inventory.Disks {
		disk.Problem.Cure = s.ForInstaller(disk.Problem.Cure)
		disks = append(disks, Disk{agent.Node, disk, disk.Problem.Error(), disk.NearlyFull(), agent.Away})
	}
	return disks
}

type lister struct {
	*cluster.State
	listing Listing
}

// List lists the volumes of a namespace, or with "" of all namespaces. A PV whose claim is gone is
// listed too, since it still takes space. selector is for the claims' labels, and data without a claim has no labels.
func List(s *cluster.State, namespace string, selector labels.Selector) Listing {
	l := lister{s, Listing{Volumes: []Volume{}, Disks: []Disk{}, Notes: []string{}, Unseen: s.GapsFor(namespace)}}
	for _, agent := range l.Agents {
		l.addDisks(agent)
	}
	claimed := map[string]bool{}
	var unbound, others int
	withUnclaimed := selector.Matches(labels.Set{})
	for _, claim := range s.Claims {
		pv := s.PVsByName[claim.Spec.VolumeName]
		switch {
		case namespace != "" && claim.Namespace != namespace:
		case !selector.Matches(labels.Set(claim.Labels)):
			claimed[claim.Spec.VolumeName] = true
		case claim.Status.Phase != v1.ClaimBound:
			unbound++
		case pv == nil && s.Setup.Serves(claim.Annotations[volume.AnnProvisioner]), pv != nil && s.Setup.ServesPV(pv):
			claimed[claim.Spec.VolumeName] = true
			l.add(l.volumeOf(claim), pv)
		default:
			others++
		}
	}
	for _, pv := range s.Volumes {
		ref := cmp.Or(pv.Spec.ClaimRef, &v1.ObjectReference{})
		chosen := withUnclaimed && (namespace == "" || ref.Namespace == namespace)
		if chosen && s.Setup.ServesPV(pv) && !claimed[pv.Name] {
			l.add(Volume{
				Namespace: ref.Namespace, Claim: ref.Name, Volume: pv.Name, Class: pv.Spec.StorageClassName,
				Status:    string(pv.Status.Phase),
				Requested: volume.Bytes(*pv.Spec.Capacity.Storage()), Pods: []string{},
				Created: pv.CreationTimestamp.UTC(),
			}, pv)
		}
	}
	if withUnclaimed {
		l.addLeftovers(namespace)
	}
	if !s.Sees(cluster.Reports, "") && len(l.Agents) == 0 {
		l.note("You may not read the agents' status, so used space, trash, orphans and disks are not shown.")
	}
	if s.LacksManager() {
		l.note(
			"No agent has the shared root open, so its usage, trash and orphans are unknown. `storage-provisioner doctor` says why.")
	}
	slices.SortStableFunc(l.listing.Volumes, func(a, b Volume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim))
	})
	if unbound > 0 {
		l.note("Not listed: %s with no volume. `storage-provisioner doctor` says why.", text.Count(unbound, "claim"))
	}
	if others > 0 {
		l.note("Not listed: %s with another provisioner's volume or a manually created PV.",
			text.Count(others, "claim"))
	}
	return l.listing
}

func (l *lister) volumeOf(claim *v1.PersistentVolumeClaim) Volume {
	provisioner := claim.Annotations[volume.AnnProvisioner]
	v := Volume{
		Namespace: claim.Namespace, Claim: claim.Name, Volume: claim.Spec.VolumeName,
		Class: storagehelpers.GetPersistentVolumeClaimClass(claim), Status: string(v1.ClaimBound),
		Requested: volume.Bytes(*volume.Requested(claim)), Created: claim.CreationTimestamp.UTC(),
		Kind:   kindOf(provisioner == volume.SizedProvisioner, volume.IsBlock(claim)),
		Shared: provisioner == volume.SharedProvisioner,
	}
	if v.SnapshotOf = claim.Annotations[volume.AnnSnapshotOf]; v.SnapshotOf != "" {
		v.Snapshot, v.SnapshotTime = volume.SnapshotName(claim), volume.SnapshotTime(claim)
	}
	if claim.DeletionTimestamp != nil {
		v.Status = "Terminating"
	}
	if l.Sees(cluster.Pods, claim.Namespace) {
		v.Pods = []string{}
	}
	// A user who may not read PVs learns the node from the claim, or from a pod, which can run only on its volume's
	// node.
	v.Node = claim.Annotations[volume.AnnSelectedNode]
	for _, pod := range l.PodsByClaim[cluster.Key(claim)] {
		if !placement.Finished(pod) {
			v.Pods = append(v.Pods, pod.Name)
		}
		if pod.Status.Phase == v1.PodRunning {
			v.Node = pod.Spec.NodeName
		}
	}
	return v
}

// add lists a volume. pv is nil if the user may not read PVs.
func (l *lister) add(v Volume, pv *v1.PersistentVolume) {
	if pv == nil {
		pv = &v1.PersistentVolume{}
		pv.Name = v.Volume
	} else {
		summary := l.Setup.SummarizePV(pv)
		v.Kind = kindOf(summary.IsSized(), summary.VolumeMode == v1.PersistentVolumeBlock)
		v.Node, v.Path, v.Shared = summary.Location.String(), summary.Dir, summary.Shared
	}
	if agent := l.Agents.Of(pv); agent == nil {
		if !v.Shared && l.Sees(cluster.Reports, "") && l.Sees(cluster.Endpoints, protocol.LockNamespace) {
			l.note(
				"The usage of some volumes is unknown, since they name no node, or no agent has reported from theirs.")
		}
	} else if used, measured := agent.Inventory.Volumes[v.Volume]; measured {
		v.Node = agent.Node
		l.setUsage(&v, used)
	} else if agent.InventoryErr == nil && !agent.Away && agent.Inventory.Omitted == 0 { // or else addDisks says why
		l.note(
			"Some volumes have not been measured yet. A new volume takes some seconds, and one with very many files takes minutes. A volume outside the working roots is never measured.")
	}
	if v.Shared {
		v.Node = ""
	}
	l.listing.Volumes = append(l.listing.Volumes, v)
}

func (l *lister) setUsage(v *Volume, used protocol.Usage) {
	v.Problem, v.OnDisk = used.Problem, used.OnDisk
	if used.Known() {
		v.Used, v.UsedInodes = &used.Bytes, &used.Inodes
		v.Limit, v.InodeLimit, v.Full = used.Limit, used.InodeLimit, used.Filesystem().NearlyFull()
	}
	if used.Problem == protocol.NotMounted && v.HasPV() {
		l.note(
			"A sized volume that is not mounted keeps its data, but no pod can start with it. `storage-provisioner doctor` says why.")
	}
	if used.Warning == volume.CodeVolumeConflict {
		l.note("PV %s points at a directory that holds other data. `storage-provisioner doctor` says what to do.",
			v.Volume)
	}

}

// addLeftovers lists the trash and the orphans, newest first.
func (l *lister) addLeftovers(namespace string) {
	for _, left := range placement.Search(l.Inventories, func(left protocol.Located) bool {
		return namespace == "" || left.Namespace == namespace
	}) {
		size, _ := resource.ParseQuantity(left.Size)
		v := Volume{
			Namespace: left.Namespace, Claim: left.ClaimName(), Volume: left.Volume, Status: Orphaned, Node: left.Node,
			Path:      left.Path,
			Requested: volume.Bytes(size), Pods: []string{}, Created: left.Created, Deleted: left.Deleted,
			Expires: left.Expires,
			Kind:    kindOf(left.Image.Size != 0, left.Image.IsBlock()), SupersededBy: left.Superseded.By,
		}
		if left.Shared {
			v.Node, v.Shared = "", true
		}
		if left.Trashed() {
			v.Status, v.Held, v.MayGoEarly = Trashed, left.Expires.IsZero() && left.NotRestorable == "", left.MayGoEarly
		}
		if left.Usage != nil {
			l.setUsage(&v, *left.Usage)
		}
		l.noteLeftover(left)
		l.listing.Volumes = append(l.listing.Volumes, v)
	}
}

func (l *lister) noteLeftover(left protocol.Located) {
	switch {
	case left.LostClaim != "":
		l.note(
			"%s is kept in the trash for the Lost claim %s/%s. `storage-provisioner restore` gives the data back to that claim.",
			left.Volume, left.Namespace, left.LostClaim)
	case left.NotRestorable != "":
		l.note("%s cannot be restored. %s", left.Volume, left.NotRestorable)
	case left.Trashed() && left.NotDiscardable != "":
		l.note("%s", left.NotDiscardable)
	case left.MayGoEarly:
		l.note(
			"A disk on node %s is over 80%% full, so its largest trash is likely to be deleted for good ten minutes after the deletion.",
			left.Node)
	}
}

// addDisks lists an agent's disks, and notes what its inventory lacks.
func (l *lister) addDisks(agent cluster.Agent) {
	l.listing.Disks = append(l.listing.Disks, disksOf(l.State, agent)...)
	if agent.Stock {
		l.note(
			"With the permissions of minikube's built-in addon, only node %s is measured, so other nodes' disks and volumes have no figures.",
			agent.Node)
	}
	switch {
	case agent.InventoryErr != nil:
		l.note("Usage on node %s is unknown: %v.", agent.Node, agent.InventoryErr)
	case agent.Away:
		l.note("The agent on node %s is not running. Its figures last changed %s ago.",
			agent.Node, l.Age(agent.Inventory.Time))
	}
	if agent.Inventory.Incomplete {
		l.note(
			"The list from node %s lacks some trash or orphans, because they are too many or a root does not respond. In a working root, restore and discard still find them, by asking the agent.",
			agent.Node)
	}
	if n := agent.Inventory.Omitted; n > 0 {
		l.note(
			"Node %s has too many volumes to list them all, so its agent leaves out the smallest %d. Its metrics have them all.",
			agent.Node, n)
	}
}

func (l *lister) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(l.listing.Notes, note) {
		l.listing.Notes = append(l.listing.Notes, note)
	}
}

func kindOf(isSized, isBlock bool) string {
	switch {
	case !isSized:
		return Directory
	case isBlock:
		return Block
	}
	return Sized
}
