//go:build linux

package cli

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/helmtest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

const chartImage = "localhost/storage-provisioner:dev"

func helmCommand(t *testing.T, args ...string) *exec.Cmd {
	if _, err := os.Stat(helmtest.Program); err != nil {
		sandboxtest.Lacks(t, "Helm, which `make unit` fetches")
	}
	return helmtest.Command(t.TempDir(), args...)
}

func helm(t *testing.T, args ...string) string {
	t.Helper()
	return helmtest.Output(t, helmCommand(t, args...))
}

func render(t *testing.T, namespace, values string) string {
	t.Helper()
	file := helmtest.ValuesFile(t, values)
	return helm(t, "template", "storage", helmtest.Chart, "--namespace", namespace, "--values", file)
}

func TestChartHasTheSameObjectsAsManifests(t *testing.T) {
	helm(t, "lint", helmtest.Chart)
	for _, same := range []struct{ namespace, values, flags string }{
		{"kube-system", "", ""},
		{"123", "defaultClass: none", "--default-class none"},
		{"storage",
			`{image: "example.com/sp:v2", defaultClass: standard, listen: "127.0.0.1:0810", trashRetention: 30m0s}`,
			"--image example.com/sp:v2 --default-class standard --listen 127.0.0.1:0810 --trash-retention 30m"},
		{"storage",
			`{roots: ["/a$(HOME)/", '/b:"#{{x}}&é'], sizedVolumes: true, sharedRoot: /mnt//shared, defaultClass: sized, listen: "[::]:9810"}`,
			`--root /a$(HOME)/ --root /b:"#{{x}}&é --sized-volumes --shared-root /mnt//shared --default-class sized --listen [::]:9810`},
		{"storage", `{sharedRoot: /mnt/shared, defaultClass: shared, listen: ":0"}`,
			"--shared-root /mnt/shared --default-class shared --listen :0"},
		{"storage",
			"{roots: [/a, /b], alsoServe: [rancher.io/local-path, example.com/other], classRoots: {local-path: /b, fast: /a}}",
			"--root /a --root /b --also-serve rancher.io/local-path --also-serve example.com/other --class-root local-path=/b --class-root fast=/a"},
		{"storage", "{alsoServe: [rancher.io/local-path], localPathNamespaces: [lp], defaultClass: standard}",
			"--also-serve rancher.io/local-path --local-path-namespace lp --default-class standard"},
		{"storage", "{noMountPropagation: true, sharedRoot: /var/mnt/nfs/k8s}",
			"--no-mount-propagation --shared-root /var/mnt/nfs/k8s"},
		{"storage", "sharedRoot: /var//lib/$shared/", "--shared-root /var/lib/$shared"},
		{"storage", "sharedRoot: /nfs", "--shared-root /nfs"},
		{"storage", "priorityClassName: null", ""},
		{"storage", "volumeSnapshots: true", "--volume-snapshots"},
		{"kube-system", "minikube: true", "--root /tmp/hostpath-provisioner"},
		{"kube-system", "{minikube: true, defaultClass: standard}", "--root /tmp/hostpath-provisioner"},
	} {
		_, printed, _ := invoke(t,
			append([]string{"manifests", "--image", chartImage, "--namespace", same.namespace},
				strings.Fields(same.flags)...)...)
		want := helmtest.ObjectsIn(t, printed)
		if strings.Contains(same.values, "minikube") {
			// minikube has this class already, and Helm would refuse to take it over.
			want = slices.DeleteFunc(want, func(object string) bool {
				return strings.Contains(object, `"name":"standard"`)
			})
		}
		got := helmtest.ObjectsIn(t, render(t, same.namespace, same.values))
		if differences := sets.New(got...).SymmetricDifference(sets.New(want...)); len(got) != len(want) ||
			len(differences) > 0 {
			t.Errorf("with the values %s, these objects are only in the chart or only in the manifests:\n%s",
				same.values, strings.Join(sets.List(differences), "\n"))
		}
	}
}

func TestChartLeavesThePolicyOutOfKubernetesThatLacksIt(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]bool{"v1.29.9+k3s1": false, "v1.30.0-gke.1": true} {
		if got := strings.Contains(helm(t, "template", helmtest.Chart, "--kube-version", version),
			"AdmissionPolicy"); got != want {
			t.Errorf("%s: the chart has the policy: %t", version, got)
		}
	}
}

