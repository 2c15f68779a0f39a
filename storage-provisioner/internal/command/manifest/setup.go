package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	alsoServeFlag  = "--also-serve="
	localPathFlag  = "--local-path-namespace="
	classRootFlag  = "--class-root="
	sharedRootFlag = "--shared-root="

	sharedMount = "shared-root"
)

// SharedObjects returns the objects that exist only with a shared root, in the order in which to apply them.
func SharedObjects(namespaces protocol.Namespaces) []*Object {
	return append(parse("shared/rbac.yaml", namespaces), parse("shared/class.yaml", namespaces)...)
}

// SetupFlags returns the flags that give a setup to `run`, `install` or `manifests`.
func SetupFlags(setup volume.Setup) (flags []string) {
	for _, name := range setup.AlsoServe {
		flags = append(flags, alsoServeFlag+name)
	}
	for _, name := range setup.LocalPathNamespaces {
		flags = append(flags, localPathFlag+name)
	}
	for _, name := range slices.Sorted(maps.Keys(setup.ClassRoots)) {
		flags = append(flags, classRootFlag+name+"="+setup.ClassRoots[name])
	}
	if setup.SharedRoot != "" {
		flags = append(flags, sharedRootFlag+setup.SharedRoot)
	}
	return flags
}

// SetupIn returns the setup that an agent's arguments give.
func SetupIn(args []string) volume.Setup {
	setup := volume.Setup{AlsoServe: flagValues(alsoServeFlag, args), ClassRoots: map[string]string{}, SharedRoot: cmp.Or(flagValues(sharedRootFlag, args)...)}
	setup.LocalPathNamespaces = flagValues(localPathFlag, args)
	for _, value := range flagValues(classRootFlag, args) {
		name, root, _ := strings.Cut(value, "=")
		setup.ClassRoots[name] = root
	}
	return setup
}
