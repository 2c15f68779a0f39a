package install

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

const (
	// On an agent's pod, what tells it from the pods of an earlier `install`.
	annTemplateHash = "storage-provisioner/template-hash"

	unchanged = "unchanged"
)

// applyAll makes the cluster's objects match the plan.
func (i *installer) applyAll() {
	i.createNamespace()
	options := i.wanted.Options
	options.Namespaces, options.DefaultClass = i.Namespaces, i.defaultClass
	var wanted []ref
	for _, object := range manifest.Objects(options) {
		r := refTo(object)
		wanted = append(wanted, r)
		// Applying these would add our label, and uninstall would then delete an object that the user or minikube
		// created. A class is changed by a classPatch, and the label is all that the manifests set on the other kinds.
		isOnlyCreated := r.kind == "StorageClass" || r.kind == "ServiceAccount" || r.isLock()
		switch {
		case r.kind == "DaemonSet":
			i.applyDaemonSet(object)
		case !isOnlyCreated || i.metadataOf(r).UID == "":
			i.apply(object)
		case !slices.ContainsFunc(i.patches, func(p classPatch) bool { return p.class == r.name }):
			i.report(r, unchanged)
		}
	}
	i.patchClasses()
	i.removeObjects(without(i.allObjects(), func(r ref) bool { return slices.Contains(wanted, r) }))
}

// createNamespace creates the agents' namespace if it is missing. Pod Security allows host paths only at the level
// privileged. The namespace does not get our label, so uninstall keeps it together with whatever else is in it by then.
func (i *installer) createNamespace() {
	if name := i.Namespaces.Agents(); i.metadataOf(ref{"v1", "Namespace", "", name}).UID == "" {
		i.apply(&manifest.Object{Object: kube.Fields{"apiVersion": "v1", "kind": "Namespace", "metadata": kube.Fields{
			"name": name, "labels": kube.Fields{"pod-security.kubernetes.io/enforce": "privileged"},
		}}})
	}
}

// apply applies an object on the server, and says whether that changed the object.
func (i *installer) apply(object *manifest.Object) {
	var before kube.Fields
	r := refTo(object)
	existed := i.get(r, &before)
	switch after := i.patch(r, types.ApplyPatchType, object); {
	case after == nil && strings.HasPrefix(r.kind, manifest.PolicyKind):
		i.report(r, "left out, since it needs Kubernetes 1.30")
	case after == nil && !i.wanted.DryRun: // a dry run has not created the namespace
		i.failf("cannot apply %s, because the cluster lacks its kind or its namespace %s", r, r.namespace)
	case !existed:
		i.report(r, "created")
	case reflect.DeepEqual(withoutServerFields(before), withoutServerFields(after)):
		i.report(r, unchanged)
	default:
		i.report(r, "applied")
	}
}

// withoutServerFields removes the fields that change although the user's settings do not.
func withoutServerFields(object kube.Fields) kube.Fields {
	delete(object, "status")
	unstructured.RemoveNestedField(object, "metadata", "resourceVersion")
	unstructured.RemoveNestedField(object, "metadata", "managedFields")
	return object
}

// applyDaemonSet also deletes the port and the mounts that are no longer wanted, because applying would leave them in
// place if kubectl has applied them too.
func (i *installer) applyDaemonSet(daemonSet *manifest.Object) {
	_, container := manifest.PodOf(daemonSet)
	if port := i.former.Port(); port > 0 && port != i.wanted.Port() {
		i.patchPod(kube.Fields{}, "ports", deletion("containerPort", port))
		if i.wanted.DryRun {
			delete(container, "ports") // the old port is still there, and the API server refuses two ports of one name
		}
	}
	if i.noDefault {
		daemonSet.SetAnnotations(map[string]string{annDefaultClass: manifest.None})
	}
	// Recreating the ServiceAccount invalidates the pods' tokens, so the pods must then be replaced too.
	account := i.metadataOf(ref{"v1", "ServiceAccount", i.Namespaces.Agents(), protocol.Name})
	spec, _ := json.Marshal(daemonSet.Object["spec"])
	hash := fmt.Sprintf("%.8x", sha256.Sum256(append(spec, account.UID...)))
	_ = unstructured.SetNestedField(daemonSet.Object, hash, "spec", "template", "metadata", "annotations",
		annTemplateHash)
	if i.apply(daemonSet); !i.wanted.DryRun {
		i.deleteMountsNotIn(container) // last, because the earlier agents need theirs if the new template is refused
	}
}

func (i *installer) deleteMountsNotIn(container kube.Fields) {
	isWanted := func(key, value string) bool {
		return slices.ContainsFunc(container["volumeMounts"].([]any), func(mount any) bool {
			return mount.(kube.Fields)[key] == value
		})
	}
	for _, mount := range i.agent().VolumeMounts {
		if manifest.IsOurMount(mount.Name) && !isWanted("mountPath", mount.MountPath) {
			pod := kube.Fields{}
			if !isWanted("name", mount.Name) {
				pod["volumes"] = []any{deletion("name", mount.Name)}
			}
			i.patchPod(pod, "volumeMounts", deletion("mountPath", mount.MountPath))
		}
	}
}

// deletion is the part of a strategic merge patch that deletes the entry with this key from a list.
func deletion(key string, value any) any { return kube.Fields{key: value, "$patch": "delete"} }

// patchPod applies a patch to the DaemonSet's pod, together with a patch to one list of the agent's container.
func (i *installer) patchPod(pod kube.Fields, list string, entry any) {
	pod["containers"] = []kube.Fields{{"name": protocol.Name, list: []any{entry}}}
	i.patch(i.daemonSetRef(), types.StrategicMergePatchType,
		kube.Fields{"spec": kube.Fields{"template": kube.Fields{"spec": pod}}})
}

func (i *installer) patchClasses() {
	for _, p := range i.patches {
		class := ref{"storage.k8s.io/v1", "StorageClass", "", p.class}
		i.patch(class, types.MergePatchType, p.patch)
		i.report(class, p.description)
	}
}
