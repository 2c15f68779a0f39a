//go:build linux

package agent

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// resyncPeriod is how often a standing fault is looked at again, so that its event can be renewed.
	resyncPeriod = 10 * time.Minute

	byWaiting = "waiting" // claims in need of a volume, by their PV's name
	byOffer   = "offer"   // PVs by volume.Offer
	byDir     = "dir"     // PVs that may be on this node, by directory
	byRoot    = "root"    // PVs that we made at this node's root, by the root's ID
	byParent  = "parent"  // PVs that may be on this node, by each directory between theirs and the root
)

// caches is the agent's view of the cluster. Each lookup that is made per claim has an index.
type caches struct {
	claims, volumes, classes cache.SharedIndexInformer
}

func newCaches(api api, root string, node volume.Node) *caches {
	localDir := func(pv *v1.PersistentVolume) string {
		if !node.MayHold(pv) {
			return ""
		}
		return volume.Dir(pv)
	}
	return &caches{
		classes: newInformer(api.storage.RESTClient(), "storageclasses", &storagev1.StorageClass{}, cache.Indexers{}),
		claims: newInformer(api.core.RESTClient(), "persistentvolumeclaims", &v1.PersistentVolumeClaim{}, cache.Indexers{
			byWaiting: indexer(func(claim *v1.PersistentVolumeClaim) []string {
				if !volume.Waiting(claim) {
					return nil
				}
				return []string{volume.NameFor(claim)}
			}),
		}),
		volumes: newInformer(api.core.RESTClient(), "persistentvolumes", &v1.PersistentVolume{}, cache.Indexers{
			byOffer: indexer(func(pv *v1.PersistentVolume) []string { return []string{volume.Offer(pv)} }),
			byDir:   indexer(func(pv *v1.PersistentVolume) []string { return []string{localDir(pv)} }),
			byRoot:  indexer(func(pv *v1.PersistentVolume) []string { return []string{localRootID(pv, root, node)} }),
			byParent: indexer(func(pv *v1.PersistentVolume) []string {
				return slices.DeleteFunc(parents(localDir(pv)), func(parent string) bool { return !isWithin(root, parent) })
			}),
		}),
	}
}

// newInformer waits for an absent API server by itself: the informer would back off for up to a minute.
func newInformer(client cache.Getter, resource string, example runtime.Object, indexers cache.Indexers) cache.SharedIndexInformer {
	source := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return patiently(ctx, "list "+resource, notServing, func() (runtime.Object, error) { return source.ListWithContext(ctx, options) })
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return patiently(ctx, "watch "+resource, notServing, func() (watch.Interface, error) { return source.WatchWithContext(ctx, options) })
		},
	}, example, resyncPeriod, indexers)
	// This fails only on an informer that has started.
	_ = informer.SetTransform(dropManagedFields)
	return informer
}

// dropManagedFields saves much of an object's memory. An update that leaves them out keeps them.
func dropManagedFields(obj any) (any, error) {
	if object, ok := obj.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	return obj, nil
}

// indexer leaves out empty keys.
func indexer[T any](keys func(T) []string) cache.IndexFunc {
	return func(obj any) ([]string, error) {
		return slices.DeleteFunc(keys(obj.(T)), func(key string) bool { return key == "" }), nil
	}
}

// start reports false if ctx ended before the caches were full.
func (c *caches) start(ctx context.Context) bool {
	var synced []cache.DoneChecker
	for _, informer := range []cache.SharedIndexInformer{c.claims, c.volumes, c.classes} {
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSyncedChecker())
	}
	return cache.WaitFor(ctx, "", synced...)
}

// get returns nil for an object that is not in the cache.
func get[T any](informer cache.SharedIndexInformer, key string) *T {
	obj, _, _ := informer.GetStore().GetByKey(key)
	found, _ := obj.(*T)
	return found
}

func find[T any](informer cache.SharedIndexInformer, index string, keys ...string) (found []*T) {
	for _, key := range keys {
		objs, _ := informer.GetIndexer().ByIndex(index, key)
		found = append(found, as[T](objs)...)
	}
	return found
}

func all[T any](informer cache.SharedIndexInformer) []*T { return as[T](informer.GetStore().List()) }

func as[T any](objs []any) []*T {
	typed := make([]*T, len(objs))
	for i, obj := range objs {
		typed[i] = obj.(*T)
	}
	return typed
}

// waitingClaims returns those that the named PVs would be for.
func (c *caches) waitingClaims(names ...string) []*v1.PersistentVolumeClaim {
	return find[v1.PersistentVolumeClaim](c.claims, byWaiting, names...)
}

// ourClass returns a claim's class, or nil if that is missing or another provisioner's.
func (c *caches) ourClass(claim *v1.PersistentVolumeClaim) *storagev1.StorageClass {
	name, _ := volume.ClassOf(claim)
	if class := get[storagev1.StorageClass](c.classes, name); class != nil && volume.Serves(class.Provisioner) {
		return class
	}
	return nil
}

// existingMayFit reports whether Kubernetes might bind the claim to a PV that is already there.
func (c *caches) existingMayFit(claim *v1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(find[v1.PersistentVolume](c.volumes, byOffer, volume.Offers(claim)...),
		func(pv *v1.PersistentVolume) bool { return volume.MayFit(pv, claim) })
}

// overlapping returns the PVs that point at dir, above it or below it, on this node. They are
// sorted, so that a message which names the first stays the same.
func (c *caches) overlapping(dir string) []*v1.PersistentVolume {
	found := append(find[v1.PersistentVolume](c.volumes, byDir, append(parents(dir), dir)...),
		find[v1.PersistentVolume](c.volumes, byParent, dir)...)
	slices.SortFunc(found, func(a, b *v1.PersistentVolume) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// knowsOtherRoot reports whether any PV was made at this node's root when that had another ID.
func (c *caches) knowsOtherRoot(id string) bool {
	return slices.ContainsFunc(c.volumes.GetIndexer().ListIndexFuncValues(byRoot), func(other string) bool { return other != id })
}

// localRootID returns the root ID of a PV that we made at this node's root, or "".
func localRootID(pv *v1.PersistentVolume, root string, node volume.Node) string {
	if node.Excluded(pv) || !isWithin(root, volume.Dir(pv)) {
		return ""
	}
	return volume.RootID(pv)
}

// parents returns the directories above an absolute path.
func parents(dir string) (above []string) {
	for len(dir) > len("/") {
		dir = path.Dir(dir)
		above = append(above, dir)
	}
	return above
}

func isWithin(root, dir string) bool {
	_, ok := volume.Within(root, dir)
	return ok
}
