// Package manifest fills the options of an installation into the objects in addons/. It needs no cluster. The commands
// install and manifests call it, and `make generate` derives the kustomize overlays and the chart's templates from it.
package manifest

import (
	"bytes"
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/addons"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// PolicyKind is the kind of the object that confines the agents' token. Kubernetes has it from 1.30.
const PolicyKind = "ValidatingAdmissionPolicy"

// Object is one object of the addon. It holds only the fields in the manifest, as server-side apply requires.
type Object = unstructured.Unstructured

type fields = map[string]any

// Objects returns the addon's objects in the order in which to apply them. The DaemonSet is the last.
func Objects(o Options) []*Object {
	var base struct{ Resources []string }
	must(yaml.Unmarshal(read("base/kustomization.yaml"), &base))
	objects := o.load("base/", base.Resources...)
	var optional []*Object
	if o.SizedVolumes {
		optional = o.load("sized/", "rbac.yaml", "class.yaml")
	}
	if o.SharedRoot != "" {
		optional = append(optional, o.load("shared/", "rbac.yaml", "class.yaml")...)
	}
	if o.VolumeSnapshots {
		optional = append(optional, o.load("snapshots/", "rbac.yaml")...)
	}
	return slices.Insert(objects, len(objects)-1, optional...)
}

func (o Options) load(folder string, files ...string) (objects []*Object) {
	for _, file := range files {
		for document := range bytes.SplitSeq(read(folder+file), []byte("\n---\n")) {
			object := &Object{}
			must(yaml.Unmarshal(document, object))
			o.setNamespaces(object)
			switch object.GetKind() {
			case "DaemonSet":
				o.configurePod(object)
			case PolicyKind:
				o.configurePolicy(object)
			case "StorageClass":
				o.markDefault(object)
			}
			objects = append(objects, object)
		}
	}
	return objects
}

func (o Options) setNamespaces(object *Object) {
	switch kind := object.GetKind(); {
	case object.GetNamespace() == v1.NamespaceNodeLease:
		object.SetNamespace(o.Namespaces.Reports())
	case kind == "DaemonSet", kind == "ServiceAccount", object.GetName() == protocol.Name+"-exec":
		object.SetNamespace(o.Namespaces.Agents())
	}
	subjects, _ := object.Object["subjects"].([]any)
	for _, subject := range subjects {
		subject.(fields)["namespace"] = o.Namespaces.Agents()
	}
}

// configurePolicy sets the policy's first two variables. A list of strings in JSON is also one in CEL.
func (o Options) configurePolicy(policy *Object) {
	variables := nested(policy.Object, "spec")["variables"].([]any)
	for i, values := range [][]string{o.directories(), o.AlsoServe} {
		list, err := json.Marshal(append([]string{}, values...))
		must(err)
		variables[i].(fields)["expression"] = string(list)
	}
}

func (o Options) markDefault(class *Object) {
	var annotations map[string]string
	if class.GetName() == o.DefaultClass {
		annotations = map[string]string{}
		if o.DefaultWish != "" {
			annotations[volume.AnnDefaultWish] = o.DefaultWish
		}
		if o.DefaultWish != volume.WishIfNone {
			annotations[volume.AnnDefault] = "true"
		}
	}
	class.SetAnnotations(annotations)
}

func nested(object fields, path ...string) fields {
	for _, name := range path {
		object = object[name].(fields)
	}
	return object
}

// read returns an embedded file without the carriage returns that a checkout on Windows adds.
func read(file string) []byte {
	data, err := addons.Files.ReadFile(file)
	must(err)
	return bytes.ReplaceAll(data, []byte("\r"), nil)
}

// must panics on an error in the embedded files. Every test of this package would find such an error.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
