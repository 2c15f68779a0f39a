package volume

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func size(text string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceStorage: resource.MustParse(text)}
}

func plainRequest() Request {
	node := NodeNamed("node1")
	node.Roots = []string{"/r", "/mnt/SSD"}
	return Request{
		node: node, parameters: parameters{pattern: defaultPattern},
		class: &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "standard"}, Provisioner: LocalProvisioner},
		claim: &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "01234567-89ab-cdef-0123-456789abcdef"},
			Spec: v1.PersistentVolumeClaimSpec{
				StorageClassName: new("standard"),
				AccessModes:      []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
				Resources:        v1.VolumeResourceRequirements{Requests: size("1Gi")},
			},
		},
	}
}

func topology(key, value string) []v1.TopologySelectorTerm {
	return []v1.TopologySelectorTerm{
		{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: key, Values: []string{value}}}},
	}
}

func TestNewRequest(t *testing.T) {
	sentTo := func(r *Request, node string) { r.claim.Annotations = map[string]string{AnnSelectedNode: node} }
	for name, c := range map[string]struct {
		change func(*Request)
		want   []string // parts of the refusal; none if the claim is accepted
	}{
		"plain":                  {func(*Request) {}, nil},
		"empty selector":         {func(r *Request) { r.claim.Spec.Selector = &metav1.LabelSelector{} }, nil},
		"a command's selector":   {func(r *Request) { r.claim.Spec.Selector = OwnVolumeOnly() }, nil},
		"empty attributes class": {func(r *Request) { r.claim.Spec.VolumeAttributesClassName = new("") }, nil},
		"sent here":              {func(r *Request) { sentTo(r, "node1") }, nil},
		"sent, node unknown":     {func(r *Request) { sentTo(r, "node2"); r.node = Node{Roots: r.node.Roots} }, nil},
		"sent elsewhere": {func(r *Request) { sentTo(r, "node2") },
			[]string{`"node2"`, `runs on "node1"`, "full addon"}},
		"mount options": {func(r *Request) { r.class.MountOptions = []string{"noexec"} }, nil},
		"mount options, node unknown": {
			func(r *Request) { r.class.MountOptions, r.node = []string{"noexec"}, Node{Roots: r.node.Roots} },
			[]string{"mountOptions", "--node-name"},
		},
		"in the topology": {func(r *Request) { r.class.AllowedTopologies = topology(v1.LabelHostname, "node1") },
			nil},
		"out of the topology": {func(r *Request) { r.class.AllowedTopologies = topology(v1.LabelHostname, "node2") },
			[]string{"allowedTopologies"}},
		"unknown topology": {func(r *Request) { r.class.AllowedTopologies = topology("zone", "") },
			[]string{"allowedTopologies"}},
		"topology left to the scheduler": {func(r *Request) {
			r.class.AllowedTopologies, r.class.VolumeBindingMode = topology("zone", "a"),
				new(storagev1.VolumeBindingWaitForFirstConsumer)
		}, nil},
		"populator": {
			func(r *Request) { r.claim.Spec.DataSourceRef = &v1.TypedObjectReference{Kind: "Import", Name: "x"} },
			[]string{`"Import/x"`},
		},
		"every fault at once": {func(r *Request) {
			r.claim.Spec.VolumeMode, r.class.Parameters = new(v1.PersistentVolumeBlock),
				map[string]string{"b": "", "a": ""}
		}, []string{"volumeMode Block", `parameter "a"`, `parameter "b"`}},
		"hostile parameters": {func(r *Request) {
			r.class.Parameters = map[string]string{
				"\x1b[2J%s\n": "", strings.Repeat("a", 9999): "", "b": "", "c": "", "d": "", "e": "", "f": "",
			}
		}, []string{`"\x1b[2J%s\n"`, "and 2 more"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := plainRequest()
			c.change(&r)
			_, err := NewRequest(r.claim, r.class, r.node)
			if (err != nil) != (c.want != nil) {
				t.Fatalf("got %v, want %q", err, c.want)
			}
			for _, part := range c.want {
				if !strings.Contains(err.Error(), part) || len(err.Error()) > 1024 {
					t.Errorf("want a short message with %q, got %v", part, err)
				}
			}
		})
	}
}

