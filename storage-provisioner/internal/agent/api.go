//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

const (
	requestTimeout = 10 * time.Second
	patientRetry   = 500 * time.Millisecond
	patientRelog   = time.Minute
)

// api holds the three API groups in use. A whole clientset would link the clients of all the others.
type api struct {
	core          *corev1.CoreV1Client
	storage       *storagev1.StorageV1Client
	authorization *authorizationv1.AuthorizationV1Client
}

func newAPI(config *rest.Config) (api, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1                                      // the workers bound the load, and the server has its own fairness
	config.WarningHandlerWithContext = rest.NoWarnings{} // every renewal of the lock draws a deprecation warning
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return api{}, fmt.Errorf("the credentials for %s cannot be used: %w", config.Host, err)
	}
	var a api
	var errs [3]error
	a.core, errs[0] = corev1.NewForConfigAndClient(config, client)
	a.storage, errs[1] = storagev1.NewForConfigAndClient(config, client)
	a.authorization, errs[2] = authorizationv1.NewForConfigAndClient(config, client)
	return a, errors.Join(errs[:]...)
}

// patiently repeats call for as long as retry accepts its error, and logs that once a minute.
func patiently[T any](ctx context.Context, what string, retry func(error) bool, call func() (T, error)) (T, error) {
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

func always(error) bool { return true }

// unreachable reports whether err came from anything but the API server.
func unreachable(err error) bool {
	var status apierrors.APIStatus
	return !errors.As(err, &status)
}

// notServing also covers an API server that has just started, and refuses all until it has read its RBAC rules.
func notServing(err error) bool {
	return unreachable(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)
}
