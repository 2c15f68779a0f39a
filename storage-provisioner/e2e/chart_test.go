//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestChartHasTheSameObjectsAsManifests(t *testing.T) {
	c := &addon{fixture: newBareFixture(t)}
	c.helm("lint", chart)
	for _, same := range []struct{ namespace, values, flags string }{
		{"kube-system", "", ""},
		{"123", "defaultClass: none", "--default-class none"},
		{"storage", `{image: "example.com/sp:v2", defaultClass: standard, listen: "127.0.0.1:0810", trashRetention: 30m0s}`,
			"--image example.com/sp:v2 --default-class standard --listen 127.0.0.1:0810 --trash-retention 30m"},
		{"storage", `{roots: ["/a$(HOME)/", '/b:"#{{x}}&é'], sizedVolumes: true, sharedRoot: /mnt//shared, defaultClass: sized, listen: "[::]:9810"}`,
			`--root /a$(HOME)/ --root /b:"#{{x}}&é --sized-volumes --shared-root /mnt//shared --default-class sized --listen [::]:9810`},
		{"storage", `{sharedRoot: /mnt/shared, defaultClass: shared, listen: ":0"}`, "--shared-root /mnt/shared --default-class shared --listen :0"},
		{"storage", "{roots: [/a, /b], alsoServe: [rancher.io/local-path, example.com/other], classRoots: {local-path: /b, fast: /a}}",
			"--root /a --root /b --also-serve rancher.io/local-path --also-serve example.com/other --class-root local-path=/b --class-root fast=/a"},
		{"storage", "{alsoServe: [rancher.io/local-path], localPathNamespaces: [lp], defaultClass: standard}",
			"--also-serve rancher.io/local-path --local-path-namespace lp --default-class standard"},
		{"kube-system", "minikube: true", "--root " + minikubeRoot},
		{"kube-system", "{minikube: true, defaultClass: standard}", "--root " + minikubeRoot},
	} {
		_, printed, _ := c.run(append([]string{"manifests", "--image", addonImage, "--namespace", same.namespace}, strings.Fields(same.flags)...)...)
		want := c.objectsIn(printed)
		if strings.Contains(same.values, "minikube") {
			// minikube has this class already, and Helm would refuse to take it over.
			want = slices.DeleteFunc(want, func(object string) bool { return strings.Contains(object, `"name":"standard"`) })
		}
		got := c.objectsIn(c.render(same.namespace, same.values))
		if differences := sets.New(got...).SymmetricDifference(sets.New(want...)); len(got) != len(want) || len(differences) > 0 {
			t.Errorf("with the values %s, these objects are only in the chart or only in the manifests:\n%s", same.values, strings.Join(sets.List(differences), "\n"))
		}
	}
}

func TestChartLeavesThePolicyOutOfKubernetesThatLacksIt(t *testing.T) {
	f := newBareFixture(t)
	for version, want := range map[string]bool{"v1.29.9+k3s1": false, "v1.30.0-gke.1": true} {
		if got := strings.Contains(f.helm("template", chart, "--kube-version", version), "AdmissionPolicy"); got != want {
			t.Errorf("%s: the chart has the policy: %t", version, got)
		}
	}
}

func TestChartHasAValueForEachFlagOfManifests(t *testing.T) {
	f := newBareFixture(t)
	values := map[string]string{
		"image": "image", "root": "roots", "default-class": "defaultClass", "listen": "listen", "trash-retention": "trashRetention", "for": "minikube",
		"sized-volumes": "sizedVolumes", "shared-root": "sharedRoot", "also-serve": "alsoServe", "class-root": "classRoots",
		"local-path-namespace": "localPathNamespaces",
	}
	documented := f.helm("show", "values", chart)
	flags := regexp.MustCompile(`(?m)^  (?:-\w, |    )--([\w-]+)`).FindAllStringSubmatch(f.cli("manifests", "--help"), -1)
	if len(flags) < len(values) {
		t.Fatalf("found only the flags %q", flags)
	}
	for _, flag := range flags {
		// Helm has flags of its own for these two.
		if name := flag[1]; name != "namespace" && name != "output-dir" && (values[name] == "" || !strings.Contains(documented, "\n"+values[name]+":")) {
			t.Errorf("the chart has no value for --%s", name)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	f := newBareFixture(t)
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
		// YAML reads this mode as the number 504.
		"extraClasses: [{name: a, parameters: {mode: 0770}}]": "want string",
	} {
		if out, err := f.helmCommand("template", chart, "--values", f.valuesFile(values)).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want an error with %q, got %v: %.300s", values, want, err, out)
		}
	}
}

func TestChartKeepsTheClassStandardBesideAlsoServeIfAsked(t *testing.T) {
	c := &addon{fixture: newBareFixture(t)}
	c.wantText(c.render(otherNamespace, "{alsoServe: [rancher.io/local-path], createStandardClass: true}"), `name: "standard"`)
}

func TestChartsPodMonitorSelectsTheAgentsPort(t *testing.T) {
	c := &addon{fixture: newBareFixture(t)}
	objects := strings.Join(c.objectsIn(c.render(otherNamespace, `{listen: ":9810", podMonitor: {enabled: true, interval: 1m, labels: {release: monitoring}}}`)), "\n")
	c.wantText(objects, `"ports":[{"containerPort":9810,"name":"metrics"`)
	c.wantText(regexp.MustCompile(`.*"kind":"PodMonitor".*`).FindString(objects), `"namespace":"storage"`, `"release":"monitoring"`,
		`"honorLabels":true,"interval":"1m","port":"metrics"`, `"selector":{"matchLabels":{"app.kubernetes.io/name":"storage-provisioner"}}`)
}

