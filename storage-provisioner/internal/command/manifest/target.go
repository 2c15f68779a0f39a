package manifest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// ModeLabel puts an object under the control of the addon manager.
	ModeLabel = "addonmanager.kubernetes.io/mode"

	manifestFile = protocol.Name + ".yaml"
	kopsLabel    = "k8s-addon"
	kopsName     = protocol.Name + ".addons.k8s.io"
)

// The values of --default-class that are not a class's name.
const (
	Auto = "auto"
	None = "none"
)

// Targets are the tools that can apply the addon, and so the values of --for.
var Targets = []string{"kubectl", "addon-manager", "minikube", "kops"}

// For returns the options with the defaults that suit a target. Manifests are written without seeing the cluster, so
// the default class is usually `local`, which suits any number of nodes. minikube has always had `standard`.
func (o Options) For(target string) Options {
	root, class := volume.AddonRoot, protocol.LocalClass
	if target == "minikube" {
		root, class = volume.MinikubeRoot, protocol.StandardClass
	}
	if len(o.Roots) == 0 {
		o.Roots = []string{root}
	}
	if o.DefaultWish = volume.WishAlways; o.DefaultClass == Auto {
		o.DefaultClass, o.DefaultWish = class, volume.WishIfNone
	}
	return o
}

// File is one of the files of a target.
type File struct {
	Name string
	Data []byte
}

// Files returns the manifest and then, for kops, the channel index that points at it.
func Files(target string, o Options, version string) []File {
	// On kind, the class standard belongs to local-path-provisioner, and a class's provisioner cannot be changed.
	omitsStandard := target == "kubectl" && len(o.AlsoServe) > 0 && o.DefaultClass != protocol.StandardClass
	var documents [][]byte
	for _, object := range Objects(o) {
		switch labels := nested(object.Object, "metadata", "labels"); {
		case omitsStandard && object.GetName() == protocol.StandardClass:
			continue
		case target == "kops":
			labels[kopsLabel] = kopsName
		case target == "addon-manager":
			labels[ModeLabel] = addonManagerMode(object.GetKind())
		}
		document, err := yaml.Marshal(object.Object)
		must(err)
		documents = append(documents, document)
	}
	data := bytes.Join(documents, []byte("---\n"))
	if target != "kops" {
		return []File{{manifestFile, data}}
	}
	// kops trims a manifest before hashing it. Trimming the file here makes sha256sum print the same hash.
	data = bytes.TrimSpace(data)
	return []File{{manifestFile, data}, {"addon.yaml", fmt.Appendf(nil, `kind: Addons
metadata:
  name: %s
spec:
  addons:
  - name: %s
    version: %q
    manifest: %s
    manifestHash: "%x"
    selector:
      %s: %[2]s
`, protocol.Name, kopsName, strings.TrimPrefix(version, "v"), manifestFile, sha256.Sum256(data), kopsLabel)}}
}

// addonManagerMode keeps the addon manager from overwriting the locks, which change at run time, and the classes,
// whose default the user may change.
func addonManagerMode(kind string) string {
	if kind == "StorageClass" || kind == "Lease" || kind == "Endpoints" {
		return "EnsureExists"
	}
	return "Reconcile"
}
