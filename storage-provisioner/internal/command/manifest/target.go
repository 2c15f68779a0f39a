package manifest

import (
	"bytes"
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	manifestFile = protocol.Name + ".yaml"
	kopsIndex    = "addon.yaml"
	kopsLabel    = "k8s-addon"
	kopsName     = protocol.Name + ".addons.k8s.io"
)

// Target is a tool that applies the addon, with the defaults that suit the tool.
type Target struct {
	Name, Root, DefaultClass string

	label func(kind string) (key, value string)
}

// Targets lists the values of --for. The manifests are written without seeing the cluster, so the default class is
// usually `local`, which suits any number of nodes. minikube has always had `standard` as its default.
var Targets = []Target{
	{Name: "kubectl", Root: volume.AddonRoot, DefaultClass: protocol.LocalClass},
	{Name: "addon-manager", Root: volume.AddonRoot, DefaultClass: protocol.LocalClass, label: addonManagerLabel},
	{Name: "minikube", Root: volume.MinikubeRoot, DefaultClass: protocol.StandardClass},
	{Name: "kops", Root: volume.AddonRoot, DefaultClass: protocol.LocalClass, label: kopsAddonLabel},
}

func kopsAddonLabel(string) (key, value string) { return kopsLabel, kopsName }

// addonManagerLabel keeps the addon manager from overwriting the locks, which change at run time, and the classes,
// whose default the user may change.
func addonManagerLabel(kind string) (key, value string) {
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
		// On kind, the class standard belongs to local-path-provisioner, and a class's provisioner cannot be changed.
		if object.GetName() == protocol.StandardClass && t.Name == "kubectl" && len(options.Setup.AlsoServe) > 0 && options.DefaultClass != protocol.StandardClass {
			continue
		}
		if t.label != nil {
			key, value := t.label(object.GetKind())
			nestedMap(object.Object, "metadata", "labels")[key] = value
		}
		document, err := yaml.Marshal(object.Object)
		must(err)
		documents = append(documents, document)
	}
	data := bytes.Join(documents, []byte("---\n"))
	if t.Name != "kops" {
		return []File{{manifestFile, data}}
	}
	// kops trims a manifest before hashing it. Trimming the file here makes sha256sum print the same hash.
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
`, protocol.Name, kopsName, strings.TrimPrefix(version, "v"), manifestFile, Hash(data), kopsLabel)}}
}
