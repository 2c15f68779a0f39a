package install

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func withLocalPath(t *testing.T, config string) *plan {
	read, err := localpath.ReadConfig(localpath.Source{Inline: config}, nil)
	if err != nil {
		t.Fatal(err)
	}
	p := &plan{
		localPaths: []localPath{
			{Deployment: &appsv1.Deployment{}, provisioner: localpath.DefaultProvisioner, config: read},
		},
	}
	p.wanted.Roots, p.wanted.ClassRoots = []string{"/ours"}, map[string]string{}
	for _, name := range []string{"n1", "n2", "n3"} {
		p.Nodes = append(p.Nodes,
			&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name}}})
	}
	return p
}

func pvAt(dir string, annotations map[string]string) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-1", Annotations: annotations}}
	pv.Spec.Local, pv.Spec.NodeAffinity = &v1.LocalVolumeSource{Path: dir}, &v1.VolumeNodeAffinity{}
	return pv
}

func TestPlanOfATakeOverHonoursOrNamesEverySetting(t *testing.T) {
	const usual = `{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/opt/lp"]}]}`
	its := map[string]string{volume.AnnProvisionedBy: localpath.DefaultProvisioner}
	for name, c := range map[string]struct {
		config     string
		parameters map[string]string
		pv         *v1.PersistentVolume
		want       []string
	}{
		"nothing to name": {config: usual,
			parameters: map[string]string{
				"nodePath": "/opt/lp", "nodeAffinityKey": v1.LabelHostname,
				"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}/{{ .PVName }}",
			},
			want: []string{
				"these flags: --root=/ours --root=/opt/lp --also-serve=rancher.io/local-path --class-root=rancher.io/local-path=/opt/lp",
			}},
		"a path for each node": {config: `{"nodePathMap": [{"node": "n1", "paths": ["/a", "/b/"]},
			{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/c"]}]}`,
			want: []string{
				"Not carried over: node n1 has used /a or /b", "--root=/c --root=/a --root=/b ", "local-path=/c",
			}},
		"paths for each class": {config: `{"storageClassConfigs": {"fast": {"nodePathMap":
			[{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/ssd"]}]},
			"many": {"sharedFileSystemPath": "/nfs/"}}}`,
			want: []string{"--class-root=fast=/ssd --class-root=many=/nfs --shared-root=/nfs"}},
		"two shared paths": {
			config: `{"storageClassConfigs": {"a": {"sharedFileSystemPath": "/a"}, "b": {"sharedFileSystemPath": "/b"}}}`,
			want:   []string{"nothing was changed", "only one shared root"},
		},
		"a path inside ours": {
			config: strings.Replace(usual, "/opt/lp", "/ours/lp", 1), want: []string{"nothing was changed", "overlaps"},
		},
		"a path under /etc": {
			config: strings.Replace(usual, "/opt/lp", "/etc/lp", 1),
			want:   []string{"nothing was changed", "container needs"},
		},
		"a pattern that repeats": {
			config: usual, parameters: map[string]string{"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}/"},
			want: []string{"Not carried over", "will now start empty"},
		},
		"a pattern with a label": {
			config:     usual,
			parameters: map[string]string{"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Labels.app }}/{{ .PVName }}"},
			want:       []string{"Not carried over", "the default path instead"},
		},
		"an owner": {
			config: usual, parameters: map[string]string{"userPattern": "1000"},
			want: []string{"Not carried over", "set the parameter uid"},
		},
		"an unknown nodePath": {
			config: usual, parameters: map[string]string{"nodePath": "/elsewhere"},
			want: []string{"New claims will be refused", "/elsewhere"},
		},
		"a former path": {
			config: usual, pv: pvAt("/former/pvc-1_shop_db", its),
			want: []string{"--root=/former ", "Adopted in place: 1 PV."},
		},
		"a former path and a pattern": {
			config: usual, pv: pvAt("/former/shop/db/pvc-1", its), want: []string{"Not adopted: pvc-1"},
		},
		"one of our parameters": {
			config: usual, parameters: map[string]string{"reuse": "true"},
			want: []string{"storage-provisioner acts on: reuse."},
		},
		"an unknown path": {
			config: usual, pv: pvAt("/former/shop/db", its),
			want: []string{"Not adopted: pvc-1", "Adopted in place: 0 PVs."},
		},
	} {
		p := withLocalPath(t, c.config)
		p.Classes = []*storagev1.StorageClass{
			{
				ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: localpath.DefaultProvisioner,
				Parameters: c.parameters,
			},
		}
		if c.pv != nil {
			p.Volumes = append(p.Volumes, c.pv)
		}
		err := p.planTakeOver()
		got := fmt.Sprint(strings.Join(p.notes, "\n"), err)
		if slices.ContainsFunc(c.want, func(part string) bool { return !strings.Contains(got, part) }) ||
			strings.Contains(got, "Not carried") != strings.Contains(c.want[0], "Not carried") {
			t.Errorf("%s: want %q in:\n%s", name, c.want, got)
		} else if err == nil && p.wanted.Check() != nil {
			t.Errorf("%s: the agents would refuse their flags: %v", name, p.wanted.Check())
		}
	}
}

