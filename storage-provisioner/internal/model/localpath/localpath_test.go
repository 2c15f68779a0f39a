package localpath

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestEachFormIsRead(t *testing.T) {
	for form, want := range map[string]string{
		"manifest": "rancher.io/local-path [/opt/local-path-provisioner]  [] ",
		"early":    "example.com/early [/opt/local-path-provisioner]  [] ",
		"kind":     "rancher.io/local-path [/var/local-path-provisioner]  [] ",
		"k3s":      "rancher.io/local-path [/var/lib/rancher/k3s/storage]  [] k3s",
		"helm":     "cluster.local/lp-local-path-provisioner [] /mnt/shared [teardown] lp",
	} {
		data, err := os.ReadFile("testdata/" + form + ".yaml")
		documents := strings.Split(string(data), "\n---\n")
		var deployment appsv1.Deployment
		var settings v1.ConfigMap
		if err := errors.Join(err, yaml.Unmarshal([]byte(documents[0]), &deployment),
			yaml.Unmarshal([]byte(documents[1]), &settings)); err != nil {
			t.Fatal(err)
		}
		pod := deployment.Spec.Template.Spec
		config, err := ReadConfig(SourceOf(pod), settings.Data)
		got := fmt.Sprintf("%s %v %s %v %s", ProvisionerOf(pod), slices.Compact(config.OnAnyNode()), config.Shared,
			config.CustomScripts(), KeeperOf(&deployment)+HelmRelease(&deployment))
		if err != nil || got != want || SourceOf(pod).ConfigMap != settings.Name {
			t.Errorf("%s: got %q from %+v (%v), want %q", form, got, SourceOf(pod), err, want)
		}
	}
}

func TestOnlyItsOwnPodsAreRecognised(t *testing.T) {
	for want, container := range map[string]v1.Container{
		DefaultProvisioner: {
			Image: "rancher/local-path-provisioner:v0.0.30", Args: []string{"local-path-provisioner", "start"},
		},
		"a.io/inline": {
			Command: []string{program}, Args: []string{"start", "-provisioner-name=a.io/inline"},
			Env: []v1.EnvVar{{Name: "PROVISIONER_NAME", Value: "a.io/variable"}},
		},
		UnknownProvisioner: {
			Command: []string{program, "start"},
			Env:     []v1.EnvVar{{Name: "PROVISIONER_NAME", ValueFrom: &v1.EnvVarSource{}}},
		},
		"": {
			Image: "kindest/local-path-provisioner", Command: []string{"/bin/sh", "/script/setup", "start"},
		},
	} {
		if got := ProvisionerOf(v1.PodSpec{Containers: []v1.Container{{Name: "sidecar"}, container}}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestScriptIsUsualOnlyIfItMakesOrRemovesTheDirectory(t *testing.T) {
	const early = "#!/bin/sh\nwhile getopts \"m:s:p:\" opt\ndo\n  case $opt in\n    p)\n    absolutePath=$OPTARG\n    ;;\n  esac\ndone\n\n"
	for want, config := range map[string]Config{
		"[]": {
			setup: early + "mkdir -m 0777 -p ${absolutePath}", teardown: early + "rm -rf ${absolutePath}",
		},
		"[setup]":          {setup: "mkdir -m 0750 -p $VOL_DIR"},
		"[teardown]":       {teardown: "#!/bin/sh\n# rm -rf $VOL_DIR"},
		"[setup teardown]": {SetupCommand: "/manager", teardown: "tar -cf /backup.tar $VOL_DIR\nrm -rf $VOL_DIR"},
	} {
		if got := fmt.Sprint(config.CustomScripts()); got != want {
			t.Errorf("%+v: got %s, want %s", config, got, want)
		}
	}
}

func TestConfigThatItCouldNotUseIsRefused(t *testing.T) {
	for _, text := range []string{
		"", "{", "{}", `{"sharedFileSystemPath": "/a", "nodePathMap": [{}]}`, `{"storageClassConfigs": {"a": {}}}`,
	} {
		if _, err := ReadConfig(Source{Key: "config.json"}, map[string]string{"config.json": text}); err == nil ||
			!strings.Contains(err.Error(), "config.json") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestWhatWouldStartItAgain(t *testing.T) {
	for want, meta := range map[string]metav1.ObjectMeta{
		"":                  {Labels: map[string]string{"app.kubernetes.io/managed-by": "Helm"}},
		"Argo CD":           {ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "argocd-controller"}}},
		"Flux":              {Labels: map[string]string{"helm.toolkit.fluxcd.io/name": "storage"}},
		"the addon manager": {Labels: map[string]string{"addonmanager.kubernetes.io/mode": "Reconcile"}},
		"the Addon storage": {
			OwnerReferences: []metav1.OwnerReference{{Kind: "Addon", Name: "storage", Controller: new(true)}},
		},
	} {
		if got := KeeperOf(&meta); got != want {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}
