//go:build linux

package contents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/lifecycle"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// fileSize is that of the large file in a volume, which takes several frames.
const fileSize = 1 << 20

// fixture connects the command to the agents of the nodes n1 and n2 through pipes. Claim shop/db has a volume on n1.
type fixture struct {
	*testing.T
	n1, n2  *agent
	dir     string // of the volume on n1
	archive string // a file name that is free at first
	command *volumes.Cluster
	serving sync.WaitGroup

	ctx, agentCtx         context.Context
	interrupt, stopAgents func() // end ctx and agentCtx

	// What the API server has.
	mu       sync.Mutex
	pv       *v1.PersistentVolume
	claims   []*v1.PersistentVolumeClaim
	latePods string // JSON of the pods that start after the command has made its plan
	rejected string // createClaim, createPV, patchPV or ""
}

type agent struct {
	*agenttest.Node
	server   *Server
	reserved sync.Map
	midway   func(net.Conn) // is called when a connection has carried half of fileSize
}

// withFixture runs a test on a simulated clock, so that no timeout is waited for.
func withFixture(t *testing.T, test func(*fixture)) {
	// The nodes are made outside the bubble, because their caches have a goroutine that never ends.
	f := &fixture{T: t, archive: filepath.Join(t.TempDir(), "db.tar")}
	config := &rest.Config{Host: "api.invalid", Transport: f.newAPIServer()}
	config.ContentType = runtime.ContentTypeJSON
	f.n1, f.n2 = f.newAgent("n1", config), f.newAgent("n2", config)
	f.addVolume()
	client, err := cluster.Connect(config, io.Discard)
	f.must(err)
	f.command = &volumes.Cluster{Client: client, Dial: f.dial, Timeout: time.Minute}
	synctest.Test(t, func(t *testing.T) {
		f.T, f.n1.TB, f.n2.TB = t, t, t
		f.ctx, f.interrupt = context.WithCancel(t.Context())
		f.agentCtx, f.stopAgents = context.WithCancel(t.Context())
		test(f)
		f.settle()
	})
}

func (f *fixture) must(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) newAgent(name string, config *rest.Config) *agent {
	a := &agent{Node: agenttest.NewNode(f.T, false)}
	node := &a.Node.Node
	node.Name, node.Labels = name, map[string]string{v1.LabelHostname: name}
	api, err := kube.NewAPI(config)
	f.must(err)
	classes := a.View.Classes.GetStore().List()
	a.View, err = view.New(api, a.Events, *node, false, a.Roots)
	f.must(errors.Join(err, a.View.Classes.GetStore().Replace(classes, "")))
	a.View.MayServe = func(string) bool { return true }
	common := monitor.Common{
		View: a.View, Leftovers: &trash.Catalog{ReadPV: api.ReadPV, View: a.View},
		Operations: monitor.NewOperations(prometheus.NewRegistry()),
	}
	a.server = &Server{Common: common, Reconciler: reserving{lifecycle.NewReconciler(common, nil, nil), f, a}}
	return a
}

// reserving is a reconciler that does not run. The fixture finishes each move in its place.
type reserving struct {
	*lifecycle.Reconciler
	f *fixture
	a *agent
}

func (r reserving) Reserve(name string, _ bool) (func(), bool) {
	_, taken := r.a.reserved.LoadOrStore(name, true)
	return func() { r.f.finishMove(r.a); r.a.reserved.Delete(name) }, !taken
}

func (f *fixture) addVolume() {
	cached := f.n1.Bound("db")
	f.dir = cached.Dir
	f.must(errors.Join(
		os.Mkdir(f.dir+"/sub", 0o750), os.Symlink("../data", f.dir+"/sub/link"),
		os.WriteFile(f.dir+"/sub/large", noise(fileSize), 0o640),
	))
	claim := &v1.PersistentVolumeClaim{}
	claim.Namespace, claim.Name, claim.UID = "shop", "db", cached.Claim.UID
	claim.Spec.StorageClassName, claim.Spec.VolumeName, claim.Status.Phase = new("ours"), cached.Name, v1.ClaimBound
	f.claims, f.pv = append(f.claims, claim), &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: cached.Name, UID: cached.UID, Annotations: map[string]string{
			volume.AnnProvisionedBy: cached.Provisioner, volume.AnnNode: "n1", volume.AnnRootID: cached.RootID,
		}},
		Spec: v1.PersistentVolumeSpec{
			StorageClassName: "ours", PersistentVolumeReclaimPolicy: v1.PersistentVolumeReclaimDelete,
			Capacity:               v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Mi")},
			ClaimRef:               &v1.ObjectReference{Namespace: "shop", Name: "db", UID: claim.UID},
			PersistentVolumeSource: v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: f.dir}},
		},
		Status: v1.PersistentVolumeStatus{Phase: v1.VolumeBound},
	}
}

