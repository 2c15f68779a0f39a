//go:build linux

package roots

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// cluster stands in for the API server, and fills its agents' caches. The shared root is at path on every node.
type cluster struct {
	*testing.T
	path string

	mu         sync.Mutex
	nodes      map[string]labels.Set
	lease      []byte
	remembered *v1.ConfigMap
	managers   []*manager
	nodeCaches []kube.Informer
}

// withCluster runs a test on a simulated clock. The cluster has the node n1.
func withCluster(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		test(&cluster{T: t, path: t.TempDir(), nodes: map[string]labels.Set{"n1": nil}})
	})
}

func runCase(t *testing.T, name string, test func(*cluster)) {
	t.Run(name, func(t *testing.T) { withCluster(t, test) })
}

func (c *cluster) must(err error) {
	if c.Helper(); err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) RoundTrip(r *http.Request) (response *http.Response, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	switch name := path.Base(r.URL.Path); {
	case name == "nodes":
		var list v1.NodeList
		selector, _ := labels.Parse(r.FormValue("labelSelector"))
		for node, set := range c.nodes {
			if selector.Matches(set) {
				list.Items = append(list.Items, v1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}})
			}
		}
		err = json.NewEncoder(w).Encode(list)
	case name == "configmaps", name == protocol.SharedRootName:
		var written v1.ConfigMap
		err = json.NewDecoder(r.Body).Decode(&written)
		c.remember(written.Data["id"])
		_, _ = w.WriteString("{}")
	case name == protocol.SharedLeaseName && r.Method == http.MethodPut:
		c.lease, err = io.ReadAll(r.Body)
		fallthrough
	case name == protocol.SharedLeaseName && c.lease != nil:
		_, _ = w.Write(c.lease)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	return w.Result(), err
}

func (c *cluster) remember(id string) {
	c.remembered = protocol.SharedRoot(c.path, id)
	for _, m := range c.managers {
		c.fillCache(m)
	}
}

func (c *cluster) fillCache(m *manager) {
	if c.remembered != nil {
		object := c.remembered.DeepCopy()
		object.Namespace = m.api.Namespaces.Reports()
		_ = m.remembered.GetStore().Add(object) // it fails only for an object without metadata
	}
}

func (c *cluster) setUp() (id string) {
	id, err := store.SetUp(c.path, nil)
	c.must(err)
	return id
}

func (c *cluster) newManager(node string) *manager { return c.newSet(node).manager }

func (c *cluster) newSet(node string) *Set {
	config := &rest.Config{Host: "api.invalid", Transport: c}
	config.ContentType = "application/json"
	api, err := kube.NewAPI(config)
	c.must(err)
	api.Setup.SharedRoot = c.path
	set := NewSet([]string{c.TempDir()}, node, image.Host{}, "", nil)
	set.Share(api, node+"/root")
	set.NewInformers()
	m := set.manager
	c.mu.Lock()
	defer c.mu.Unlock()
	c.managers = append(c.managers, m)
	c.fillCache(m)
	return set
}

func (c *cluster) node(name string) volume.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return volume.Node{Name: name, Labels: c.nodes[name]}
}

func (c *cluster) setNode(name string, set labels.Set) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes[name] = set
	for _, nodes := range c.nodeCaches {
		c.must(nodes.GetStore().Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}}))
	}
}

type agent struct {
	*manager
	root   *Root
	events chan string
	stop   func()
}

// start runs a node's election, with these PVs in its cache.
func (c *cluster) start(node string, pvs ...*volume.PV) agent {
	set, recorder := c.newSet(node), record.NewFakeRecorder(100)
	m := set.manager
	caches := &kube.Caches{Volumes: m.api.Informer(kube.Source{}), Nodes: m.api.Informer(kube.Source{})}
	c.mu.Lock()
	c.nodeCaches = append(c.nodeCaches, caches.Nodes)
	c.mu.Unlock()
	for _, pv := range pvs {
		c.must(caches.Volumes.GetStore().Add(pv))
	}
	ctx, stop := context.WithCancel(c.Context())
	var running sync.WaitGroup
	c.Cleanup(running.Wait)
	running.Go(func() {
		env := &Env{Caches: caches, Events: kube.NewEvents(recorder), ThisNode: c.node(node)}
		set.RunElection(ctx, env, func() {
			if set.shared.IsMine() {
				_, _ = set.shared.Open() // manages reports a failure
			}
		})
	})
	synctest.Wait()
	return agent{m, set.shared, recorder.Events, stop}
}

