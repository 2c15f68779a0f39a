// Package manifest makes each variant of the addon from the embedded files. It needs no cluster.
package manifest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/addons"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// Names that the files fix.
const (
	Name      = "storage-provisioner"
	Namespace = "kube-system"
	NameLabel = "app.kubernetes.io/name"
	Selector  = NameLabel + "=" + Name

	StandardClass = "standard"
	LocalClass    = "local"

	// ModeLabel hands an object to the addon manager.
	ModeLabel = "addonmanager.kubernetes.io/mode"

	rootFlag      = "--root="
	listenFlag    = "--listen="
	retentionFlag = "--trash-retention="
)

// Labels are on every object of the addon, also on those that agents make.
func Labels() map[string]string { return map[string]string{NameLabel: Name} }

// Object is a manifest. It has only the fields that were written, which server-side apply needs.
type Object = unstructured.Unstructured

// Options are what differs between one installation and another.
type Options struct {
	Image        string
	Roots        []string
	DefaultClass string // "" for none
	Listen       string // "" for none

	TrashRetention string // "" for the agent's default
}

// Objects returns the addon, in the order in which to apply it.
func Objects(options Options) []*Object {
	var index struct{ Resources []string }
	must(yaml.Unmarshal(read("kustomization.yaml"), &index))
	var objects []*Object
	for _, file := range index.Resources {
		objects = append(objects, parse(file)...)
	}
	for _, object := range objects {
		switch object.GetKind() {
		case "DaemonSet":
			configure(object, options)
		case "StorageClass":
			object.SetAnnotations(nil)
			if object.GetName() == options.DefaultClass {
				object.SetAnnotations(map[string]string{volume.AnnDefault: "true"})
			}
		}
	}
	return objects
}

func configure(daemonSet *Object, options Options) {
	pod := within(daemonSet.Object, "spec", "template", "spec")
	container := pod["containers"].([]any)[0].(map[string]any)
	var args, mounts, volumes []any
	for i, root := range options.Roots {
		name := fmt.Sprint("root-", i)
		// In a container's arguments, $(NAME) stands for a variable and $$ for a dollar sign.
		args = append(args, rootFlag+strings.ReplaceAll(root, "$", "$$"))
		mounts = append(mounts, map[string]any{"name": name, "mountPath": root, "mountPropagation": "HostToContainer"})
		volumes = append(volumes, map[string]any{"name": name, "hostPath": map[string]any{"path": root, "type": "DirectoryOrCreate"}})
	}
	if len(args) > 0 {
		probe := within(container, "readinessProbe", "exec")["command"].([]any)
		probe[len(probe)-1] = args[0]
	}
	if options.Listen != "" {
		args = append(args, listenFlag+options.Listen)
	}
	if options.TrashRetention != "" {
		args = append(args, retentionFlag+options.TrashRetention)
	}
	container["image"], container["args"], container["volumeMounts"], pod["volumes"] = options.Image, args, mounts, volumes
}

// RootsIn returns the roots that an agent's arguments name.
func RootsIn(args []string) []string { return valuesOf(rootFlag, args) }

// ListenIn returns the address that an agent's arguments name, or "".
func ListenIn(args []string) string { return cmp.Or(valuesOf(listenFlag, args)...) }

// RetentionIn returns the trash retention that an agent's arguments name, or "".
func RetentionIn(args []string) string { return cmp.Or(valuesOf(retentionFlag, args)...) }

func valuesOf(flag string, args []string) (values []string) {
	for i, arg := range args {
		if i > 0 && args[i-1]+"=" == flag {
			arg = flag + arg
		}
		if value, ok := strings.CutPrefix(arg, flag); ok {
			values = append(values, strings.ReplaceAll(value, "$$", "$"))
		}
	}
	return values
}

// Hash returns the SHA-256 of data, in hexadecimal.
func Hash(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func within(fields map[string]any, path ...string) map[string]any {
	for _, name := range path {
		fields = fields[name].(map[string]any)
	}
	return fields
}

func parse(file string) (objects []*Object) {
	for document := range bytes.SplitSeq(read(file), []byte("\n---\n")) {
		object := &Object{}
		must(yaml.Unmarshal(document, object))
		objects = append(objects, object)
	}
	return objects
}

// read allows for a checkout with Windows line ends.
func read(file string) []byte {
	data, err := addons.Files.ReadFile(path.Join("base", file))
	must(err)
	return slices.DeleteFunc(data, func(b byte) bool { return b == '\r' })
}

// must is for faults in the embedded files, which any test finds.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