// finishMove stands in for the reconciler. It lifts a fence only after all data has left, since the
// server must do that by itself until then.
func (f *fixture) finishMove(a *agent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := f.pv.Name
	record, _ := a.Store.Record(name)
	var err error
	switch {
	case record.Arrival != nil:
		f.pv = volume.MovedPV(f.pv, a.Node.Node, a.Root.Path, a.Store.ID, record.Path, volume.Image{})
		f.pv.Status.Phase = v1.VolumeBound
		err = errors.Join(a.Store.Commit(name), a.Store.SetArrival(name, nil))
	case !a.Store.IsFenced(name):
	case !volume.LocationOf(f.pv).Is(a.Node.Node):
		err = a.Store.Supersede(name, volume.ByMove)
	case record.Claim.Node != a.View.ThisNode.Name:
		err = a.Store.Unfence(name)
	}
	if err != nil {
		f.Error(err)
	}
}

func (f *fixture) dial(ctx context.Context, _ *rest.Config, _ *kube.API, pod *v1.Pod, _ []string) *relay.Conn {
	a := map[string]*agent{"n1": f.n1, "n2": f.n2}[pod.Spec.NodeName]
	ours, theirs := net.Pipe()
	f.serving.Go(func() { a.server.serve(relay.NewConn(f.agentCtx, &meteredConn{Conn: theirs, midway: a.midway})) })
	return relay.NewConn(ctx, ours)
}

type meteredConn struct {
	net.Conn
	carried atomic.Int64
	midway  func(net.Conn)
}

func (c *meteredConn) Read(p []byte) (int, error)  { return c.count(c.Conn.Read(p)) }
func (c *meteredConn) Write(p []byte) (int, error) { return c.count(c.Conn.Write(p)) }

func (c *meteredConn) count(n int, err error) (int, error) {
	if total := int(c.carried.Add(int64(n))); c.midway != nil && total >= fileSize/2 && total-n < fileSize/2 {
		c.midway(c.Conn)
	}
	return n, err
}

// settle waits for the agents, purges what their sweepers would, and checks that no transfer has kept the volume.
func (f *fixture) settle() {
	f.Helper()
	f.serving.Wait()
	for _, a := range []*agent{f.n1, f.n2} {
		select {
		case <-a.Root.Sweeps:
			f.must(a.Store.Purge(f.Context()))
		default:
		}
		holder, _ := a.reserved.Load(f.pv.Name)
		isKept := holder == true || a.Store.IsInTransfer(f.pv.Name) || a.Roots.IsCloneSource(f.pv.Name)
		if isKept || a.Store.IsStaging() {
			f.Errorf("node %s has not let go of the volume, or of its new contents", a.View.ThisNode.Name)
		}
	}
}

type handlerTransport struct{ http.Handler }

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

// newAPIServer answers only as far as the command and the agents need, and binds a new claim at once.
func (f *fixture) newAPIServer() http.RoundTripper {
	const (
		node = `{"metadata": {"name": %q, "labels": {"kubernetes.io/hostname": %[1]q}},
			"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`
		report = `{"data": {"node": %q, "state": "serving", "roots": "[{\"path\": \"/r\"}]",
			"inventory": "{\"version\":3,\"disks\":[{\"root\":\"/r\",\"rootID\":\"id\",\"freeBytes\":1000000000}]}"}}`
	)
	list := func(items string, args ...any) any {
		return json.RawMessage(`{"items": [` + fmt.Sprintf(items, args...) + "]}")
	}
	forBoth := func(item string) any { return list("%s, %s", fmt.Sprintf(item, "n1"), fmt.Sprintf(item, "n2")) }
	decode := func(r *http.Request, into any) {
		if err := json.NewDecoder(r.Body).Decode(into); err != nil {
			f.Error(err)
		}
	}
	mux := http.NewServeMux()
	for pattern, answer := range map[string]func(*http.Request) any{
		"GET /api/v1/nodes":                      func(*http.Request) any { return forBoth(node) },
		"GET /api/v1/namespaces/{ns}/configmaps": func(*http.Request) any { return forBoth(report) },
		"GET /api/v1/{other}":                    func(*http.Request) any { return list("") },
		"GET /apis/apps/v1/":                     func(*http.Request) any { return list("") },
		"GET /apis/coordination.k8s.io/v1/leases": func(*http.Request) any {
			return list(`{"metadata": {"namespace": %q, "name": %q}}`, protocol.LockNamespace, protocol.LeaseName)
		},
		"GET /apis/storage.k8s.io/v1/storageclasses": func(*http.Request) any {
			return list(`{"metadata": {"name": "ours"}, "provisioner": %q}`, volume.LocalProvisioner)
		},
		"GET /api/v1/namespaces/shop/pods": func(*http.Request) any { return list("%s", f.latePods) },
		"GET /api/v1/namespaces/{agents}/pods": func(r *http.Request) any {
			_, name, _ := strings.Cut(r.FormValue("fieldSelector"), "=")
			return list(`{"spec": {"nodeName": %q}}`, name)
		},
		"GET /api/v1/persistentvolumes": func(*http.Request) any {
			return kube.Fields{"items": []any{f.pv}}
		},
		createPV: func(*http.Request) any { return f.pv },
		"DELETE /api/v1/persistentvolumes/{name}": func(*http.Request) any { return f.pv },
		patchPV: func(r *http.Request) any { decode(r, f.pv); return f.pv },
		"GET /api/v1/persistentvolumes/{name}": func(r *http.Request) any {
			return map[string]any{f.pv.Name: f.pv}[r.PathValue("name")]
		},
		"GET /api/v1/persistentvolumeclaims": func(*http.Request) any { return kube.Fields{"items": f.claims} },
		"GET /api/v1/namespaces/shop/persistentvolumeclaims/{name}": func(*http.Request) any {
			return f.claims[len(f.claims)-1]
		},
		createClaim: func(r *http.Request) any {
			claim := &v1.PersistentVolumeClaim{}
			if decode(r, claim); r.FormValue("dryRun") == "" {
				claim.UID, f.claims = "new", append(f.claims, claim)
				claim.Spec.VolumeName, claim.Status.Phase = volume.NameFor(claim), v1.ClaimBound
			}
			return claim
		},
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			f.mu.Lock()
			defer f.mu.Unlock()
			w.Header().Set("Content-Type", runtime.ContentTypeJSON)
			if pattern == f.rejected {
				http.Error(w, "a webhook says no", http.StatusForbidden)
			} else if object := answer(r); object == nil {
				http.NotFound(w, r)
			} else if err := json.NewEncoder(w).Encode(object); err != nil {
				f.Error(err)
			}
		})
	}
	return handlerTransport{mux}
}