func TestATakeOverKeepsSharedVolumesAndThoseOfNodesApart(t *testing.T) {
	anyNode := &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpExists}},
	}}}}
	const adopted, left, refused = "Adopted in place: 1 PV", "is in none of its paths", "the other kind of volume"
	for name, c := range map[string]struct {
		nodePath, sharedPath, class, pvIn, want string
		affinity                                *v1.VolumeNodeAffinity
	}{
		"the shared path is inside":  {"/a", "/a/b", "many", "/a/b", "replace the outer path", anyNode},
		"then the outer one changes": {"/new", "/a/b", "many", "/a/b", adopted, anyNode},
		"which leaves a node's PV":   {"/new", "/a/b", "own", "/a", left, &v1.VolumeNodeAffinity{}},
		"or the inner one changes":   {"/a", "/new", "many", "/a/b", refused, anyNode},
		"with no affinity":           {"/a", "/new", "many", "/a/b", refused, nil},
		"the node path is inside":    {"/a/b", "/a", "own", "/a/b", "replace the outer path", &v1.VolumeNodeAffinity{}},
		"then the shared changes":    {"/a/b", "/new", "own", "/a/b", adopted, &v1.VolumeNodeAffinity{}},
		"or the node path changes":   {"/new", "/a", "own", "/a/b", refused, &v1.VolumeNodeAffinity{}},
		"a former shared path":       {"/a", "/new", "many", "/former", left, anyNode},
		"a class has become shared":  {"/a", "/b", "many", "/b", adopted, &v1.VolumeNodeAffinity{}},
	} {
		p := withLocalPath(t, fmt.Sprintf(`{"storageClassConfigs": {"many": {"sharedFileSystemPath": %q},
			"own": {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [%q]}]}}}`,
			c.sharedPath, c.nodePath))
		pv := pvAt(c.pvIn+"/pvc-1_shop_db", map[string]string{volume.AnnProvisionedBy: localpath.DefaultProvisioner})
		pv.Spec.StorageClassName, pv.Spec.NodeAffinity = c.class, c.affinity
		p.Volumes = append(p.Volumes, pv)
		err := p.planTakeOver()
		if got := fmt.Sprint(p.notes, err); !strings.Contains(got, c.want) ||
			(err == nil) != (c.want == adopted || c.want == left) {
			t.Errorf("%s: want %q in %s", name, c.want, got)
		}
	}
}

func TestAFormerPathThatHoldsASharedVolumeIsRefusedInAnyOrder(t *testing.T) {
	p := withLocalPath(t, `{"storageClassConfigs": {"many": {"sharedFileSystemPath": "/new-shared"},
		"own": {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/new"]}]}}}`)
	byLocalPath := map[string]string{volume.AnnProvisionedBy: localpath.DefaultProvisioner}
	shared, own := pvAt("/a/b/pvc-1_shop_wiki", byLocalPath), pvAt("/a/pvc-1_shop_db", byLocalPath)
	shared.Spec.NodeAffinity, own.Spec.NodeAffinity = nil, &v1.VolumeNodeAffinity{}
	p.Volumes = append(p.Volumes, shared, own)
	if err := p.planTakeOver(); err == nil || !strings.Contains(fmt.Sprint(p.notes), "the other kind of volume") {
		t.Fatalf("got %v and %q", err, p.notes)
	}
}

func TestATakeOverKeepsVolumesOffExcludedNodes(t *testing.T) {
	const (
		emptyList = `{"nodePathMap": [{"node": "n2", "paths": []}, {"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/a"]}]}`
		unlisted  = `{"nodePathMap": [{"node": "n1", "paths": ["/a"]}, {"node": "n3", "paths": ["/a"]}]}`
	)
	for _, config := range []string{emptyList, unlisted, `{"storageClassConfigs": {"fast": ` + emptyList + `}}`} {
		for allowed, refused := range map[string]bool{"": true, "n1 n2": true, "n1 n3": false} {
			class := &storagev1.StorageClass{
				ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: localpath.DefaultProvisioner,
			}
			if allowed != "" {
				hostnames := []v1.TopologySelectorLabelRequirement{
					{Key: v1.LabelHostname, Values: strings.Fields(allowed)},
				}
				class.AllowedTopologies = []v1.TopologySelectorTerm{{MatchLabelExpressions: hostnames}}
			}
			p := withLocalPath(t, config)
			p.Classes = append(p.Classes, class)
			err := p.planTakeOver()
			if (err != nil) != refused || refused && !strings.Contains(err.Error(), "node n2 no path") {
				t.Errorf("%s with the nodes %q: got %v", config, allowed, err)
			}
		}
	}
}

