package manifest

import (
	"bytes"
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	manifestFile = Name + ".yaml"
	kopsIndex    = "addon.yaml"
	kopsLabel    = "k8s-addon"
	kopsName     = Name + ".addons.k8s.io"
)

// Target is a way of applying the addon, with the options that suit it.
type Target struct {
	Name, Root, DefaultClass string

	label func(kind string) (key, value string)
}

// Targets cannot see the cluster. So `local` is the default, as it suits any number of nodes; but
// minikube has always had `standard`, and a kops cluster has the cloud's disks as its default.
var Targets = []Target{
	{Name: "kubectl", Root: volume.AddonRoot, DefaultClass: LocalClass},
	{Name: "addon-manager", Root: volume.AddonRoot, DefaultClass: LocalClass, label: managerMode},
	{Name: "minikube", Root: volume.MinikubeRoot, DefaultClass: StandardClass},
	{Name: "kops", Root: volume.AddonRoot, label: func(string) (string, string) { return kopsLabel, kopsName }},
}

// managerMode leaves alone what changes at run time, and the classes, whose default is the user's to move.
func managerMode(kind string) (key, value string) {
	if kind == "StorageClass" || kind == "Lease" || kind == "Endpoints" {
		return ModeLabel, "EnsureExists"
	}
	return ModeLabel, "Reconcile"
}

// File is one of the files of a target.
type File struct {
	Name string
	Data []byte
}

// Files returns the manifest and then, for kops, the channel index that points at it.
func (t Target) Files(options Options, version string) []File {
	var documents [][]byte
	for _, object := range Objects(options) {
		if t.label != nil {
			key, value := t.label(object.GetKind())
			within(object.Object, "metadata", "labels")[key] = value
		}
		document, err := yaml.Marshal(object.Object)
		must(err)
		documents = append(documents, document)
	}
	data := bytes.Join(documents, []byte("---\n"))
	if t.Name != "kops" {
		return []File{{manifestFile, data}}
	}
	// kops trims a manifest before it takes the hash. This way sha256sum gives the same.
	data = bytes.TrimSpace(data)
	return []File{{manifestFile, data}, {kopsIndex, fmt.Appendf(nil, `kind: Addons
metadata:
  name: %s
spec:
  addons:
  - name: %s
    version: %q
    manifest: %s
    manifestHash: %q
    selector:
      %s: %[2]s
`, Name, kopsName, strings.TrimPrefix(version, "v"), manifestFile, Hash(data), kopsLabel)}}
}