// The requests that a test may have rejected.
const (
	createClaim = "POST /api/v1/namespaces/shop/persistentvolumeclaims"
	createPV    = "POST /api/v1/persistentvolumes"
	patchPV     = "PATCH /api/v1/persistentvolumes/{name}"
)

func (f *fixture) export() error {
	return f.command.Export(f.ctx, volumes.ExportOptions{Set: setOf("db", ""), File: f.archive})
}

func (f *fixture) importNew() error {
	return f.command.Import(f.ctx, volumes.ImportOptions{Set: setOf("copy", "n2"), File: f.archive})
}

func (f *fixture) replace() error {
	return f.command.Import(f.ctx, volumes.ImportOptions{Set: setOf("db", ""), Replace: true, File: f.archive})
}

func (f *fixture) move() error {
	return f.command.Move(f.ctx, volumes.MoveOptions{Target: target("db", ""), To: "n2"})
}

func target(claim, node string) volumes.Target {
	return volumes.Target{Namespace: "shop", Name: claim, Node: node}
}

func setOf(claim, node string) volumes.Set {
	return volumes.Set{Targets: []volumes.Target{target(claim, node)}}
}

// ask begins a transfer with the agent of n1 as the command would not, and returns the first answer.
func (f *fixture) ask(request protocol.Request) (reply protocol.Reply, err error) {
	ctx, cancel := context.WithTimeout(f.ctx, time.Minute) // an agent that accepts may wait for data
	defer cancel()
	conn := f.dial(ctx, nil, nil, &v1.Pod{Spec: v1.PodSpec{NodeName: "n1"}}, nil)
	defer conn.Close()
	f.must(conn.Send(request))
	err = conn.Receive(&reply)
	return reply, err
}

// change makes the volume differ from any earlier archive. A new file is noticed without a tick of the real clock.
func (f *fixture) change() {
	if _, err := os.MkdirTemp(f.dir, "later"); err != nil {
		f.Error(err)
	}
}

// tree describes each entry of a directory. It gives only the names of the store's own files, such as records.
func (f *fixture) tree(dir string) sets.Set[string] {
	entries := sets.New[string]()
	f.must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		var data []byte
		name := strings.TrimPrefix(path, dir)
		if err == nil && info.Mode().IsRegular() && !strings.HasPrefix(name, "/.storage-provisioner/") {
			data, err = os.ReadFile(path)
		}
		if err == nil {
			link, _ := os.Readlink(path)
			entries.Insert(fmt.Sprintf("%s %v %x %s", name, info.Mode(), crc32.ChecksumIEEE(data), link))
		}
		return err
	}))
	return entries
}

// onlyTrash returns the one item in a node's trash, and its tree.
func (f *fixture) onlyTrash(a *agent) (left store.Leftover, tree sets.Set[string]) {
	f.Helper()
	f.settle()
	trashed := a.Store.Trashed()
	if len(trashed) != 1 {
		f.Fatalf("the trash of node %s has %d items, want 1", a.View.ThisNode.Name, len(trashed))
	}
	f.must(a.Store.ReadTrash(trashed[0], func(c store.Contents) error {
		tree = f.tree(c.Parent.Path(c.Name))
		return nil
	}))
	return trashed[0], tree
}

func (f *fixture) checkSame(what string, got, want sets.Set[string]) {
	if f.Helper(); !got.Equal(want) {
		f.Errorf("%s has %q, and lacks %q", what, sets.List(got.Difference(want)), sets.List(want.Difference(got)))
	}
}

// noise stays as large when it is compressed, so that a stream reaches its middle.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(data)
	return data
}
