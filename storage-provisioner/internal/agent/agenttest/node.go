//go:build linux

// Package agenttest sets up one node for the unit tests of the agent's parts: a real root, and
// caches that the test fills. Whatever calls the API server is tested end to end instead.
package agenttest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	eventrecord "k8s.io/client-go/tools/record"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Node is the node "n1", with one root.
type Node struct {
	testing.TB
	Node     volume.Node
	Roots    *roots.Set
	Root     *roots.Root
	Store    *store.Store
	View     *view.View
	Recorder *eventrecord.FakeRecorder
	Events   *kube.Events
}

// NewNode returns a node under minikube's stock rights if onlyAgent is set, and otherwise under the addon's.
func NewNode(t testing.TB, onlyAgent bool) *Node {
	n := &Node{TB: t, Recorder: eventrecord.NewFakeRecorder(1000)}
	n.Node = volume.Node{Name: "n1", Labels: map[string]string{v1.LabelHostname: "n1"}, Roots: []string{t.TempDir()}}
	n.Roots, n.Events = roots.NewSet(n.Node.Roots, "n1", image.Host{}, "", nil), kube.NewEvents(n.Recorder)
	n.Root = n.Roots.All[0]
	t.Cleanup(func() {
		for _, opened := range n.Roots.Stores() {
			opened.Close()
		}
	})
	api, err := kube.NewAPI(&rest.Config{Host: "unused.invalid"})
	n.Must(err)
	n.View, err = view.New(api, n.Events, n.Node, onlyAgent, n.Roots)
	n.Must(err)
	n.View.MayServe = func(string) bool { return true }
	n.Store, err = n.Root.Open()
	n.Must(err)
	n.Must(
		n.View.Classes.GetStore().Add(
			&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "ours"}, Provisioner: volume.LocalProvisioner}))
	return n
}

// Must fails the test on an error.
func (n *Node) Must(err error) {
	if n.Helper(); err != nil {
		n.Fatal(err)
	}
}

// Claim caches a claim of the namespace "shop" that needs a volume, and that the controller manager has annotated.
func (n *Node) Claim(name string, changes ...func(*v1.PersistentVolumeClaim)) *volume.Claim {
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, UID: types.UID(fmt.Sprintf("%016x", rand.Uint64())),
		Annotations: map[string]string{volume.AnnProvisioner: volume.LocalProvisioner},
	}}
	claim.Spec.StorageClassName, claim.Spec.Resources.Requests = new("ours"),
		v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Mi")}
	for _, change := range changes {
		change(claim)
	}
	summary := volume.SummarizeClaim(claim)
	n.Must(n.View.Claims.GetStore().Add(summary))
	return summary
}

// Bound makes a volume with a committed record and a file "data", and caches its PV and its Bound claim.
func (n *Node) Bound(name string) *volume.PV {
	claim := *n.Claim(name)
	claim.VolumeName, claim.Phase, claim.Waiting = claim.PVName(), v1.ClaimBound, nil
	relative, err := n.Store.Create(claim.VolumeName, view.DescribeClaim(&claim, "n1", ""), []string{"shop/" + name},
		image.Access{Mode: 0o777, UID: -1, GID: -1}, image.Image{})
	pv := &volume.PV{
		Meta: volume.Meta{Name: claim.VolumeName, UID: "of-" + claim.UID}, Claim: claim.Meta, Class: "ours",
		Phase: v1.VolumeBound, DeletePolicy: true,
		Provisioner: volume.LocalProvisioner, RootID: n.Store.ID, Dir: n.Root.Path + "/" + relative,
		Location: volume.Location{Name: "n1"},
	}
	n.Must(
		errors.Join(err, n.Store.Commit(pv.Name), os.WriteFile(pv.Dir+"/data", []byte(pv.Name), 0o600),
			n.View.Claims.GetStore().Add(&claim), n.View.Volumes.GetStore().Add(pv)))
	return pv
}

// Orphan removes a PV and its claim from the caches, and leaves the data.
func (n *Node) Orphan(pv *volume.PV) *volume.PV {
	n.Must(
		errors.Join(n.View.Claims.GetStore().Delete(&volume.Claim{Meta: pv.Claim}),
			n.View.Volumes.GetStore().Delete(pv)))
	return pv
}

// Trash is Orphan for data that then goes to the trash.
func (n *Node) Trash(pv *volume.PV) *volume.PV {
	n.Must(n.Store.Trash(pv.Name, n.Root.Relative(pv.Dir)))
	return n.Orphan(pv)
}

// TakeEvents returns the events that have been sent since the last call.
func (n *Node) TakeEvents() (events []string) {
	for len(n.Recorder.Events) > 0 {
		events = append(events, <-n.Recorder.Events)
	}
	return events
}
