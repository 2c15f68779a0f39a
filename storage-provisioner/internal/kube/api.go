// Package kube is the plumbing between the API server and the code that acts on it: clients,
// informers, queues and events.
package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// RequestTimeout bounds every call of an agent, except those of its informers.
const RequestTimeout = 10 * time.Second

// API holds the API groups in use. A whole clientset would link the clients of all the others.
type API struct {
	Core          *corev1.CoreV1Client
	Storage       *storagev1.StorageV1Client
	Authorization *authorizationv1.AuthorizationV1Client
	Coordination  *coordinationv1.CoordinationV1Client

	snapshots *rest.RESTClient

	// Setup decides how PVs are summarized. An agent sets it before it makes its caches.
	Setup volume.Setup
	// Namespaces is where the agent is installed. rights.Detect completes it before any cache is made.
	Namespaces protocol.Namespaces

	untimed  *API         // for the informers, whose watches outlast rest.Config.Timeout
	stalled  atomic.Int32 // informers whose list or watch is failing
	rejected atomic.Bool  // the last response was 401 Unauthorized
}

// NewAPI builds the clients without contacting the server. config.Timeout does not apply to informers.
func NewAPI(config *rest.Config) (*API, error) {
	config = rest.CopyConfig(config)
	// The workers bound the load, and the server has its own fairness.
	config.QPS = -1
	config.WarningHandlerWithContext = rest.NoWarnings{} // every call about Endpoints draws a deprecation warning
	a := &API{untimed: &API{}}
	config.Wrap(OnResponse(func(response *http.Response) {
		a.rejected.Store(response.StatusCode == http.StatusUnauthorized) // an open watch outlasts its token
	}))
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("the credentials for %s cannot be used: %w", config.Host, err)
	}
	return a, cmp.Or(a.newClients(config, client),
		a.untimed.newClients(config, &http.Client{Transport: client.Transport}))
}

func (a *API) newClients(config *rest.Config, client *http.Client) error {
	var errs [5]error
	a.Core, errs[0] = corev1.NewForConfigAndClient(config, client)
	a.Storage, errs[1] = storagev1.NewForConfigAndClient(config, client)
	a.Authorization, errs[2] = authorizationv1.NewForConfigAndClient(config, client)
	a.Coordination, errs[3] = coordinationv1.NewForConfigAndClient(config, client)
	custom := *config
	custom.APIPath, custom.GroupVersion, custom.ContentType = "/apis", &snapshot.GroupVersion, ""
	custom.NegotiatedSerializer, custom.UserAgent = scheme.Codecs.WithoutConversion(),
		cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	a.snapshots, errs[4] = rest.RESTClientForConfigAndClient(&custom, client)
	return errors.Join(errs[:]...)
}

// OnResponse is for rest.Config.Wrap. It shows each response of the API server to see.
func OnResponse(see func(*http.Response)) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper { return observer{next, see} }
}

type observer struct {
	next http.RoundTripper
	see  func(*http.Response)
}

func (o observer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(request)
	if err == nil {
		o.see(response)
	}
	return response, err
}

func (o observer) WrappedRoundTripper() http.RoundTripper { return o.next }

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
	return fmt.Errorf("cannot reach the cluster at %s: %w; check that it is running, and --kubeconfig and --context",
		host, err)
}

// notServing includes Forbidden, which an API server answers at its start until it has read its RBAC rules.
func notServing(err error) bool {
	return Unreachable(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsUnauthorized(err) ||
		apierrors.IsForbidden(err)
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
