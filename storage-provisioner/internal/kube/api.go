// Package kube is the plumbing between the API server and the code that acts on it: clients,
// informers, queues and events.
package kube

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// RequestTimeout bounds every call but a watch.
const RequestTimeout = 10 * time.Second

// API holds the API groups in use. A whole clientset would link the clients of all the others.
type API struct {
	Core          *corev1.CoreV1Client
	Storage       *storagev1.StorageV1Client
	Authorization *authorizationv1.AuthorizationV1Client
	Coordination  *coordinationv1.CoordinationV1Client

	// Setup decides how PVs are summarized. An agent sets it before it makes its caches.
	Setup volume.Setup
	// Namespaces is where the agent is installed. rights.Detect completes it before any cache is made.
	Namespaces protocol.Namespaces

	stalled  atomic.Int32 // informers whose list or watch is failing
	rejected atomic.Bool  // the last response was 401 Unauthorized
}

// NewAPI builds the clients without contacting the server.
func NewAPI(config *rest.Config) (*API, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1                                      // the workers bound the load, and the server has its own fairness
	config.WarningHandlerWithContext = rest.NoWarnings{} // every call about Endpoints draws a deprecation warning
	a := &API{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return unauthorizedDetector{next, &a.rejected} })
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("the credentials for %s cannot be used: %w", config.Host, err)
	}
	var errs [4]error
	a.Core, errs[0] = corev1.NewForConfigAndClient(config, client)
	a.Storage, errs[1] = storagev1.NewForConfigAndClient(config, client)
	a.Authorization, errs[2] = authorizationv1.NewForConfigAndClient(config, client)
	a.Coordination, errs[3] = coordinationv1.NewForConfigAndClient(config, client)
	return a, errors.Join(errs[:]...)
}

// unauthorizedDetector notices a revoked token. The informers cannot, because an open watch outlasts its token.
type unauthorizedDetector struct {
	next     http.RoundTripper
	rejected *atomic.Bool
}

func (s unauthorizedDetector) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err == nil {
		s.rejected.Store(response.StatusCode == http.StatusUnauthorized)
	}
	return response, err
}

func (s unauthorizedDetector) WrappedRoundTripper() http.RoundTripper { return s.next }

// Unreachable reports whether err came from anything but the API server.
func Unreachable(err error) bool {
	var status apierrors.APIStatus
	return !errors.As(err, &status)
}

// CannotReach returns the message that a command prints for an Unreachable error.
func CannotReach(host string, err error) error {
	if call, ok := errors.AsType[*url.Error](err); ok {
		err = call.Err
	}
	return fmt.Errorf("cannot reach the cluster at %s: %w; check that it is running, and --kubeconfig and --context", host, err)
}

// notServing includes Forbidden, which an API server answers at its start until it has read its RBAC rules.
func notServing(err error) bool {
	return Unreachable(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)
}

// AgentConfig is all that an agent needs to be told.
type AgentConfig struct {
	API       *rest.Config
	Roots     []string // from volume.CleanRoots
	NodeName  string   // empty if unknown
	Namespace string   // of the agent's pod; empty if unknown
	Listen    string   // the address for health and metrics, or empty

	TrashRetention string // for a volume whose class has none; "" if the user has not set it

	SizedVolumes bool
	HostRoot     string // where the node's own "/" is mounted

	Setup volume.Setup
}
