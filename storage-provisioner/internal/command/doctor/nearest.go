package doctor

import (
	"fmt"
	"maps"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// withNearestProvisioner adds the name that a class's provisioner may be a misspelling of. It suggests no command,
// because real names can be one letter apart, as ebs.csi.aws.com and efs.csi.aws.com are.
func (d *diagnosis) withNearestProvisioner(f Finding, class *storagev1.StorageClass) Finding {
	name := class.Provisioner
	known := slices.Concat(
		[]string{volume.LocalProvisioner, volume.MinikubeProvisioner, volume.SizedProvisioner, volume.SharedProvisioner, staticProvisioner},
		d.Setup.AlsoServe, objectNames(d.Drivers), slices.Sorted(maps.Keys(d.lastProvisioned)))
	if slices.Contains(known, name) || d.lockOf(name).Holder != "" {
		return f
	}
	for _, other := range d.Classes {
		if other.Provisioner != name && d.provisioner(other.Provisioner).state == Serving {
			known = append(known, other.Provisioner)
		}
	}
	if nearest := text.Nearest(name, known); nearest != "" {
		f.Evidence = slices.Concat(f.Evidence, evidencef("The class %s names the provisioner %s. The nearest known name is %s.", class.Name, name, nearest))
		f.Cure = addAlternative(fmt.Sprintf("If the name is misspelt, delete the StorageClass %s and recreate it with the provisioner %s.", class.Name, nearest), f.Cure)
	}
	return f
}
