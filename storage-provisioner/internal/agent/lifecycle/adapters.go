//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
)

// feed takes the place of one of the library's informers, and of that informer's cache. It keeps the
// library's event handler, so that the library works only on what the reconciler queues. The
// embedded interfaces are nil: the library calls only the methods below.
type feed struct {
	cache.SharedIndexInformer
	cache.Indexer
	lookup  func(key string) any // returns nil for an object that does not exist
	handler cache.ResourceEventHandler
}

func (f *feed) AddEventHandlerWithResyncPeriod(
	handler cache.ResourceEventHandler, _ time.Duration,
) (cache.ResourceEventHandlerRegistration, error) {
	f.handler = handler
	return nil, nil
}

// enqueue puts an object in the library's queue.
func (f *feed) enqueue(object metav1.ObjectMeta) { f.handler.OnAdd(&object, false) }

func (*feed) AddIndexers(cache.Indexers) error { return nil }
func (*feed) HasSynced() bool                  { return true }
func (f *feed) GetIndexer() cache.Indexer      { return f }
func (f *feed) GetStore() cache.Store          { return f }

// Add ignores the PV that the library caches after Provision, which may never have been saved.
func (*feed) Add(any) error { return nil }

func (f *feed) GetByKey(key string) (any, bool, error) {
	found := f.lookup(key)
	return found, found != nil, nil
}

// ByIndex is called only to find a claim by its UID.
func (f *feed) ByIndex(_, uid string) ([]any, error) {
	if found := f.lookup(uid); found != nil {
		return []any{found}, nil
	}
	return nil, nil
}

// client has only the core API group, which is all that the library calls when it is given its informers.
type client struct {
	kubernetes.Interface
	corev1.CoreV1Interface
	volumes volumeClient
}

func (c client) CoreV1() corev1.CoreV1Interface { return c }

func (c client) PersistentVolumes() corev1.PersistentVolumeInterface {
	return c.volumes
}

// volumeClient sends the creation of a PV through the reconciler. The library would otherwise keep
// trying to create a PV whose volume has been rolled back.
type volumeClient struct {
	corev1.PersistentVolumeInterface
	save func(*v1.PersistentVolume) error
}

// Create reports success for a PV that is no longer wanted, which is the only way to end the library's retries.
func (c volumeClient) Create(
	_ context.Context, pv *v1.PersistentVolume, _ metav1.CreateOptions,
) (*v1.PersistentVolume, error) {
	if err := c.save(pv); !errors.Is(err, errNotNow) {
		return pv, err
	}
	return pv, nil
}

// Delete reports success for a PV that is gone already. The library would log an error and try again.
func (c volumeClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return utilerrors.FilterOut(c.PersistentVolumeInterface.Delete(ctx, name, options), apierrors.IsNotFound)
}
