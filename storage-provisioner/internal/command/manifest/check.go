package manifest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// CoversContainer reports whether a directory that is mounted in the agent's pod would hide something that the pod needs.
func CoversContainer(dir string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(dir, "/"), "/")
	return slices.Contains([]string{protocol.Name, "dev", "etc", "proc", "sys"}, top) || dir == "/var" || dir == "/var/run"
}

// Check returns an error if the options do not go with each other.
func (o Options) Check() error {
	switch {
	case o.DefaultClass == protocol.SizedClass && !o.SizedVolumes:
		return fmt.Errorf("the class %s comes only with sized volumes; add %s, which makes the agents' pods privileged, or choose another --default-class", protocol.SizedClass, sizedFlag)
	case o.DefaultClass == protocol.SharedClass && o.Setup.SharedRoot == "":
		return fmt.Errorf("the class %s comes only with a shared root; add --shared-root, or choose another --default-class", protocol.SharedClass)
	}
	for _, root := range append(slices.Clone(o.Roots), o.Setup.SharedRoot) {
		for _, mount := range NodeMounts {
			if o.SizedVolumes && strings.HasPrefix(root+"/", mount.InPod+"/") {
				return fmt.Errorf("the root %q collides with %s, where %s mounts the node's %q; choose another --root, once no volume lies in this root, or use %[3]s=false",
					root, mount.InPod, sizedFlag, mount.OnNode)
			}
		}
	}
	return o.Setup.Check(o.Roots)
}
