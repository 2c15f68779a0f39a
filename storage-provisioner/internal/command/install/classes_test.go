package install

import (
	"fmt"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestTheClassSizedAndTheDefault(t *testing.T) {
	class := func(
		name, provisioner string, labels map[string]string, annotation, value string,
	) *storagev1.StorageClass {
		meta := metav1.ObjectMeta{Name: name, Labels: labels, Annotations: map[string]string{annotation: value}}
		return &storagev1.StorageClass{ObjectMeta: meta, Provisioner: provisioner, AllowVolumeExpansion: new(true)}
	}
	ours := class("sized", volume.SizedProvisioner, protocol.Labels(), volume.AnnDefault, "true")
	copyOfLocal := class("sized", volume.LocalProvisioner, protocol.Labels(), volume.AnnDefault, "true")
	formerDefault := class("cloud", "example.com/disk", nil, annWasDefault, volume.AnnDefault)
	otherDefault := class("cloud", "example.com/disk", nil, volume.AnnDefault, "true")
	type classes = []*storagev1.StorageClass
	for name, c := range map[string]struct {
		classes      classes
		wanted       string
		on           bool
		want         string
		removesSized bool
	}{
		"auto does not choose it": {wanted: manifest.Auto, on: true, want: "default=local"},
		"asked for":               {wanted: "sized", on: true, want: "default=sized"},
		"kept on an upgrade": {
			classes: classes{ours}, wanted: manifest.Auto, on: true, want: "default=sized",
		},
		"off, so another is chosen": {
			classes: classes{ours}, wanted: manifest.Auto, want: "default=local", removesSized: true,
		},
		"off, so it is given back": {
			classes: classes{ours, formerDefault}, wanted: manifest.Auto, want: "default=cloud", removesSized: true,
		},
		"off, beside a second default": {
			classes: classes{ours, otherDefault}, wanted: manifest.Auto, want: "default=cloud", removesSized: true,
		},
		"off, with none": {
			classes: classes{ours, formerDefault}, wanted: manifest.None, want: "default=cloud", removesSized: true,
		},
		"off spares a user's class": {classes: classes{copyOfLocal}, wanted: manifest.Auto, want: "default=sized"},
		"a directory class has the name": {
			classes: classes{copyOfLocal}, wanted: "sized", on: true, want: "belongs to local.storage-provisioner",
		},
	} {
		var p plan
		p.Classes, p.wanted.DefaultClass, p.wanted.SizedVolumes = c.classes, c.wanted, c.on
		err := p.planClasses()
		if got := fmt.Sprintf("default=%s %v", p.defaultClass, err); !strings.Contains(got, c.want) ||
			(p.removed != nil) != c.removesSized {
			t.Errorf("%s: got %+v, %v", name, p, err)
		}
	}
}

func TestADefaultClassThatNeedsTheFlagGetsANote(t *testing.T) {
	classes := []*storagev1.StorageClass{{
		ObjectMeta:  metav1.ObjectMeta{Name: "xfs", Annotations: map[string]string{volume.AnnDefault: "true"}},
		Provisioner: volume.SizedProvisioner,
	}}
	for _, on := range []bool{false, true} {
		var p plan
		p.Classes, p.wanted.DefaultClass, p.wanted.SizedVolumes = classes, manifest.Auto, on
		if err := p.planClasses(); err != nil || strings.Contains(fmt.Sprint(p.notes), "--sized-volumes") == on {
			t.Errorf("with the flag %v: got %q, %v", on, p.notes, err)
		}
	}
}