// manages reports whether the agent has a Term for the root with that ID, and has opened that root.
func (a agent) manages(id string) bool {
	return id != "" && a.term().RootID == id && a.root.Store() != nil
}

func (a agent) isIdle() bool { return a.term() == Term{} && a.root.Store() == nil }

// settle lets several checks and rounds of the election pass.
func settle() {
	time.Sleep(3 * (timers.QuickCheck + timers.LockRenewal))
	synctest.Wait()
}

var noSharedRoot = labels.Set{volume.LabelNoSharedRoot: "true"}

func TestOnlyANodeWithTheStorageMayManageIt(t *testing.T) {
	const unseen = "no agent on another node sees the same directory"
	for name, tc := range map[string]struct {
		arrange func(*cluster)
		want    string // a part of the error, or "" for none
	}{
		"the cluster's storage": {func(c *cluster) { c.remember(c.setUp()) }, ""},
		"an empty mount point":  {func(c *cluster) { c.remember("id") }, "is not mounted on node n1"},
		"other storage":         {func(c *cluster) { c.setUp(); c.remember("id") }, "is not the storage"},
		"a missing folder":      {func(c *cluster) { c.must(os.Remove(c.path)) }, ""},
		"a link that leads out of the pod's mount": {func(c *cluster) {
			c.must(errors.Join(os.Remove(c.path), os.Symlink(c.path+".outside", c.path)))
		}, "cannot be used on node n1"},
		"a labelled node":               {func(c *cluster) { c.setNode("n1", noSharedRoot) }, errLabelled.Error()},
		"an earlier cluster's storage":  {func(c *cluster) { c.setUp(); c.setNode("n2", nil) }, ""},
		"a new folder of the only node": {func(*cluster) {}, ""},
		"a new folder that no other node should have": {func(c *cluster) {
			c.setNode("n2", noSharedRoot)
			c.setNode("n3", labels.Set{v1.LabelOSStable: "windows"})
		}, ""},
		"a new folder that no other node has seen": {func(c *cluster) { c.setNode("n2", nil) }, unseen},
		"a new folder that another node has seen": {func(c *cluster) {
			c.setNode("n2", nil)
			_ = c.newManager("n2").checkStorage(c.Context(), c.node("n2"))
		}, ""},
	} {
		runCase(t, name, func(c *cluster) {
			tc.arrange(c)
			m := c.newManager("n1")
			err := m.checkStorage(c.Context(), c.node("n1"))
			if tc.want == unseen {
				if !errors.Is(err, errTooEarly) {
					c.Errorf("before the other agents have had time to start, got %v", err)
				}
				time.Sleep(startGrace)
				err = m.checkStorage(c.Context(), c.node("n1"))
			}
			if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
				c.Errorf("got %v, want %q", err, tc.want)
			}
			if want := tc.want == "" && c.remembered == nil; m.mayRemember.Load() != want {
				c.Errorf("mayRemember is not %v", want)
			}
		})
	}
}

func TestNewRootIsSetUpOnceTwoNodesSeeIt(t *testing.T) {
	withCluster(t, func(c *cluster) {
		c.setNode("n2", nil)
		first := c.start("n1")
		settle()
		if id, _ := store.ReadID(c.path); id != "" || !first.isIdle() {
			c.Fatal("one node has set the root up by itself")
		}
		second := c.start("n2")
		settle()
		id, _ := store.ReadID(c.path)
		if oneManages := first.manages(id) && second.isIdle() || second.manages(id) && first.isIdle(); !oneManages {
			c.Errorf("the root has the ID %q, and the terms are %v and %v", id, first.term(), second.term())
		}
		if slices.ContainsFunc([]string{"n1", "n2"}, func(node string) bool {
			return store.HasMarker(c.path, protocol.ShardOwner(node))
		}) {
			c.Error("a node has left its marker in the root")
		}
	})
}

