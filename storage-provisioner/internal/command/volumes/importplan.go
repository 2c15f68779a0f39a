package volumes

import (
	"cmp"
	"fmt"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// podKey is the same for the archives of volumes that one pod used.
func podKey(d *archive.Description) string { return d.Namespace + "/" + cmp.Or(d.Unit, d.Name) }

// unitKey is podKey for the volumes that were also on one node.
func unitKey(d *archive.Description) string { return d.Node + "/" + podKey(d) }

// preference keeps together the volumes that were on one node, and apart those that were not.
func (o ImportOptions) preference(d *archive.Description) placement.Preference {
	preference := placement.Preference{d.Node: -1}
	for _, taken := range o.newNodes {
		preference[taken] = 1
	}
	preference[o.newNodes[d.Node]] = -2
	return preference
}

func (o ImportOptions) notePlaced(d *archive.Description, node string) {
	if o.newNodes != nil && d.Node != "" {
		o.newNodes[d.Node], o.newNodes[unitKey(d)] = node, node
		delete(o.units, unitKey(d))
	}
}

// planImport chooses a node that also has room for the other volumes of the archive's pod.
func (p *placer) planImport(o ImportOptions, t Target, d *archive.Description) (restoration, error) {
	p.planning.Lock()
	defer p.planning.Unlock()
	r, need, err := p.describeImport(o, t, d)
	if err != nil {
		return r, err
	}
	group := []demand{need}
	for _, other := range o.units[unitKey(d)] {
		if _, need, err := p.describeImport(o, targetOf(t.Namespace+"/"+other.Name), other); err == nil &&
			other.UID != d.UID {
			group = append(group, need)
		}
	}
	if !r.Shared {
		t.Node = cmp.Or(t.Node, o.newNodes[unitKey(d)]) // a pod could never start with volumes on two nodes
	}
	r.Node, err = p.placeImport(group, t.Node, o.preference(d))
	if r.completeClaim(); err == nil && !r.Shared {
		o.notePlaced(d, r.Node)
	}
	return r, err
}

// describeImport describes an archive's contents as the leftover that they become. That has no ID until it is in the
// trash.
func (s state) describeImport(
	o ImportOptions, t Target, d *archive.Description,
) (r restoration, need demand, err error) {
	class, err := s.classForImport(cmp.Or(o.Class, d.Class))
	if err != nil {
		return r, need, err
	}
	r.Leftover = protocol.Leftover{
		Volume: "import", Namespace: t.Namespace, Claim: d.Name, Size: cmp.Or(o.Size, d.Size), Modes: d.AccessModes,
		Class: class.Name, CloneOf: d.CloneOf, ClassInAnnotation: d.ClassInAnnotation,
		DataSourceRef: (*v1.TypedObjectReference)(d.DataSourceRef), Shared: s.Setup.IsSharedClass(class),
	}
	if size, err := resource.ParseQuantity(r.Size); err != nil && volume.IsSized(class) {
		return r, need, fmt.Errorf(
			"the class %s needs a size for the volume, and the archive does not give a size; set the size with --size",
			class.Name)
	} else if d.Block {
		r.Image = volume.Image{}.Resized(size)
	}
	r = newRestoration(r.Located, t.Name, class.Name)
	volume.RestoreMetadata(r.claim,
		metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name, Labels: d.Labels, Annotations: d.Annotations})
	return r, demand{r.claim, class, d.Bytes, volume.IsSized(class)}, volume.CheckClaim(r.claim, class)
}

func (s state) classForImport(name string) (*storagev1.StorageClass, error) {
	ours := text.Some(cluster.Names(placement.Filter(s.Classes, s.serves)), ", ")
	cure := "set --class to one of " + cmp.Or(ours, "those that `storage-provisioner install` creates")
	if name = cmp.Or(name, cmp.Or(volume.DefaultClass(s.Classes), &storagev1.StorageClass{}).Name); name == "" {
		return nil, fmt.Errorf("the archive names no class, and the cluster has no default class; %s", cure)
	}
	return s.Class(name), s.checkServes(name, cure)
}