func TestOnlyAClassThatAsksForItGetsAPathWithoutTheUID(t *testing.T) {
	for want, all := range map[string][]map[string]string{
		"shop/db_01234567": {nil, {"reuse": "false"}},
		"shop/db":          {{"reuse": "true"}, {"pathPattern": "{namespace}/{claim}"}},
	} {
		for _, parameters := range all {
			r, err := withParameters(parameters)
			if err != nil || r.Paths()[0] != want || slices.Contains(r.Paths()[1:], "shop/db") {
				t.Errorf("%v: got %q, %v", parameters, r.Paths(), err)
			}
		}
	}
}

func TestPathsFitAFileNameAtEveryLength(t *testing.T) {
	r := plainRequest()
	r.setsPath = true
	if got, want := r.Paths(),
		[]string{"shop/db", "shop/db_01234567", "shop/db_" + string(r.claim.UID)}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	for length := 1; length <= 253; length++ {
		r.claim.Name = strings.Repeat("x", length)
		paths := r.Paths()
		if paths[0] != "shop/"+r.claim.Name || !strings.HasSuffix(paths[1], "x_01234567") ||
			max(len(paths[1]), len(paths[2])) > len("shop/")+255 {
			t.Fatalf("length %d: %q", length, paths)
		}
	}
}

func TestNodeWhoseNameIsNoLabelValueGetsHostPaths(t *testing.T) {
	r := plainRequest()
	r.node = NodeNamed(strings.Repeat("n", 64))
	if pv := r.PV("/r", "id", "shop/db"); pv.Spec.HostPath == nil || pv.Spec.NodeAffinity != nil {
		t.Fatalf("got %+v", pv.Spec)
	}
}