// upgradeOf returns the start of a plan for an installed setup, and one flag of install or "".
func upgradeOf(installed volume.Setup, flag string) *plan {
	p := &plan{}
	agent := v1.Container{Name: protocol.Name, Image: "a", Args: manifest.Options{Setup: installed}.Flags()}
	p.daemonSet.Spec.Template.Spec.Containers, p.former = []v1.Container{agent}, p.former.Keeping(agent, nil)
	name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
	p.wanted.Given, p.wanted.TakeOver = map[string]bool{name: true}, name == "take-over"
	if value != "" {
		p.wanted.Options = p.wanted.Keeping(v1.Container{Args: []string{flag}}, nil)
	}
	return p
}

func TestSetupIsKeptUnlessAFlagChangesIt(t *testing.T) {
	installed := volume.Setup{
		AlsoServe: []string{"a.io/b"}, ClassRoots: map[string]string{"a.io/b": "/nfs", "fast": "/ssd"},
		SharedRoot: "/nfs",
	}
	shared := pvAt("/nfs/shop/db",
		map[string]string{
			volume.AnnProvisionedBy: volume.SharedProvisioner, volume.AnnShared: "true", volume.AnnRoot: "/nfs",
		})
	for name, c := range map[string]struct {
		installed volume.Setup
		flag      string
		pvs       []*v1.PersistentVolume
		want      string
	}{
		"an upgrade": {
			installed: installed,
			want:      "[--also-serve=a.io/b --class-root=a.io/b=/nfs --class-root=fast=/ssd --shared-root=/nfs]",
		},
		"a name is given back": {
			installed: installed, flag: "--also-serve=", want: "[--class-root=fast=/ssd --shared-root=/nfs]",
		},
		"another shared root": {
			installed: installed, flag: "--shared-root=/smb",
			want: "a.io/b=/smb --class-root=fast=/ssd --shared-root=/smb]",
		},
		"it still holds a PV": {
			installed: installed, flag: "--shared-root=/smb", pvs: []*v1.PersistentVolume{shared},
			want: "PV pvc-1 lies in the shared root",
		},
		"after an uninstallation": {pvs: []*v1.PersistentVolume{shared}, want: "[--shared-root=/nfs]"},
	} {
		p := upgradeOf(c.installed, c.flag)
		p.Volumes = c.pvs
		err := p.chooseOptions()
		if got := fmt.Sprint(manifest.Options{Setup: p.wanted.Setup}.Flags(), err); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestOnlyTheReplacedProvisionersNamespaceIsRecorded(t *testing.T) {
	served := []string{localpath.DefaultProvisioner}
	recorded := volume.Setup{AlsoServe: served, LocalPathNamespaces: []string{"own"}}
	for name, c := range map[string]struct {
		installed   volume.Setup
		flag        string
		found, want string
	}{
		"no take-over":        {found: "own"},
		"a take-over":         {flag: "--take-over=local-path", found: "own", want: "own"},
		"nothing is recorded": {installed: volume.Setup{AlsoServe: served}, found: "own", want: "own"},
		"a tenant's Deployment": {
			installed: recorded, flag: "--take-over=local-path", found: "own tenant", want: "own",
		},
		"it was deleted":   {installed: recorded, want: "own"},
		"a flag":           {installed: recorded, flag: "--local-path-namespace=new", want: "new"},
		"it is given back": {installed: recorded, flag: "--also-serve=", found: "own"},
	} {
		p := upgradeOf(c.installed, c.flag)
		for namespace := range strings.FieldsSeq(c.found) {
			deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}
			p.localPaths = append(p.localPaths, localPath{Deployment: deployment, provisioner: served[0]})
		}
		if err := p.chooseOptions(); err != nil || strings.Join(p.wanted.LocalPathNamespaces, " ") != c.want {
			t.Errorf("%s: got %q, %v", name, p.wanted.LocalPathNamespaces, err)
		}
	}
}

func TestANameThatNoClassHasIsPointedOut(t *testing.T) {
	p := &plan{}
	p.wanted.AlsoServe = []string{"fast", localpath.DefaultProvisioner}
	p.Classes = []*storagev1.StorageClass{
		{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: localpath.DefaultProvisioner},
	}
	if p.noteOtherProvisioners(); len(p.notes) != 1 || !strings.Contains(p.notes[0], "provisioner fast,") {
		t.Fatalf("got %q", p.notes)
	}
}
