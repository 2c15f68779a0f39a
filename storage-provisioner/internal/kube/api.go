// Package kube is the plumbing between the API server and the code that acts on it: clients,
// informers, queues and events.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// RequestTimeout bounds every call but a watch.
const RequestTimeout = 10 * time.Second

const (
	patientRetry = 500 * time.Millisecond
	patientRelog = time.Minute
)

// API holds the API groups in use. A whole clientset would link the clients of all the others.
type API struct {
	Core          *corev1.CoreV1Client
	Storage       *storagev1.StorageV1Client
	Authorization *authorizationv1.AuthorizationV1Client
	Coordination  *coordinationv1.CoordinationV1Client

	stalled atomic.Int32 // informers whose list or watch is failing
}

// NewAPI makes no call.
func NewAPI(config *rest.Config) (*API, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1                                      // the workers bound the load, and the server has its own fairness
	config.WarningHandlerWithContext = rest.NoWarnings{} // every call about Endpoints draws a deprecation warning
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("the credentials for %s cannot be used: %w", config.Host, err)
	}
	a := &API{}
	var errs [4]error
	a.Core, errs[0] = corev1.NewForConfigAndClient(config, client)
	a.Storage, errs[1] = storagev1.NewForConfigAndClient(config, client)
	a.Authorization, errs[2] = authorizationv1.NewForConfigAndClient(config, client)
	a.Coordination, errs[3] = coordinationv1.NewForConfigAndClient(config, client)
	return a, errors.Join(errs[:]...)
}

// Fields is a JSON merge patch, or a part of one. A nil value removes its field.
type Fields = map[string]any

// Annotation is the patch that sets one annotation, or with nil removes it.
func Annotation(key string, value any) Fields {
	return Fields{"metadata": Fields{"annotations": Fields{key: value}}}
}

// Finalizers is the patch that replaces an object's finalizers.
func Finalizers(all []string) Fields { return Fields{"metadata": Fields{"finalizers": all}} }

// Patcher is the part of a typed client that Patch needs.
type Patcher[T any] interface {
	Patch(ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions, subresources ...string) (T, error)
}

// Patch changes an object only if it is still as it was seen, so that no decision outlives its grounds.
func Patch[T metav1.Object](ctx context.Context, client Patcher[T], seen T, change Fields, subresources ...string) error {
	metadata, ok := change["metadata"].(Fields)
	if !ok {
		metadata = Fields{}
		change["metadata"] = metadata
	}
	if version := seen.GetResourceVersion(); version != "" {
		metadata["resourceVersion"] = version
	}
	data, err := json.Marshal(change)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	_, err = client.Patch(ctx, seen.GetName(), types.MergePatchType, data, metav1.PatchOptions{}, subresources...)
	return err
}

// Overtaken reports whether a write failed because somebody else wrote first.
func Overtaken(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}

// Patiently repeats call for as long as retry accepts its error, and logs that once a minute.
func Patiently[T any](ctx context.Context, what string, retry func(error) bool, call func() (T, error)) (T, error) {
	var logged time.Time
	for {
		result, err := call()
		if err == nil || ctx.Err() != nil || !retry(err) {
			return result, err
		}
		if time.Since(logged) > patientRelog {
			klog.ErrorS(err, "Cannot go on yet; trying again", "step", what)
			logged = time.Now()
		}
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(patientRetry):
		}
	}
}

// Unreachable reports whether err came from anything but the API server.
func Unreachable(err error) bool {
	var status apierrors.APIStatus
	return !errors.As(err, &status)
}

// notServing also covers an API server that has just started, and refuses all until it has read its RBAC rules.
func notServing(err error) bool {
	return Unreachable(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)
}
