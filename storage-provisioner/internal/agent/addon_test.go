//go:build linux

package agent

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestWhichClaimsAnAgentOfTheAddonTakes(t *testing.T) {
	selecting := func(node string) func(*v1.PersistentVolumeClaim) {
		return func(claim *v1.PersistentVolumeClaim) { claim.Annotations[volume.AnnSelectedNode] = node }
	}
	restoring := func(dataNode string) func(*v1.PersistentVolumeClaim) {
		return func(claim *v1.PersistentVolumeClaim) {
			if claim.Annotations[volume.AnnRestoreFrom], claim.Annotations[volume.AnnSelectedNode] = "db", "n1"; dataNode != "" {
				claim.Annotations[volume.AnnPlaced] = volume.Placement(claim, dataNode)
			}
		}
	}
	plain := func(*v1.PersistentVolumeClaim) {}
	for name, c := range map[string]struct {
		change func(*v1.PersistentVolumeClaim)
		home   string
		want   bool
	}{
		"this node is home":            {plain, "n1", true},
		"another node is home":         {plain, "n2", false},
		"selected":                     {selecting("n1"), "n2", true},
		"another node selected":        {selecting("n2"), "n1", false},
		"for the leader to refuse":     {func(claim *v1.PersistentVolumeClaim) { claim.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }, "n1", false},
		"a restore that is not placed": {restoring(""), "n1", false},
		"a restore placed here":        {restoring("n1"), "n2", true},
		"a restore placed elsewhere":   {restoring("n2"), "n1", false},
	} {
		n := agenttest.NewNode(t, false)
		api, err := kube.NewAPI(&rest.Config{Host: "unused.invalid"})
		n.Must(err)
		a := NewAddon(rightsConfig{API: api, Node: n.Node, Roots: n.Roots, Caches: n.View.Caches}).(*addon)
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: n.Node.Labels}}
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
		home := protocol.Home(c.home)
		home.Namespace = api.Namespaces.Reports()
		n.Must(errors.Join(a.reporter.nodes.GetStore().Add(node), a.home.GetStore().Add(home)))
		if got := a.Takes(n.Claim("db", c.change).Waiting, n.View.OurClass("ours")); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