func TestAnotherAgentTakesOver(t *testing.T) {
	for name, withdraw := range map[string]func(*cluster, agent){
		"from one that stops":          func(_ *cluster, a agent) { a.stop() },
		"from one that gets the label": func(c *cluster, _ agent) { c.setNode("n1", noSharedRoot) },
	} {
		runCase(t, name, func(c *cluster) {
			id := c.setUp()
			c.remember(id)
			first, second := c.start("n1"), c.start("n2")
			if settle(); !first.manages(id) || !second.isIdle() {
				c.Fatalf("at first the terms are %v and %v", first.term(), second.term())
			}
			withdraw(c, first)
			if settle(); !first.isIdle() || !second.manages(id) || len(first.events) > 0 {
				c.Errorf("the terms are %v and %v, with %d warnings", first.term(), second.term(), len(first.events))
			}
		})
	}
}

func TestAgentWarnsOnceAndWithdrawsWhileItsStorageFails(t *testing.T) {
	for name, tc := range map[string]struct {
		fail   func(*cluster, agent) (repair func())
		code   volume.Code
		reason string
	}{
		"unmounted": {func(c *cluster, _ agent) func() {
			c.must(os.Rename(c.path, c.path+".away"))
			return func() { c.must(os.Rename(c.path+".away", c.path)) }
		}, volume.CodeSharedRootNotMounted, kube.ReasonRootChanged},
		"hanging": {func(_ *cluster, a agent) func() {
			responds := make(chan error)
			go func() { _ = a.watchdog.Run(func() error { return <-responds }) }()
			time.Sleep(timers.Unresponsive)
			return func() { close(responds) }
		}, volume.CodeRootUnresponsive, kube.ReasonRootUnresponsive},
	} {
		runCase(t, name, func(c *cluster) {
			id := c.setUp()
			c.remember(id)
			a := c.start("n1")
			before, repair := a.term(), tc.fail(c, a)
			if settle(); !a.isIdle() || a.lastProblem().Code != tc.code {
				c.Errorf("the term is %v, and the problem is %q", a.term(), a.lastProblem())
			}
			repair()
			if settle(); !a.manages(id) || a.term() == before || a.lastProblem().Code != "" {
				c.Errorf("after the repair, term %v follows %v, and the problem is %q",
					a.term(), before, a.lastProblem())
			}
			if count := len(a.events); count != 1 || !strings.Contains(<-a.events, tc.reason) {
				c.Errorf("got %d warnings, want one with the reason %s", count, tc.reason)
			}
		})
	}
}

func TestForgottenIDIsTakenFromTheNewestPV(t *testing.T) {
	for name, want := range map[string]string{"the ConfigMap is gone": "newer", "the user has cleared the ID": ""} {
		runCase(t, name, func(c *cluster) {
			pv := func(id, root string, age time.Duration) *volume.PV {
				created := time.Now().Add(-age)
				return &volume.PV{Meta: volume.Meta{Name: id}, Created: created, RootID: id, Dir: root + "/shop/" + id}
			}
			if want == "" {
				c.remember("")
			}
			a := c.start("n1", pv("older", c.path, time.Hour), pv("newer", c.path, time.Minute), pv("own", "/r", 0))
			settle()
			switch id, _ := store.ReadID(c.path); {
			case want == "" && !a.manages(id):
				c.Errorf("the new storage was not accepted: %v", a.lastProblem())
			case want != "" && (a.rememberedID() != want || id != "" || !a.isIdle()):
				c.Errorf("the cluster remembers %q, and the empty folder has the ID %q", a.rememberedID(), id)
			}
		})
	}
}
