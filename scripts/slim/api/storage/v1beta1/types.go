// Package v1beta1 stands in for the old storage API. The provisioner library imports it only to convert a class that
// no API server serves any more. See scripts/build.
package v1beta1

import storagev1 "k8s.io/api/storage/v1"

// StorageClass has the fields that the library reads.
type StorageClass struct{ storagev1.StorageClass }