func TestChartHasAValueForEachFlagOfManifests(t *testing.T) {
	values := map[string]string{
		"image": "image", "root": "roots", "default-class": "defaultClass", "listen": "listen",
		"trash-retention": "trashRetention", "for": "minikube",
		"sized-volumes": "sizedVolumes", "shared-root": "sharedRoot", "also-serve": "alsoServe",
		"class-root": "classRoots", "volume-snapshots": "volumeSnapshots",
		"local-path-namespace": "localPathNamespaces", "no-mount-propagation": "noMountPropagation",
	}
	documented := helm(t, "show", "values", helmtest.Chart)
	_, help, _ := invoke(t, "manifests", "--help")
	flags := regexp.MustCompile(`(?m)^  (?:-\w, )?--([\w-]+)`).FindAllStringSubmatch(help, -1)
	if len(flags) < len(values) {
		t.Fatalf("found only the flags %q", flags)
	}
	for _, flag := range flags {
		// Helm has flags of its own for these two.
		if name := flag[1]; name != "namespace" && name != "output-dir" &&
			(values[name] == "" || !strings.Contains(documented, "\n"+values[name]+":")) {
			t.Errorf("the chart has no value for --%s", name)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"root: /data":                          "'root' not allowed",
		"roots: [data]":                        "absolute path",
		"roots: [/]":                           "absolute path",
		`roots: ["/data "]`:                    "stray space",
		`roots: ["/a,/b"]`:                     "one absolute path",
		`roots: ["/a\nb"]`:                     "one absolute path",
		"roots: [/etc/volumes]":                "would cover",
		"roots: [/a/b, /a/]":                   "overlaps",
		"{roots: [/a], sharedRoot: /a/b}":      "overlaps",
		"{roots: [/host], sizedVolumes: true}": "would cover",
		"classRoots: {fast: /ssd}":             "add that directory to roots",
		"defaultClass: sized":                  "needs sizedVolumes",
		"{defaultClass: standard, createStandardClass: false}": "no such class",
		`listen: ":99999"`:                                        "at most 65535",
		"trashRetention: 999999d":                                 "/trashRetention",
		"alsoServe: [k8s.io/minikube-hostpath]":                   "served anyway",
		"listen: 9810":                                            "/listen",
		"trashRetention: 5":                                       "/trashRetention",
		"trashRetention: soon":                                    "/trashRetention",
		`sizedVolumes: "false"`:                                   "/sizedVolumes",
		"extraClasses: [{name: local}]":                           "two classes named local",
		"podMonitor: {enabled: true}":                             "listen=:9810",
		`{podMonitor: {enabled: true}, listen: "127.0.0.1:9810"}`: "listen=:9810",
		"podLabels: {app.kubernetes.io/name: mine}":               "remove that label",
		"{sizedVolumes: true, noMountPropagation: true}":          "make-rshared",
		// YAML reads this mode as the number 504.
		"extraClasses: [{name: a, parameters: {mode: 0770}}]": "want string",
	} {
		if out, err := helmCommand(t, "template", helmtest.Chart, "--values",
			helmtest.ValuesFile(t, values)).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want an error with %q, got %v: %.300s", values, want, err, out)
		}
	}
}

func TestChartKeepsTheClassStandardBesideAlsoServeIfAsked(t *testing.T) {
	t.Parallel()
	wantText(t, render(t, "storage", "{alsoServe: [rancher.io/local-path], createStandardClass: true}"),
		`name: "standard"`)
}

func TestChartPassesOnMetadataAndPriority(t *testing.T) {
	t.Parallel()
	objects := func(values string) string {
		return strings.Join(helmtest.ObjectsIn(t, render(t, "storage", values)), "\n")
	}
	wantText(t, objects(`{podAnnotations: {a: "1: {{x}}"}, podLabels: {team: "true"}, priorityClassName: high,
 defaultClass: quick, extraClasses: [{name: quick, annotations: {b: "true"}}, {name: slow, annotations: {c: d}}]}`),
		`"selector":{"matchLabels":{"app.kubernetes.io/name":"storage-provisioner"}}`,
		`{"annotations":{"a":"1: {{x}}"},"labels":{"app.kubernetes.io/name":"storage-provisioner","team":"true"}}`,
		`"priorityClassName":"high"`, `{"b":"true","storage-provisioner/make-default":"always",`, `{"c":"d"}`)
	if got := objects(`priorityClassName: ""`); strings.Contains(got, "priorityClassName") {
		t.Errorf("got %s", got)
	}
}

func TestChartsPodMonitorSelectsTheAgentsPort(t *testing.T) {
	t.Parallel()
	objects := strings.Join(
		helmtest.ObjectsIn(t,
			render(t, "storage",
				`{listen: ":9810", podMonitor: {enabled: true, interval: 1m, labels: {release: monitoring}}}`)), "\n")
	wantText(t, objects, `"ports":[{"containerPort":9810,"name":"metrics"`)
	wantText(t, regexp.MustCompile(`.*"kind":"PodMonitor".*`).FindString(objects), `"namespace":"storage"`,
		`"release":"monitoring"`,
		`"honorLabels":true,"interval":"1m","port":"metrics"`,
		`"selector":{"matchLabels":{"app.kubernetes.io/name":"storage-provisioner"}}`)
}
