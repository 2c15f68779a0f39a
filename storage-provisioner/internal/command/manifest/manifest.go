// Package manifest makes each variant of the addon from the embedded files. It needs no cluster.
package manifest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/addons"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// ModeLabel puts an object under the control of the addon manager.
	ModeLabel = "addonmanager.kubernetes.io/mode"

	execRole    = protocol.Name + "-exec"
	metricsPort = "metrics"

	rootFlag      = "--root="
	listenFlag    = "--listen="
	retentionFlag = "--trash-retention="
)

// Object is one object of the addon. It holds only the fields in the manifest, as server-side apply requires.
type Object = unstructured.Unstructured

// Options are the settings that differ between installations.
type Options struct {
	Image        string
	Roots        []string
	DefaultClass string // "" for none
	DefaultWish  string // its value of volume.AnnDefaultWish, or "" for install, which sees the cluster and decides
	Listen       string // "" for none

	TrashRetention string // "" for the agent's default
	SizedVolumes   bool
	Setup          volume.Setup
	Namespaces     protocol.Namespaces
}

// Objects returns the addon's objects, in the order in which to apply them.
func Objects(options Options) []*Object {
	var index struct{ Resources []string }
	must(yaml.Unmarshal(read("base/kustomization.yaml"), &index))
	var objects []*Object
	for _, file := range index.Resources {
		objects = append(objects, parse("base/"+file, options.Namespaces)...)
	}
	if options.SizedVolumes {
		objects = slices.Insert(objects, len(objects)-1, SizedObjects(options.Namespaces)...) // the DaemonSet stays last
	}
	if options.Setup.SharedRoot != "" {
		objects = slices.Insert(objects, len(objects)-1, SharedObjects(options.Namespaces)...)
	}
	for _, object := range objects {
		switch object.GetKind() {
		case "DaemonSet":
			configureDaemonSet(object, options)
		case PolicyKind:
			configurePolicy(object, options)
		case "StorageClass":
			object.SetAnnotations(nil)
			if object.GetName() == options.DefaultClass {
				object.SetAnnotations(defaultAnnotations(options.DefaultWish))
			}
		}
	}
	return objects
}

func defaultAnnotations(wish string) map[string]string {
	annotations := map[string]string{}
	if wish != "" {
		annotations[volume.AnnDefaultWish] = wish
	}
	if wish != volume.WishIfNone {
		annotations[volume.AnnDefault] = "true"
	}
	return annotations
}

func configureDaemonSet(daemonSet *Object, options Options) {
	pod := nestedMap(daemonSet.Object, "spec", "template", "spec")
	container := pod["containers"].([]any)[0].(map[string]any)
	var args, mounts, volumes []any
	// In a container's arguments, $(NAME) stands for a variable and $$ for a dollar sign.
	addArg := func(arg string) { args = append(args, strings.ReplaceAll(arg, "$", "$$")) }
	addMount := func(name, dir string) {
		mounts = append(mounts, map[string]any{"name": name, "mountPath": dir, "mountPropagation": "HostToContainer"})
		volumes = append(volumes, map[string]any{"name": name, "hostPath": map[string]any{"path": dir, "type": "DirectoryOrCreate"}})
	}
	for i, root := range options.Roots {
		addArg(rootFlag + root)
		addMount(fmt.Sprint("root-", i), root)
	}
	for _, flag := range SetupFlags(options.Setup) {
		addArg(flag)
	}
	// With the type Directory, the agent could not start on a node that lacks the storage.
	if options.Setup.SharedRoot != "" {
		addMount(sharedMount, options.Setup.SharedRoot)
	}
	if len(args) > 0 {
		probe := nestedMap(container, "readinessProbe", "exec")["command"].([]any)
		probe[len(probe)-1] = args[0]
	}
	if options.Listen != "" {
		args = append(args, listenFlag+options.Listen)
	}
	if number := PortOf(options.Listen); number > 0 {
		container["ports"] = []any{map[string]any{"name": metricsPort, "containerPort": number, "protocol": "TCP"}}
	}
	if options.TrashRetention != "" {
		args = append(args, retentionFlag+options.TrashRetention)
	}
	container["image"], container["args"], container["volumeMounts"], pod["volumes"] = options.Image, args, mounts, volumes
	if options.SizedVolumes {
		allowSizedVolumes(pod, container)
	}
}

// RootsIn returns the roots that an agent's arguments name.
func RootsIn(args []string) []string { return flagValues(rootFlag, args) }

// ListenIn returns the address that an agent's arguments name, or "".
func ListenIn(args []string) string { return cmp.Or(flagValues(listenFlag, args)...) }

// PortOf returns the port of an address for --listen, or 0 if it has no fixed port.
func PortOf(address string) int64 {
	_, port, _ := net.SplitHostPort(address)
	number, _ := strconv.ParseInt(port, 10, 64)
	return number
}

// RetentionIn returns the trash retention that an agent's arguments name, or "".
func RetentionIn(args []string) string { return cmp.Or(flagValues(retentionFlag, args)...) }

func flagValues(flag string, args []string) (values []string) {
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

func nestedMap(fields map[string]any, path ...string) map[string]any {
	for _, name := range path {
		fields = fields[name].(map[string]any)
	}
	return fields
}

func parse(file string, namespaces protocol.Namespaces) (objects []*Object) {
	for document := range bytes.SplitSeq(read(file), []byte("\n---\n")) {
		object := &Object{}
		must(yaml.Unmarshal(document, object))
		move(object, namespaces)
		objects = append(objects, object)
	}
	return objects
}

// read returns an embedded file without the carriage returns that a checkout on Windows adds.
func read(file string) []byte {
	data, err := addons.Files.ReadFile(file)
	must(err)
	return slices.DeleteFunc(data, func(b byte) bool { return b == '\r' })
}

// must panics on an error in the embedded files. Every test of this package would find such an error.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// move takes an object of the embedded manifests to its namespace.
func move(object *Object, n protocol.Namespaces) {
	switch kind := object.GetKind(); {
	case object.GetNamespace() == v1.NamespaceNodeLease:
		object.SetNamespace(n.Reports())
	case kind == "DaemonSet", kind == "ServiceAccount", object.GetName() == execRole:
		object.SetNamespace(n.Agents())
	}
	subjects, _ := object.Object["subjects"].([]any)
	for _, subject := range subjects {
		subject.(map[string]any)["namespace"] = n.Agents()
	}
}
