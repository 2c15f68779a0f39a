package manifest

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func filesFor(target string, options Options) []File { return Files(target, options, "v1.2.3") }

func daemonSetIn(t *testing.T, file File) (daemonSet appsv1.DaemonSet) {
	documents := strings.Split(string(file.Data), "---\n")
	if err := yaml.UnmarshalStrict([]byte(documents[len(documents)-1]), &daemonSet); err != nil {
		t.Fatal(err)
	}
	return daemonSet
}

// This test checks the fields that only a kubelet acts on, which the end-to-end tests cannot check.
func TestPodNeedsNoNetworkNoPortAndNoPrivilege(t *testing.T) {
	pod := daemonSetIn(t, filesFor("kubectl", Options{Image: "a", Roots: []string{"/r"}})[0]).Spec.Template.Spec
	container := pod.Containers[0]
	security := container.SecurityContext
	if !pod.HostNetwork || pod.PriorityClassName != "system-node-critical" || len(container.Ports) > 0 ||
		container.ReadinessProbe.Exec == nil ||
		*security.Privileged || *security.AllowPrivilegeEscalation || !*security.ReadOnlyRootFilesystem ||
		security.SELinuxOptions.Type != "spc_t" ||
		!slices.Equal(security.Capabilities.Drop, []v1.Capability{"ALL"}) || len(container.Resources.Requests) != 2 {
		t.Fatalf("got %+v", pod)
	}
}

func TestRootsStayText(t *testing.T) {
	roots := []string{"/mnt/a b: #c", "/mnt/$(NODE_NAME)"}
	pod := daemonSetIn(t, filesFor("kubectl", Options{Image: "a", Roots: roots})[0]).Spec.Template.Spec
	container := pod.Containers[0]
	if container.Args[1] != "--root=/mnt/$$(NODE_NAME)" ||
		!slices.Equal(Options{}.Keeping(container, nil).Roots, roots) ||
		!slices.Contains(container.ReadinessProbe.Exec.Command, container.Args[0]) {
		t.Errorf("got %q and %q", container.Args, container.ReadinessProbe.Exec.Command)
	}
	for i, root := range roots {
		if mount := container.VolumeMounts[i]; mount.MountPath != root || mount.Name != pod.Volumes[i].Name ||
			pod.Volumes[i].HostPath.Path != root {
			t.Errorf("%s is mounted as %+v from %+v", root, mount, pod.Volumes[i])
		}
	}
}

func TestKopsIndexNamesItsManifest(t *testing.T) {
	files := filesFor("kops", Options{Image: "a", Roots: []string{"/r"}})
	var index struct {
		Kind string
		Spec struct {
			Addons []struct {
				Name, Version, Manifest, ManifestHash string
				Selector                              map[string]string
			}
		}
	}
	if err := yaml.Unmarshal(files[1].Data, &index); err != nil {
		t.Fatal(err)
	}
	addon := index.Spec.Addons[0]
	if index.Kind != "Addons" || addon.Version != "1.2.3" || addon.Manifest != files[0].Name ||
		addon.ManifestHash != fmt.Sprintf("%x", sha256.Sum256(files[0].Data)) ||
		addon.Selector["k8s-addon"] != addon.Name ||
		strings.Count(string(files[0].Data), "k8s-addon: "+addon.Name) != len(Objects(Options{})) {
		t.Fatalf("got %s", files[1].Data)
	}
}
