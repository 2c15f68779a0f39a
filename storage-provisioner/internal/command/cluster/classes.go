package cluster

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// ClassStatus says whether a claim has a StorageClass to provision its volume.
type ClassStatus int

// The values of ClassStatus.
const (
	ClassExists  ClassStatus = iota
	ClassUnset               // the claim gets the default class, if there is a default
	ClassEmpty               // the claim has storageClassName "", so only a statically provisioned PV can match
	ClassMissing             // the claim names a class that does not exist
)

// Class returns the StorageClass with the given name, or nil.
func (s *State) Class(name string) *storagev1.StorageClass {
	if i := slices.IndexFunc(s.Classes, func(class *storagev1.StorageClass) bool { return class.Name == name }); i >= 0 {
		return s.Classes[i]
	}
	return nil
}

// ClassOf returns the name of the class that a claim asks for, and the status of that class.
func (s *State) ClassOf(claim *v1.PersistentVolumeClaim) (string, ClassStatus) {
	switch name, set := volume.ClassOf(claim); {
	case !set:
		return "", ClassUnset
	case name == "":
		return "", ClassEmpty
	case s.Class(name) == nil:
		return name, ClassMissing
	default:
		return name, ClassExists
	}
}