func TestAddonByHelm(t *testing.T) {
	c := newAddon(t, node("n1", labelled("disk", "yes")))
	release := func(action string, args ...string) string {
		return c.helm(append([]string{action, "storage", "--namespace", otherNamespace}, args...)...)
	}
	t.Cleanup(func() {
		// The fixture ends with our uninstall, which refuses a Helm release, so the release is made a plain installation.
		c.kubectl("annotate", "daemonsets", "--all", "-n", otherNamespace, "meta.helm.sh/release-name-")
		c.kubectl("delete", "secrets", "-n", otherNamespace, "-l", "owner=helm")
	})
	c.wantText(release("install", chart, "--create-namespace"), "helm uninstall storage -n storage\n  storage-provisioner uninstall")
	c.wantDefault("")
	c.startAgent("n1")
	c.awaitDefault("local")
	volume := c.filledFor("n1", "data")
	c.awaitFinalizer(volume, true)
	c.wantText(c.failedInstall(), "nothing was changed", "`helm upgrade storage -n storage CHART")
	c.refused([]string{"uninstall"}, "nothing was changed", "`helm uninstall storage -n storage`", "remove that dependency")

	refusal := func(args ...string) string {
		out, _ := c.helmCommand(append([]string{"upgrade", "storage", chart, "--namespace", otherNamespace}, args...)...).CombinedOutput()
		return string(out)
	}
	c.wantText(refusal("--set", "roots={/other}"), volume.Name+" lies in the root")
	for cure, annotations := range map[string]map[string]string{
		"set sizedVolumes=true": {"pv.kubernetes.io/provisioned-by": "sized.storage-provisioner"},
		minikubeRoot:            {"pv.kubernetes.io/provisioned-by": provisioner},
		"set sharedRoot":        {"pv.kubernetes.io/provisioned-by": provisioner, "storage-provisioner/root": "/nfs", "storage-provisioner/shared": "true"},
	} {
		other := c.handMadePV("other", minikubeRoot+"/other", func(volume *pv) { volume.Annotations = annotations })
		c.wantText(refusal(), cure)
		c.deletePV(other)
		c.awaitGone(other)
	}

	c.leaderBut("")
	first, holder := c.podOn("n1"), *c.lease().HolderIdentity
	if release("upgrade", chart); c.podOn("n1").UID != first.UID || *c.lease().HolderIdentity != holder {
		t.Fatal("an upgrade with no change replaced the pod or took the lock")
	}
	release("upgrade", chart, "--set", "trashRetention=0", "--values", c.valuesFile(`
defaultClass: private
extraClasses: [{name: private, volumeBindingMode: Immediate, parameters: {mode: "0700"}}]
resources: {limits: {memory: 200Mi}}
nodeSelector: {disk: "yes"}
tolerations: [{key: dedicated, operator: Exists}]
imagePullSecrets: [{name: registry}]`))
	c.replaceAgent(first)
	spec := c.podOn("n1").Spec
	if !slices.Contains(spec.Containers[0].Args, "--trash-retention=0") || spec.Containers[0].Resources.Limits.Memory().String() != "200Mi" || spec.NodeSelector["disk"] != "yes" ||
		spec.Tolerations[0].Key != "dedicated" || !slices.Equal(spec.ImagePullSecrets, []v1.LocalObjectReference{{Name: "registry"}}) {
		t.Fatalf("got %+v", spec)
	}
	c.awaitDefault("private")
	if info, err := os.Stat(c.dir(c.filledOn("n1", c.claim("secret")))); err != nil || info.Mode().Perm() != 0o700 {
		t.Fatalf("got %v, %v", info, err)
	}

	c.removeAddon("n1", func() { release("uninstall") })
	c.findsAmong("finalizers-left", volume.Name, " uninstall`")
	c.wantText(c.cli("status"), "n1\tnot running\t", "is not installed")
	c.wantText(c.cli("volumes", "-A"), "agent not running")
	c.cli("uninstall")
	c.wantNothingOfOurs()
	c.awaitFinalizer(volume, false)
	c.wantData(c.dir(volume), "data")

	// As on GKE, another provisioner has the default class, and its name is standard.
	c.class("standard", theirs, marked(betaDefault))
	release("install", chart)
	c.startAgent("n1")
	c.awaitDefault("standard")
	c.awaitFinalizer(volume, true)
	c.wantData(c.dir(volume), "data")

	// The mark of an earlier release stays, although the leader would not set it here.
	release("upgrade", chart, "--set", "defaultClass=local")
	release("upgrade", chart, "--reset-values")
	c.awaitDefault("local standard")
}

// Argo CD renders a chart and applies the result again and again. Helm keeps no release then.
func TestAddonByHelmTemplate(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.createOtherNamespace()
	file := filepath.Join(c.scratch, "rendered.yaml")
	c.must(os.WriteFile(file, []byte(c.render(otherNamespace, "")), 0o644))
	c.kubectl("apply", "-f", file)
	c.startAgent("n1")
	c.filledFor("n1", "data")
	c.awaitDefault("local")
	c.leaderBut("")
	holder := *c.lease().HolderIdentity
	c.kubectl("diff", "-f", file) // it fails if the agents' own writes would show as drift
	if c.kubectl("apply", "-f", file); *c.lease().HolderIdentity != holder || c.lock().HolderIdentity != holder {
		t.Fatal("applying again took a lock")
	}
}
