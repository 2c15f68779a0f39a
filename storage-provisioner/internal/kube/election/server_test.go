package election

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// server has the rules of the API server that an election rests on: an update must name the current
// version, and creates an object that is missing. It has one Lease and one Endpoints object at most.
type server struct {
	*testing.T
	mu      sync.Mutex
	version int
	objects map[string]*unstructured.Unstructured // by resource
	watches map[string][]chan string
}

var kinds = map[string]string{
	"leases":    `"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"`,
	"endpoints": `"apiVersion": "v1", "kind": "Endpoints"`,
}

// withServer runs a test on a simulated clock.
func withServer(t *testing.T, test func(*server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{T: t, version: 100, objects: map[string]*unstructured.Unstructured{}}
		s.watches = map[string][]chan string{}
		test(s)
	})
}

func runCase(t *testing.T, name string, test func(*server)) {
	t.Run(name, func(t *testing.T) { withServer(t, test) })
}

// process is one participant's connection to the server.
type process struct {
	*server
	*kube.API
	ctx  context.Context
	stop func()
	cut  bool // under the server's lock
}

func (s *server) newProcess() *process {
	p := &process{server: s}
	p.ctx, p.stop = context.WithCancel(s.Context())
	config := &rest.Config{Host: "api.invalid", Transport: p}
	config.ContentType = "application/json"
	var err error
	if p.API, err = kube.NewAPI(config); err != nil {
		s.Fatal(err)
	}
	return p
}

// disconnect makes every later request fail.
func (p *process) disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = true
}

// kill ends the process, and lets it release nothing.
func (p *process) kill() {
	p.disconnect()
	p.stop()
	synctest.Wait()
}

func (p *process) RoundTrip(r *http.Request) (*http.Response, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, rest, _ := strings.Cut(r.URL.Path, "/namespaces/"+protocol.LockNamespace+"/")
	resource, w := path.Dir(rest), httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	switch current, written := p.objects[resource], new(unstructured.Unstructured); {
	case p.cut:
		return nil, errors.New("the network is down")
	case r.URL.Query().Has("watch"):
		response := w.Result()
		response.Body = p.watch(r.Context(), rest)
		return response, nil
	case r.Method == http.MethodGet && current == nil:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodGet:
		_ = json.NewEncoder(w).Encode(current)
	case r.Method != http.MethodPut, json.NewDecoder(r.Body).Decode(written) != nil:
		w.WriteHeader(http.StatusForbidden) // the agents may not POST
	case current != nil && !slices.Contains([]string{"", current.GetResourceVersion()}, written.GetResourceVersion()):
		w.WriteHeader(http.StatusConflict)
	default:
		p.store(resource, written)
		_ = json.NewEncoder(w).Encode(written)
	}
	return w.Result(), nil
}

func event(kind string, object *unstructured.Unstructured) string {
	data, _ := json.Marshal(object)
	return fmt.Sprintf(`{"type": %q, "object": %s}`, kind, data)
}

func (s *server) watch(ctx context.Context, resource string) io.ReadCloser {
	events := make(chan string, 1000)
	s.watches[resource] = append(s.watches[resource], events)
	if current := s.objects[resource]; current != nil {
		events <- event("ADDED", current)
	}
	const listEnds = `"metadata": {"annotations": {"k8s.io/initial-events-end": "true"}}`
	events <- event("BOOKMARK", s.parse(resource, listEnds))
	body, out := io.Pipe()
	go func() {
		defer func() { _ = out.Close() }()
		for {
			select {
			case e := <-events:
				_, _ = io.WriteString(out, e)
			case <-ctx.Done():
				return
			}
		}
	}()
	return io.NopCloser(body) // a read from a closed pipe would become one more event
}

func (s *server) parse(resource, fields string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON([]byte("{" + kinds[resource] + ", " + fields + "}")); err != nil {
		s.Error(err)
	}
	return object
}

// store deletes the object if written is nil.
func (s *server) store(resource string, written *unstructured.Unstructured) {
	e := event("DELETED", s.objects[resource])
	if s.objects[resource] = written; written != nil {
		s.version++
		written.SetResourceVersion(strconv.Itoa(s.version))
		e = event("MODIFIED", written)
	}
	for _, events := range s.watches[resource] {
		events <- e
	}
}

// set is store for a test. It returns once the processes have reacted.
func (s *server) set(resource string, object *unstructured.Unstructured) {
	s.mu.Lock()
	s.store(resource, object)
	s.mu.Unlock()
	synctest.Wait()
}

// annotations returns those of the Endpoints lock.
func (s *server) annotations() map[string]string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects["endpoints"].GetAnnotations()
}