func TestMayHold(t *testing.T) {
	pinned := plainRequest().PV("/r", "id", "shop/db")
	read := func(hostname string) Node { return Node{Labels: map[string]string{v1.LabelHostname: hostname}} }
	zoned := pinned.DeepCopy()
	zoned.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Key = "zone"
	for name, c := range map[string]struct {
		node Node
		pv   *v1.PersistentVolume
		want bool
	}{
		"its node":                 {read("node1"), pinned, true},
		"another node":             {read("node2"), pinned, false},
		"another node, by a guess": {NodeNamed("node2"), pinned, true},
		"an unknown node":          {Node{}, pinned, true},
		"no affinity":              {read("node2"), &v1.PersistentVolume{}, true},
		"another label":            {read("node2"), zoned, true},
	} {
		if got := c.node.MayHold(SummarizePV(c.pv)); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWithin(t *testing.T) {
	for dir, want := range map[string]string{
		"/r/a/b": "a/b", "/r//a/./b/": "a/b", "/r/a": "a", "/r/a/.b": "a/.b",
		"/r": "", "/r/": "", "/": "", "/rr/a": "", "/r/../etc": "", "/r/a/../..": "",
		"/r/.storage-provisioner/trash": "",
	} {
		pv := &v1.PersistentVolume{}
		pv.Spec.HostPath = &v1.HostPathVolumeSource{Path: dir}
		if got, ok := Within("/r", Dir(pv)); ok != (want != "") || ok && got != want {
			t.Errorf("%s: got %q, %v; want %q", dir, got, ok, want)
		}
	}
}

func TestExistingPVMayFit(t *testing.T) {
	r := plainRequest()
	reserve := func(pv *v1.PersistentVolume, name string) {
		pv.Spec.ClaimRef, pv.Spec.StorageClassName = &v1.ObjectReference{Namespace: "shop", Name: name}, "other"
	}
	for name, c := range map[string]struct {
		change func(*v1.PersistentVolume)
		want   bool
	}{
		"free":      {func(*v1.PersistentVolume) {}, true},
		"too small": {func(pv *v1.PersistentVolume) { pv.Spec.Capacity = size("1G") }, false},
		"other mode": {func(pv *v1.PersistentVolume) {
			pv.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadOnlyMany}
		}, false},
		"block": {func(pv *v1.PersistentVolume) {
			pv.Spec.VolumeMode = new(v1.PersistentVolumeBlock)
		}, false},
		"other class": {func(pv *v1.PersistentVolume) { pv.Spec.StorageClassName = "other" }, false},
		"other class, the old way": {func(pv *v1.PersistentVolume) {
			pv.Annotations[v1.BetaStorageClassAnnotation] = "other"
		}, false},
		"reserved for it":      {func(pv *v1.PersistentVolume) { reserve(pv, "db") }, true},
		"reserved for another": {func(pv *v1.PersistentVolume) { reserve(pv, "web") }, false},
		"its namesake's": {func(pv *v1.PersistentVolume) {
			reserve(pv, "db")
			pv.Spec.ClaimRef.UID = "earlier"
		}, false},
		"being deleted":      {func(pv *v1.PersistentVolume) { pv.DeletionTimestamp = new(metav1.Now()) }, false},
		"just freed by hand": {func(pv *v1.PersistentVolume) { pv.Status.Phase = v1.VolumeReleased }, true},
	} {
		pv := r.PV("/elsewhere", "", "db")
		pv.Spec.StorageClassName = "standard"
		c.change(pv)
		got := slices.Contains(BindingKeys(r.claim), BindingKey(pv)) && SummarizePV(pv).MayFit(r.claim)
		if got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestNewestDefaultClassWins(t *testing.T) {
	class := func(name, annotation string, created int64) *storagev1.StorageClass {
		return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{annotation: "true"},
			CreationTimestamp: metav1.NewTime(time.Unix(created, 0)),
		}}
	}
	classes := []*storagev1.StorageClass{
		class("plain", "x", 9), class("a-old", AnnDefault, 1), class("c", AnnDefault, 2), class("b", AnnBetaDefault, 2),
	}
	if got := DefaultClass(classes); got.Name != "b" {
		t.Errorf("got %s", got.Name)
	}
	if got := DefaultClass(classes[:1]); got != nil {
		t.Errorf("got %s", got.Name)
	}
}

func TestPlacementHoldsForOneClaimAndOneOrigin(t *testing.T) {
	claim := &v1.PersistentVolumeClaim{}
	claim.UID, claim.Annotations = "1", map[string]string{AnnRestoreFrom: "db"}
	claim.Annotations[AnnPlaced] = Placement(claim, "n1")
	copied, edited := claim.DeepCopy(), claim.DeepCopy()
	copied.UID, edited.Annotations[AnnRestoreFrom] = "2", "other"
	for c, want := range map[*v1.PersistentVolumeClaim]string{claim: "n1", copied: "", edited: ""} {
		if node, decided := Placed(c); node != want || decided != (want != "") {
			t.Errorf("%v: got %q, %v", c.ObjectMeta, node, decided)
		}
	}
}

func TestARestoreThatNamesItsSelectedNodeNeedsNoSearch(t *testing.T) {
	for _, c := range []struct{ from, chosen, selected, want string }{
		{"db", "n1", "n1", "n1"}, {"db", "n1", "n2", ""}, {"db", "n1", "", ""}, {"db", "", "n1", ""},
		{"", "n1", "n1", ""},
	} {
		claim := &v1.PersistentVolumeClaim{}
		claim.Annotations = map[string]string{
			AnnRestoreFrom: c.from, AnnRestoreNode: c.chosen, AnnSelectedNode: c.selected,
		}
		if node, decided := Placed(claim); node != c.want || decided != (c.want != "") {
			t.Errorf("%+v: got %q, %v", c, node, decided)
		}
	}
}
