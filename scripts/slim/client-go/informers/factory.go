// Package informers stands in for client-go's, which imports every API group. See scripts/build.
package informers

import (
	"time"

	"k8s.io/client-go/tools/cache"
)

// Factory has the shape of the provisioner library's fallback for an informer that it was not
// given. The agent gives it all three.
type Factory struct {
	Core, Storage, V1                                         func() Factory
	PersistentVolumeClaims, PersistentVolumes, StorageClasses func() Factory
	Informer                                                  func() cache.SharedIndexInformer
}

// NewSharedInformerFactory returns one that must not be used.
func NewSharedInformerFactory(any, time.Duration) Factory { return Factory{} }
