//go:build linux

package agent

import (
	"cmp"
	"hash/crc32"
	"path"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	byWaiting = "waiting" // claims in need of a volume, by their PV's name
	byOffer   = "offer"   // PVs by volume.BindingKey
	byDir     = "dir"     // PVs that may be on this node, by the bucketOf their directory
	byRoot    = "root"    // PVs that we made at one of this node's roots, by the root's ID and path
	byParent  = "parent"  // PVs that may be on this node, by each directory between theirs and the root
)

// caches is the agent's view of the cluster. Each lookup that is made per claim has an index.
type caches struct {
	claims, volumes, classes kube.Informer
}

func newCaches(api *kube.API, node volume.Node) *caches {
	localDir := func(pv *v1.PersistentVolume) string {
		if !node.MayHold(pv) {
			return ""
		}
		return volume.Dir(pv)
	}
	claimIndexes := cache.Indexers{byWaiting: kube.Index(func(claim *v1.PersistentVolumeClaim) []string {
		if !volume.Waiting(claim) {
			return nil
		}
		return []string{volume.NameFor(claim)}
	})}
	volumeIndexes := cache.Indexers{
		byOffer: kube.Index(func(pv *v1.PersistentVolume) []string { return []string{volume.BindingKey(pv)} }),
		byDir:   kube.Index(func(pv *v1.PersistentVolume) []string { return []string{bucketOf(localDir(pv))} }),
		byParent: kube.Index(func(pv *v1.PersistentVolume) []string {
			return slices.DeleteFunc(parents(localDir(pv)), func(parent string) bool { return volume.RootOf(node.Roots, parent) == "" })
		}),
		byRoot: kube.Index(func(pv *v1.PersistentVolume) []string {
			if id := node.RootIDHere(pv); id != "" {
				return []string{id + " " + volume.RootOf(node.Roots, volume.Dir(pv))}
			}
			return nil
		}),
	}
	share := kube.NewSharer()
	trimClaim := func(obj runtime.Object) {
		packCarried(obj.(*v1.PersistentVolumeClaim))
		share(obj)
	}
	core := api.Core.RESTClient()
	return &caches{
		classes: api.Informer(kube.Source{Client: api.Storage.RESTClient(), Resource: "storageclasses", Example: &storagev1.StorageClass{}}),
		claims:  api.Informer(kube.Source{Client: core, Resource: "persistentvolumeclaims", Example: &v1.PersistentVolumeClaim{}, Indexers: claimIndexes, Trim: trimClaim}),
		volumes: api.Informer(kube.Source{Client: core, Resource: "persistentvolumes", Example: &v1.PersistentVolume{}, Indexers: volumeIndexes, Trim: kube.NewSharer()}),
	}
}

// waitingClaims returns those that the named PVs would be for.
func (c *caches) waitingClaims(names ...string) []*v1.PersistentVolumeClaim {
	return kube.Find[v1.PersistentVolumeClaim](c.claims, byWaiting, names...)
}

// claimWithUID finds a claim that is waiting, or whose PV has been made. It returns nil for any other.
func (c *caches) claimWithUID(uid types.UID) *v1.PersistentVolumeClaim {
	name := volume.NameForUID(uid)
	if waiting := c.waitingClaims(name); len(waiting) > 0 {
		return waiting[0]
	}
	if pv := kube.Get[v1.PersistentVolume](c.volumes, name); pv != nil {
		return kube.BoundClaim(c.claims, pv)
	}
	return nil
}

func (c *caches) allWaitingClaims() []*v1.PersistentVolumeClaim {
	return c.waitingClaims(c.claims.GetIndexer().ListIndexFuncValues(byWaiting)...)
}

// existingMayFit reports whether Kubernetes might bind the claim to a PV that is already there.
func (c *caches) existingMayFit(claim *v1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(kube.Find[v1.PersistentVolume](c.volumes, byOffer, volume.BindingKeys(claim)...),
		func(pv *v1.PersistentVolume) bool { return volume.MayFit(pv, claim) })
}

// overlapping returns the PVs that point at dir, above it or below it, on this node. They are
// sorted, so that a message which names the first stays the same.
func (c *caches) overlapping(dir string) []*v1.PersistentVolume {
	found := kube.Find[v1.PersistentVolume](c.volumes, byParent, dir)
	for _, place := range append(parents(dir), dir) {
		for _, pv := range kube.Find[v1.PersistentVolume](c.volumes, byDir, bucketOf(place)) {
			if volume.Dir(pv) == place {
				found = append(found, pv)
			}
		}
	}
	slices.SortFunc(found, func(a, b *v1.PersistentVolume) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// knowsOtherRoot reports whether any PV was made at a root of this node when that had another ID.
func (c *caches) knowsOtherRoot(root, id string) bool {
	return slices.ContainsFunc(c.volumes.GetIndexer().ListIndexFuncValues(byRoot), func(key string) bool {
		otherID, otherRoot, _ := strings.Cut(key, " ")
		return otherRoot == root && otherID != id
	})
}

// bucketOf lets a few directories share a key, since an index spends 300 bytes on each of its keys.
func bucketOf(dir string) string {
	if dir == "" {
		return ""
	}
	return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(dir)) % 1024))
}

// parents returns the directories above an absolute path.
func parents(dir string) (above []string) {
	for len(dir) > len("/") {
		dir = path.Dir(dir)
		above = append(above, dir)
	}
	return above
}
