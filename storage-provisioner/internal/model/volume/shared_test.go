package volume

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

func sharedRequest(class *storagev1.StorageClass, sharedRoot, uid string) (Request, error) {
	node := NodeNamed("n1")
	node.Roots, node.Setup = []string{"/r", "/lp"},
		Setup{
			AlsoServe: []string{"a.io/b"}, ClassRoots: map[string]string{"a.io/b": "/lp", "many": sharedRoot},
			SharedRoot: sharedRoot,
		}
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: strings.Repeat("d", 250), UID: types.UID(uid)},
	}
	return NewRequest(claim, class, node)
}

func TestWhichRootAClassGets(t *testing.T) {
	type parameters = map[string]string
	for _, c := range []struct {
		name, provisioner string
		parameters        parameters
		sharedRoot, want  string
	}{
		{"x", SharedProvisioner, nil, "/nfs", "/nfs"},
		{"x", SharedProvisioner, nil, "", "without --shared-root"},
		{"x", SharedProvisioner, parameters{"root": "/r"}, "/nfs", "names another root"},
		{"x", SharedProvisioner, parameters{"reuse": "true"}, "/nfs", "never reused"},
		{"x", SizedProvisioner, parameters{"root": "/nfs"}, "/nfs", "two nodes mount"},
		{"x", LocalProvisioner, nil, "/nfs", "/r"},
		{"x", LocalProvisioner, parameters{"root": "/nfs"}, "/nfs", "/nfs"},
		{"x", LocalProvisioner, parameters{"nodePath": "/lp"}, "/nfs", "set the parameter root"},
		{"x", "a.io/b", nil, "/nfs", "/lp"},
		{"x", "a.io/b", parameters{"nodePath": "/r"}, "/nfs", "/r"},
		{"many", "a.io/b", parameters{"nodePath": "/r"}, "/nfs", "/nfs"},
	} {
		class := &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: c.name}, Provisioner: c.provisioner, Parameters: c.parameters,
		}
		r, err := sharedRequest(class, c.sharedRoot, "1")
		if err != nil && !strings.Contains(err.Error(), c.want) ||
			err == nil && (r.Root() != c.want || r.Shared() != r.node.IsSharedClass(class)) {
			t.Errorf("%+v: got %q, %v", c, r.Root(), err)
		}
	}
}

func TestNoPathInTheSharedRootIsUsedTwice(t *testing.T) {
	for _, pattern := range []string{
		"{namespace}/{claim}", "{namespace}/{pv}", "{namespace}/{claim}-{pv}", "{namespace}/{claim}/data",
	} {
		class, seen := &storagev1.StorageClass{
			Provisioner: SharedProvisioner, Parameters: map[string]string{"pathPattern": pattern},
		}, map[string]bool{}
		for _, uid := range []string{"0a1b2c3d-1111", "0a1b2c3d-2222"} {
			r, err := sharedRequest(class, "/nfs", uid)
			if err != nil || len(r.Paths()) == 0 {
				t.Fatalf("%s: got no path, %v", pattern, err)
			}
			for _, path := range r.Paths() {
				if seen[path] || !strings.HasPrefix(path, "shop/") {
					t.Errorf("%s: got %s", pattern, path)
				}
				seen[path] = true
			}
		}
	}
}

func TestSharedPVMatchesEveryNodeThatItsClassAllows(t *testing.T) {
	onlyN1 := []v1.TopologySelectorTerm{
		{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: v1.LabelHostname, Values: []string{"n1"}}}},
	}
	for want, topologies := range map[string][]v1.TopologySelectorTerm{
		"true true false ": nil, "false true false ": onlyN1,
	} {
		r, err := sharedRequest(&storagev1.StorageClass{Provisioner: SharedProvisioner, AllowedTopologies: topologies},
			"/nfs", "1")
		if err != nil {
			t.Fatal(err)
		}
		pv, got := r.PV("/nfs", "id", "shop/db"), ""
		for _, labels := range []map[string]string{
			nil, {v1.LabelHostname: "n1"}, {v1.LabelHostname: "n1", LabelNoSharedRoot: "true"},
		} {
			matches, _ := nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required).Match(
				&v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
			got += fmt.Sprint(matches, " ")
		}
		if summary := (Setup{}).SummarizePV(pv); got != want || !summary.Shared || !summary.Location.Unknown() ||
			!NodeNamed("n2").MayHold(summary) {
			t.Errorf("got %q and %+v, want %q", got, summary, want)
		}
	}
}
