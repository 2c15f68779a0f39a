package kube

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// history is what one etcd holds. A real one cannot be made to give two states the same revision on demand.
type history struct {
	revision string
	values   map[string]string // of ConfigMaps that all have the resource version 1
	ended    chan struct{}
}

func (h *history) serve(t *testing.T, w http.ResponseWriter, r *http.Request, streamsLists bool) {
	list := v1.ConfigMapList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"},
		ListMeta: metav1.ListMeta{ResourceVersion: h.revision},
	}
	kind := metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}
	for name, value := range h.values {
		meta := metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: "1"}
		list.Items = append(list.Items,
			v1.ConfigMap{TypeMeta: kind, ObjectMeta: meta, Data: map[string]string{"value": value}})
	}
	query := r.URL.Query()
	w.Header().Set("Content-Type", "application/json")
	send := func(value any) { _ = json.NewEncoder(w).Encode(value) }
	switch revision := query.Get("resourceVersion"); {
	case query.Has("sendInitialEvents") && !streamsLists:
		w.WriteHeader(http.StatusUnprocessableEntity)
		return
	case revision != "" && revision != h.revision:
		t.Errorf("%s names a revision from before the restore", r.URL)
	case !query.Has("watch"):
		send(list)
		return
	case query.Has("sendInitialEvents"):
		for _, item := range list.Items {
			send(Fields{"type": "ADDED", "object": item})
		}
		end := metav1.ObjectMeta{
			ResourceVersion: h.revision, Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}
		send(Fields{"type": "BOOKMARK", "object": v1.ConfigMap{TypeMeta: kind, ObjectMeta: end}})
	}
	// Without an event, client-go would count so short a watch as failed, and list again for that reason.
	send(
		Fields{
			"type":   "BOOKMARK",
			"object": v1.ConfigMap{TypeMeta: kind, ObjectMeta: metav1.ObjectMeta{ResourceVersion: h.revision}},
		})
	_ = http.NewResponseController(w).Flush()
	select {
	case <-h.ended:
	case <-r.Context().Done():
	}
}

func TestInformerFollowsARestoreOfEtcd(t *testing.T) {
	for name, streamsLists := range map[string]bool{"watch-list": true, "list and watch": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var etcd atomic.Pointer[history]
			etcd.Store(
				&history{"9", map[string]string{"same": "a", "changed": "a", "vanished": "a"}, make(chan struct{})})
			watching := make(chan struct{}, 1)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				current := etcd.Load()
				if query := r.URL.Query(); query.Has("watch") && query.Has("sendInitialEvents") == streamsLists {
					timers.Signal(watching).Wake()
				}
				current.serve(t, w, r, streamsLists)
			}))
			t.Cleanup(server.Close)
			api, err := NewAPI(&rest.Config{Host: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			informer, calls := api.Informer(Source{Resource: "configmaps"}), make(chan string, 10)
			Handle(t.Context(), informer,
				func(c *v1.ConfigMap) { calls <- c.Name + "=" + c.Data["value"] },
				func(c *v1.ConfigMap, final bool) { calls <- fmt.Sprint(c.Name, " final=", final) })
			want := func(want ...string) {
				t.Helper()
				var got []string
				for range want {
					select {
					case call := <-calls:
						got = append(got, call)
					case <-time.After(time.Minute):
						t.Fatalf("got only %q of %q", got, want)
					}
				}
				if slices.Sort(got); !slices.Equal(got, want) {
					t.Fatalf("got %q, want %q", got, want)
				}
			}
			go Start(t.Context(), informer)
			want("changed=a", "same=a", "vanished=a")
			same := Get[v1.ConfigMap](informer, "same")

			<-watching
			close(etcd.Swap(&history{"5", map[string]string{"same": "a", "changed": "b", "new": "b"}, nil}).ended)
			want("changed=b", "new=b", "same=a", "vanished final=false")
			if Get[v1.ConfigMap](informer, "same") != same {
				t.Error("an unchanged object was cached a second time")
			}
		})
	}
}
