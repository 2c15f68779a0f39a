// Package kubernetes stands in for client-go's, which imports every API group. See scripts/build.
package kubernetes

import (
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// Interface has the groups that the provisioner library and the resource locks name.
type Interface interface {
	CoreV1() corev1.CoreV1Interface
	CoordinationV1() coordinationv1.CoordinationV1Interface
}

// NewForConfigOrDie is here for resourcelock.NewFromKubeconfig to compile. Nothing calls that.
func NewForConfigOrDie(*rest.Config) Interface {
	panic("this build has no clientset; use kube.NewAPI")
}
