package kube

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	byPVName     = "pvName"     // claims, by volume.Claim.PVName
	byWaiting    = "waiting"    // the claims that need a volume, all under this one key
	byWantsPV    = "wantsPV"    // the Lost claims that ask for their PV, all under this one key in the index byWaiting
	byBindingKey = "bindingKey" // PVs that are not Bound
	byClaimKey   = "claimKey"   // PVs, by the namespace and name in their claimRef
)

// Caches holds the cluster's claims, PVs and classes, for an agent and for the leader's work in it.
// Each lookup that is made for one volume uses an index.
type Caches struct {
	Claims  Informer // of *volume.Claim
	Volumes Informer // of *volume.PV
	Classes Informer // of *storagev1.StorageClass
	Nodes   Informer // of *v1.Node; it is never started under minikube's stock rights

	Setup  volume.Setup
	untidy *Queue[untidyClaim] // gets its work from TidyRestoredClaims
}

// NewCaches returns caches that are empty until their informers are started.
func NewCaches(api *API) *Caches {

	c := &Caches{Setup: api.Setup, untidy: NewQueue[untidyClaim](nil)}
	c.Classes = api.Informer(Source{Resource: "storageclasses"})
	c.Nodes = api.Informer(Source{Resource: "nodes", Summarize: Summarizer(placement.TrimNode)})
	c.Claims = api.Informer(
		Source{Resource: "persistentvolumeclaims", Summarize: Summarizer(c.summarize), Indexers: cache.Indexers{
			byPVName: IndexBy((*volume.Claim).PVName),
			byWaiting: IndexBy(func(claim *volume.Claim) string {
				switch {
				case claim.Waiting != nil:
					return byWaiting
				case claim.WantsPV != nil:
					return byWantsPV
				}
				return ""
			}),
		}})
	c.Volumes = api.Informer(
		Source{Resource: "persistentvolumes", Summarize: Summarizer(api.Setup.SummarizePV), Indexers: cache.Indexers{
			byBindingKey: IndexBy(func(pv *volume.PV) string { return pv.BindingKey }),
			byClaimKey:   IndexBy(func(pv *volume.PV) string { return pv.Claim.Key() }),
		}})
	return c
}

// PV returns nil if there is no PV with that name.
func (c *Caches) PV(name string) *volume.PV { return Get[volume.PV](c.Volumes, name) }

// Claim returns nil if there is no claim with that namespace/name.
func (c *Caches) Claim(key string) *volume.Claim { return Get[volume.Claim](c.Claims, key) }

// Node returns nil if there is no Node with that name.
func (c *Caches) Node(name string) *v1.Node { return Get[v1.Node](c.Nodes, name) }

// PVsOfClaim returns the PVs whose claimRef has that namespace/name, whatever its UID is.
func (c *Caches) PVsOfClaim(key string) []*volume.PV {
	return Find[volume.PV](c.Volumes, byClaimKey, key)
}

// OurClass returns nil if the class is missing or belongs to another provisioner.
func (c *Caches) OurClass(name string) *storagev1.StorageClass {
	if class := Get[storagev1.StorageClass](c.Classes, name); class != nil && c.Setup.Serves(class.Provisioner) {
		return class
	}
	return nil
}

// WaitingClaims returns the claims that need a volume.
func (c *Caches) WaitingClaims() []*volume.Claim {
	return Find[volume.Claim](c.Claims, byWaiting, byWaiting)
}

// ClaimsWantingPV returns the Lost claims that ask for their PV to be created again.
func (c *Caches) ClaimsWantingPV() []*volume.Claim {
	return Find[volume.Claim](c.Claims, byWaiting, byWantsPV)
}

// WaitingClaim returns the claim that needs the named PV to be made, or nil.
func (c *Caches) WaitingClaim(pvName string) *volume.Claim {
	for _, claim := range Find[volume.Claim](c.Claims, byPVName, pvName) {
		if claim.Waiting != nil {
			return claim
		}
	}
	return nil
}

// ClaimsNaming returns the claims whose volumeName is pvName. That PV need not exist.
func (c *Caches) ClaimsNaming(pvName string) []*volume.Claim {
	return slices.DeleteFunc(Find[volume.Claim](c.Claims, byPVName, pvName), func(claim *volume.Claim) bool {
		return claim.VolumeName == ""
	})
}

// BoundClaim returns the claim that is bound to a PV, or nil.
func (c *Caches) BoundClaim(pv *volume.PV) *volume.Claim {
	if claim := c.Claim(pv.Claim.Key()); claim != nil && claim.UID == pv.Claim.UID && claim.VolumeName == pv.Name {
		return claim
	}
	return nil
}

// ExistingPVMayFit reports whether Kubernetes might bind a claim to a PV that exists already.
func (c *Caches) ExistingPVMayFit(claim *v1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(Find[volume.PV](c.Volumes, byBindingKey, volume.BindingKeys(claim)...),
		func(pv *volume.PV) bool { return pv.MayFit(claim) })
}

// CloneSource returns the PV that a clone is to be copied from, or why there is none.
func (c *Caches) CloneSource(clone *v1.PersistentVolumeClaim) (pv *volume.PV, err error) {
	source := c.Claim(clone.Namespace + "/" + volume.OriginOf(clone).Clone)
	if source != nil {
		pv = c.PV(source.VolumeName)
	}
	return pv, volume.CheckCloneSource(clone, source, pv)
}

// RestoreBlocker is volume.RestoreBlocker for the cached PVs and claims.
func (c *Caches) RestoreBlocker(namespace, name string) (mustWait bool, why error) {
	pvs := c.PVsOfClaim(namespace + "/" + name)
	if pv := c.PV(name); pv != nil {
		pvs = append(pvs, pv)
	}
	return volume.RestoreBlocker(pvs, namespace, name, c.Claim)
}
