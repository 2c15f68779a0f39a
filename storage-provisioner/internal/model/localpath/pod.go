// Package localpath reads what a cluster's objects say about local-path-provisioner, in any of the forms in which it
// is shipped: its own manifest, its Helm chart, kind and k3s. It does no I/O.
package localpath

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

const (
	// DefaultProvisioner is the name that it answers to, unless it is given another.
	DefaultProvisioner = "rancher.io/local-path"
	// UnknownProvisioner stands for a name that the pod gets from a ConfigMap or a Secret.
	UnknownProvisioner = "(unknown)"

	program = "local-path-provisioner"
)

// ProvisionerOf returns the name that a pod answers to, or "" if the pod is not local-path-provisioner. Its helper pods
// are not.
func ProvisionerOf(pod v1.PodSpec) string {
	container := containerOf(pod)
	if container == nil {
		return ""
	}
	name := flagOf(container, "provisioner-name")
	for _, variable := range container.Env {
		if name == "" && variable.Name == "PROVISIONER_NAME" {
			if name = variable.Value; variable.ValueFrom != nil {
				return UnknownProvisioner
			}
		}
	}
	if strings.Contains(name, "$(") {
		return UnknownProvisioner
	}
	return cmp.Or(name, DefaultProvisioner)
}

// usualNamespaces are those of its manifest and kind, and of k3s.
var usualNamespaces = []string{"local-path-storage", "kube-system"}

// RivalOf is ProvisionerOf for a pod that has not ended, in one of the namespaces, or if there are none in a usual
// one. Any tenant can give a pod that command, so a pod elsewhere does not count.
func RivalOf(pod *v1.Pod, namespaces []string) string {
	if len(namespaces) == 0 {
		namespaces = usualNamespaces
	}
	if placement.Finished(pod) || !slices.Contains(namespaces, pod.Namespace) {
		return ""
	}
	return ProvisionerOf(pod.Spec)
}

var helperPodName = regexp.MustCompile(`(^|-)(create|delete)-pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsHelperPod reports whether a pod of its namespace is one that it has started to make or remove a directory.
func IsHelperPod(pod *v1.Pod) bool {
	return helperPodName.MatchString(pod.Name) && len(pod.OwnerReferences) == 0
}

// containerOf goes by the command, which every form sets. The image may have any name in a private registry.
func containerOf(pod v1.PodSpec) *v1.Container {
	for i, container := range pod.Containers {
		words := slices.Concat(container.Command, container.Args)
		if slices.Contains(words, "start") &&
			(path.Base(words[0]) == program ||
				len(container.Command) == 0 && strings.Contains(container.Image, program)) {
			return &pod.Containers[i]
		}
	}
	return nil
}

// flagOf returns the last value of a flag, which may have one dash or two.
func flagOf(container *v1.Container, name string) (value string) {
	words := slices.Concat(container.Command, container.Args)
	for i, word := range words {
		if flag, inline, hasValue := strings.Cut(word, "="); flag != "--"+name && flag != "-"+name {
			continue
		} else if value = inline; !hasValue && i+1 < len(words) {
			value = words[i+1]
		}
	}
	return value
}

// Source says where local-path-provisioner has its settings.
type Source struct {
	ConfigMap string // in the pod's namespace; it also has the scripts
	Key       string // of the configuration in that ConfigMap, or "" if that is not there
	Inline    string // the configuration, if it is in the pod's arguments
}

// SourceOf takes a pod for which ProvisionerOf is not "".
func SourceOf(pod v1.PodSpec) Source {
	container := containerOf(pod)
	source, config := Source{ConfigMap: cmp.Or(flagOf(container, "configmap-name"), "local-path-config")},
		flagOf(container, "config")
	if config == "" {
		source.Key = "config.json"
	} else if !strings.HasSuffix(config, ".json") {
		source.Inline = config
	}
	for _, mount := range container.VolumeMounts {
		file, isInside := strings.CutPrefix(path.Clean(config)+"/", path.Clean(mount.MountPath)+"/")
		i := slices.IndexFunc(pod.Volumes, func(volume v1.Volume) bool {
			return volume.Name == mount.Name && volume.ConfigMap != nil
		})
		if !isInside || i < 0 {
			continue
		}
		source.ConfigMap, source.Key = pod.Volumes[i].ConfigMap.Name, path.Join(mount.SubPath, file)
		for _, item := range pod.Volumes[i].ConfigMap.Items {
			if item.Path == source.Key {
				source.Key = item.Key
				break
			}
		}
	}
	return source
}
