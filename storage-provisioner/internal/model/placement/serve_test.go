package placement

import (
	"cmp"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestWhichClaimsAnAgentServes(t *testing.T) {
	const selected, restore, placed = volume.AnnSelectedNode, volume.AnnRestoreFrom, volume.AnnPlaced
	waits := storagev1.StorageClass{VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
	invalid := storagev1.StorageClass{Parameters: map[string]string{"mode": "x"}}
	onSSD := storagev1.StorageClass{Parameters: map[string]string{"root": "/ssd"}}
	shared := storagev1.StorageClass{Provisioner: volume.SharedProvisioner}
	for name, c := range map[string]struct {
		annotations                        []string
		class                              storagev1.StorageClass
		home, alone, manager, full, pvFits bool
		want                               string
	}{
		"this node is home":                    {home: true, want: "serves"},
		"another node is home":                 {},
		"the home node is full":                {home: true, full: true},
		"the leader refuses for the home node": {home: true, class: invalid},
		"the leader places a sized claim": {
			home: true, class: storagev1.StorageClass{Provisioner: volume.SizedProvisioner},
		},
		"an existing PV may fit": {home: true, pvFits: true},
		"Kubernetes has found no PV": {
			annotations: []string{volume.AnnProvisioner, volume.LocalProvisioner}, home: true, pvFits: true,
			want: "serves",
		},
		"no pod yet": {home: true, class: waits},
		"selected": {
			annotations: []string{selected, "n1"}, class: waits, want: "serves",
		},
		"selected, and invalid": {
			annotations: []string{selected, "n1"}, class: invalid, want: "refuses",
		},
		"only the leader warns of a missing root": {annotations: []string{selected, "n1"}, class: onSSD},
		"another node is selected":                {annotations: []string{selected, "n2"}, home: true},
		"a restore that is not placed": {
			annotations: []string{selected, "n1", restore, "db"}, home: true,
		},
		"a restore placed here": {
			annotations: []string{selected, "n1", restore, "db", placed, "n1//db"}, want: "serves",
		},
		"a restore placed elsewhere": {
			annotations: []string{selected, "n1", restore, "db", placed, "n2//db"}, home: true,
		},
		"the shared root":             {class: shared, manager: true, want: "serves"},
		"another agent's shared root": {class: shared, home: true},
		"a shared restore before the search": {
			annotations: []string{restore, "db"}, class: shared, manager: true,
		},
		"alone":                  {alone: true, want: "serves"},
		"alone, with no pod yet": {alone: true, class: waits},
		"alone, and another node is selected": {
			annotations: []string{selected, "n2"}, alone: true, want: "refuses",
		},
		"alone, with a restore that follows its data": {
			annotations: []string{selected, "n2", restore, "db"}, alone: true, want: "serves",
		},
	} {
		claim := &v1.PersistentVolumeClaim{}
		for pair := range slices.Chunk(c.annotations, 2) {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, pair[0], pair[1])
		}
		c.class.Provisioner = cmp.Or(c.class.Provisioner, volume.LocalProvisioner)
		agent := Agent{
			Node: volume.NodeNamed("n1"), IsAlone: c.alone, IsHome: c.home,
			Manages: func(string) bool { return c.manager }, RootWorks: func(string) bool { return !c.full },
		}
		agent.Roots, agent.SharedRoot = []string{"/r"}, "/nfs"
		var got string
		if _, answers, refusal := agent.Serves(claim, &c.class, func(*v1.PersistentVolumeClaim) bool {
			return c.pvFits
		}); answers && refusal == nil {
			got = "serves"
		} else if answers {
			got = "refuses"
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
