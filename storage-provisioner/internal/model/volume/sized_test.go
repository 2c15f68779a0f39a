package volume

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func sizedRequest(size string, block bool, parameters map[string]string, node Node) (Request, error) {
	claim := &v1.PersistentVolumeClaim{}
	claim.UID, claim.Spec.Resources.Requests = "1", v1.ResourceList{v1.ResourceStorage: resource.MustParse(size)}
	if block {
		claim.Spec.VolumeMode = new(v1.PersistentVolumeBlock)
	}
	node.Roots = []string{"/r"}
	return NewRequest(claim, &storagev1.StorageClass{Provisioner: SizedProvisioner, Parameters: parameters}, node)
}

func TestSizedPVHasTheRoundedSizeAndLeadsBackToItsDirectory(t *testing.T) {
	for _, test := range []struct {
		size, fsType   string
		block          bool
		capacity, path string
	}{
		{"1", "ext4", false, "16Mi", "/r/ns/db/mount/data"},
		{"100m", " XFS ", false, "300Mi", "/r/ns/db/mount/data"},
		{"1G", "Ext4", false, "954Mi", "/r/ns/db/mount/data"},
		{"1e30", "xfs", false, "1Ei", "/r/ns/db/mount/data"},
		{"1025Ki", "xfs", true, "2Mi", "/dev/storage-provisioner/pvc-1"},
	} {
		request, err := sizedRequest(test.size, test.block, map[string]string{"fstype": test.fsType}, NodeNamed("n1"))
		if err != nil {
			t.Fatal(err)
		}
		pv := request.PV("/r", "id", "ns/db")
		SetImage(pv, request.Image())
		if pv.Spec.Capacity.Storage().String() != test.capacity || pv.Spec.Local.Path != test.path ||
			Dir(pv) != "/r/ns/db" || (request.Ignored() != nil) != test.block {
			t.Errorf("%+v: got %s at %s in %s, and %v",
				test, pv.Spec.Capacity.Storage(), pv.Spec.Local.Path, Dir(pv), request.Ignored())
		}
	}
}

func TestSizedClaimIsRefusedWithTheCure(t *testing.T) {
	for want, test := range map[string]struct {
		parameters map[string]string
		node       Node
	}{
		"must be ext4 or xfs":            {map[string]string{"fsType": "btrfs"}, NodeNamed("n1")},
		`fsType "", which must be`:       {map[string]string{"fsType": ""}, NodeNamed("n1")},
		"the nearest is sparse":          {map[string]string{"sprase": "true"}, NodeNamed("n1")},
		`must be "true" or "false"`:      {map[string]string{"sparse": "1"}, NodeNamed("n1")},
		"only for directory volumes":     {map[string]string{"reuse": "true"}, NodeNamed("n1")},
		"install --sized-volumes":        {nil, Node{DirectoriesOnly: true}},
		"label kubernetes.io/hostname, ": {nil, Node{Name: "n1"}},
	} {
		if _, err := sizedRequest("1Gi", false, test.parameters, test.node); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
