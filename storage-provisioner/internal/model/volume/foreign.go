package volume

import (
	"fmt"
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// foreignSetting is something that other provisioners let a class or a claim ask for.
type foreignSetting struct {
	parameters  string // names, separated by spaces
	annotations string // likewise, of a class or a claim
	usual       string // the value that asks for what happens here anyway
	advice      string // a sentence about the setting %s, which gives our equivalent if there is one
}

// foreignSettings has the names of local-path, OpenEBS, nfs-subdir, the NFS CSI driver, KubeVirt's and MicroK8s'
// hostpath provisioners, Longhorn, Ceph and the clouds.
var foreignSettings = []foreignSetting{{
	parameters: "pvDir nodePath basePath path storagePool pool poolname volgroup",
	advice:     "Instead of %s, set the parameter root to a directory that you pass to the provisioner with the flag --root.",
}, {
	parameters:  "subDir subPathPattern allowUnsafePathPattern",
	annotations: "nfs.io/storage-path allowUnsafePathPattern",
	advice:      "Instead of %s, set the parameter pathPattern, which must begin with {namespace}/.",
}, {
	parameters: "archiveOnDelete onDelete",
	advice:     "Instead of %s, set the parameter trashRetention to keep deleted data for a time, or reclaimPolicy Retain to keep it permanently.",
}, {
	parameters: "directoryPerms mountPermissions",
	advice:     `Instead of %s, set the parameter mode, such as "0770".`,
}, {
	parameters:  "gidMin gidMax gidRangeStart gidRangeEnd",
	annotations: "pv.beta.kubernetes.io/gid",
	advice:      "Instead of %s, set the parameter gid, or the pod's fsGroup.",
}, {
	parameters:  "userPattern groupPattern permPattern",
	annotations: "userPattern groupPattern permPattern",
	advice:      "Instead of %s, set the parameter uid, gid or mode, which is the same for all of a class's volumes.",
}, {
	parameters: "reuseAccessPoint",
	advice:     `Instead of %s, set the parameter reuse to "true".`,
}, {
	parameters: "zone zones node nodeSelector", annotations: "kubevirt.io/provisionOnNode",
	advice: "Instead of %s, set the class's allowedTopologies, or use a WaitForFirstConsumer class and give the pod a nodeSelector.",
}, {
	parameters: "nodeAffinityKey",
	advice:     "%s has no equivalent: a PV's node affinity always uses the label kubernetes.io/hostname.",
}, {
	// local-path's chart annotates every class with defaultVolumeType, so that annotation is not a user's request.
	parameters: "volumeType defaultVolumeType", annotations: "volumeType",
	usual:  "local",
	advice: "%s has no equivalent: a PV is of the type local whenever its node is known.",
}, {
	annotations: "cas.openebs.io/config",
	advice:      "Instead of %s, set the parameter root (with the flag --root) for BasePath, and mode for FilePermissions. For a quota, use a sized class.",
}, {
	annotations: "openebs.io/cas-type", usual: "local",
	advice: "%s has no equivalent: every volume is a directory on one node.",
}, {
	annotations: "volume.beta.kubernetes.io/mount-options",
	advice:      "Instead of %s, set the class's mountOptions.",
}, {
	parameters: "fsType csi.storage.k8s.io/fstype",
	advice: "Instead of %s, set the parameter fsType in a class whose provisioner is " + SizedProvisioner +
		". Only sized volumes have a filesystem of their own.",
}, {
	parameters: "sparse thinProvision",
	advice: "A directory volume reserves no space. Instead of %s, set the parameter sparse in a class whose provisioner is " +
		SizedProvisioner + ".",
}, {
	parameters: "reuse",
	advice:     "%s works only for directory volumes. To get a sized volume's data back, use `storage-provisioner restore`.",
}, {
	parameters: "type skuName storageAccountType iops iopsPerGB throughput",
	advice:     "Instead of %s, choose a disk: mount it on the node, pass it with the flag --root, and name it in the parameter root.",
}, {
	parameters: "encrypted kmsKeyId",
	advice:     "%s has no equivalent: data is encrypted only if its root's disk is.",
}, {
	parameters: "numberOfReplicas replication-type",
	advice:     "%s has no equivalent: a volume has one copy, on one node.",
}, {
	parameters: "server share",
	advice:     "Instead of %s, mount the storage on every node, pass it with the flag --shared-root, and use the class shared.",
}}

func hasName(names []string, key string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(key)) })
}

// adviceOnParameter returns "" for a parameter that is not in the table.
func adviceOnParameter(key string) string {
	for _, foreign := range foreignSettings {
		if hasName(strings.Fields(foreign.parameters), key) {
			return fmt.Sprintf(foreign.advice, text.Quote(key))
		}
	}
	return ""
}

// adviceOnAnnotation returns "" unless an annotation asks for something that does not happen here.
func adviceOnAnnotation(key, value string) string {
	for _, foreign := range foreignSettings {
		if hasName(strings.Fields(foreign.annotations), key) &&
			(foreign.usual == "" || foreign.usual != text.Fold(value)) {
			return fmt.Sprintf(foreign.advice, text.Quote(key))
		}
	}
	// Without our prefix, a word such as "mode" may be the user's own annotation.
	if name, ours := strings.CutPrefix(key, "storage-provisioner/"); ours && hasName(ParameterNames, name) ||
		key == "pathPattern" || key == "trashRetention" {
		return fmt.Sprintf("Instead of %s, set %s under the class's parameters.", text.Quote(key), name)
	}
	return ""
}
