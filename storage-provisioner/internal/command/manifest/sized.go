package manifest

import (
	"strconv"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

const (
	sizedFlag = "--sized-volumes"
	hostRoot  = "/host"
)

// NodeMount is a directory of the node that the pod mounts only for sized volumes.
type NodeMount struct{ Name, OnNode, InPod string }

// NodeMounts has the node's /dev, where loop devices and the links to raw block volumes appear, and the node's "/",
// where its mkfs is.
var NodeMounts = []NodeMount{{"dev", "/dev", "/dev"}, {"host", "/", hostRoot}}

// SizedObjects returns the objects that exist only with sized volumes, in the order in which to apply them.
func SizedObjects(namespaces protocol.Namespaces) []*Object {
	return append(parse("sized/rbac.yaml", namespaces), parse("sized/class.yaml", namespaces)...)
}

// SizedIn reports whether an agent's arguments turn sized volumes on.
func SizedIn(args []string) (on bool) {
	for _, arg := range args {
		if name, value, hasValue := strings.Cut(arg, "="); name == sizedFlag {
			on, _ = strconv.ParseBool(value)
			on = on || !hasValue
		}
	}
	return on
}

// allowSizedVolumes makes the changes to the pod that addons/sized/kustomization.yaml makes, for any number of roots.
func allowSizedVolumes(pod, container map[string]any) {
	container["args"] = append(container["args"].([]any), sizedFlag, "--host-root="+hostRoot)

	// The API server refuses a privileged container that forbids escalation. Leaving the field out would not do, since
	// it would stay false where kubectl has set it. The two that are removed have no effect on a privileged container.
	security := nestedMap(container, "securityContext")
	security["privileged"], security["allowPrivilegeEscalation"] = true, true
	delete(security, "capabilities")
	delete(security, "seccompProfile")

	mounts, volumes := container["volumeMounts"].([]any), pod["volumes"].([]any)
	for _, mount := range mounts {
		if root := mount.(map[string]any); root["name"] != sharedMount {
			root["mountPropagation"] = "Bidirectional" // the kubelet has to see what the agent mounts
		}
	}
	for _, m := range NodeMounts {
		mount := map[string]any{"name": m.Name, "mountPath": m.InPod}
		if m.InPod == hostRoot {
			// Without propagation, this copy of the node's mounts would keep each of them busy after the node unmounts it.
			mount["readOnly"], mount["mountPropagation"] = true, "HostToContainer"
		}
		mounts = append(mounts, mount)
		volumes = append(volumes, map[string]any{"name": m.Name, "hostPath": map[string]any{"path": m.OnNode, "type": "Directory"}})
	}
	container["volumeMounts"], pod["volumes"] = mounts, volumes
}
