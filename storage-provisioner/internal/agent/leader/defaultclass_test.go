package leader

import (
	"reflect"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestDecideDefault(t *testing.T) {
	const wish, seen, mark = volume.AnnDefaultWish, volume.AnnDefaultWishSeen, volume.AnnDefault
	const ifNone, always = volume.WishIfNone, volume.WishAlways
	type set = map[string]string
	class := func(labels, annotations set) *storagev1.StorageClass {
		return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: annotations}}
	}
	ours := func(annotations set) *storagev1.StorageClass { return class(protocol.Labels(), annotations) }
	plain, cloud := class(nil, nil), class(nil, set{volume.AnnBetaDefault: "true"})
	marks, declines := kube.Fields{seen: ifNone, mark: "true"}, kube.Fields{seen: ifNone}
	for name, c := range map[string]struct {
		class, other *storagev1.StorageClass
		want         kube.Fields
	}{
		"no wish":                    {ours(set{mark: "true"}), plain, nil},
		"no default":                 {ours(set{wish: ifNone}), plain, marks},
		"another default":            {ours(set{wish: ifNone}), cloud, declines},
		"already marked":             {ours(set{wish: ifNone, mark: "true"}), cloud, declines},
		"marked as no default":       {ours(set{wish: ifNone, mark: "false"}), plain, declines},
		"the user removed the mark":  {ours(set{wish: ifNone, seen: ifNone}), plain, nil},
		"another of ours is default": {ours(set{wish: ifNone}), ours(set{mark: "true"}), nil},
		"from auto to this class": {ours(set{wish: always, seen: ifNone, mark: "true"}), plain,
			kube.Fields{seen: always}},
		"from this class to auto": {ours(set{wish: ifNone, seen: always}), plain, marks},
		"from auto to none":       {ours(set{seen: ifNone, mark: "true"}), plain, kube.Fields{seen: nil, mark: nil}},
		"minikube has it back":    {class(nil, set{seen: ifNone, mark: "true"}), plain, kube.Fields{seen: nil}},
	} {
		if got := decideDefault(c.class, []*storagev1.StorageClass{c.class, c.other}); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
