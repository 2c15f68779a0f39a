package volume

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Meta identifies an object. Its methods let an informer cache a struct that embeds it.
type Meta struct {
	Namespace, Name string
	UID             types.UID
	ResourceVersion string
}

// MetaOf returns the identity of an API object.
func MetaOf(object metav1.Object) Meta {
	return Meta{object.GetNamespace(), object.GetName(), object.GetUID(), object.GetResourceVersion()}
}

// GetObjectMeta implements metav1.ObjectMetaAccessor.
func (m *Meta) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion}
}

// GetObjectKind implements runtime.Object.
func (*Meta) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// Key returns the key under which an informer caches a namespaced object.
func (m Meta) Key() string { return m.Namespace + "/" + m.Name }

// Ref returns the reference that an event about the object needs. Only claims have a namespace.
func (m Meta) Ref() *v1.ObjectReference {
	kind := ClaimKind
	if m.Namespace == "" {
		kind = "PersistentVolume"
	}
	return &v1.ObjectReference{APIVersion: "v1", Kind: kind, Namespace: m.Namespace, Name: m.Name, UID: m.UID}
}

// PV is the part of a PersistentVolume that agents cache. It must not be changed once it is cached.
type PV struct {
	Meta
	Created    time.Time
	Deleting   bool // it has a deletionTimestamp
	Finalizers []string

	Provisioner, RootID, Dir string
	Location                 Location
	hostnames, nodeNames     []string // the only ones that its affinity allows, or nil

	TakenOver   bool // its provisioner is one of Setup.AlsoServe
	Shared      bool // it is in the shared root, and has no Location
	IsHostPath  bool
	TakesAFile  bool   // it is a hostPath PV with no type, so a pod would get a file that is at its path
	CreatesPath bool   // it is a hostPath PV whose directory the node would create if it were missing
	MadeOn      string // the node on which local-path-provisioner made it, or ""

	Move      Move   // the move that is in progress
	MovedFrom string // the node that it was on before its last move, or ""

	Phase        v1.PersistentVolumePhase
	DeletePolicy bool // its reclaim policy is Delete
	Claim        Meta // from its claimRef

	Class, BindingKey string
	Capacity          resource.Quantity
	Modes             []v1.PersistentVolumeAccessMode
	VolumeMode        v1.PersistentVolumeMode
}

// SummarizePV is Setup.SummarizePV without TakenOver and Shared.
func SummarizePV(pv *v1.PersistentVolume) *PV {
	ref := ptr.Deref(pv.Spec.ClaimRef, v1.ObjectReference{})
	return &PV{
		Meta: MetaOf(pv), Created: pv.CreationTimestamp.UTC(), Deleting: pv.DeletionTimestamp != nil,
		Finalizers:  pv.Finalizers,
		Provisioner: Provisioner(pv), RootID: RootID(pv), Dir: Dir(pv), Location: LocationOf(pv),
		hostnames: allowedValues(pv, v1.LabelHostname), nodeNames: allowedValues(pv, metav1.ObjectNameField),
		CreatesPath: createsPath(pv), MadeOn: pv.Annotations[annLocalPathNode],
		Phase: pv.Status.Phase, DeletePolicy: pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete,
		Claim: Meta{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID},
		Move:  MoveOf(pv), MovedFrom: pv.Annotations[AnnMovedFrom], IsHostPath: pv.Spec.HostPath != nil,
		TakesAFile: pv.Spec.HostPath != nil && ptr.Deref(pv.Spec.HostPath.Type, "") == "",
		Class:      pv.Spec.StorageClassName, BindingKey: BindingKey(pv), Capacity: *pv.Spec.Capacity.Storage(),
		Modes:      pv.Spec.AccessModes,
		VolumeMode: ptr.Deref(pv.Spec.VolumeMode, v1.PersistentVolumeFilesystem),
	}
}

// DeepCopyObject implements runtime.Object. A shallow copy is enough for a value that never changes.
func (pv *PV) DeepCopyObject() runtime.Object { return new(*pv) }

// Served reports whether the PV has a provisioner name that we answer to.
func (pv *PV) Served() bool { return pv.TakenOver || IsOurName(pv.Provisioner) }

// Reclaimable reports whether the PV is Served, is Released and has the policy Delete.
func (pv *PV) Reclaimable() bool {
	return pv.Served() && pv.Phase == v1.VolumeReleased && pv.DeletePolicy
}

// IsSized reports whether the PV is of a sized volume, with a filesystem or without.
func (pv *PV) IsSized() bool { return pv.Provisioner == SizedProvisioner }

// HasFinalizer reports whether the PV has our finalizer.
func (pv *PV) HasFinalizer() bool { return slices.Contains(pv.Finalizers, Finalizer) }

// NeverAdopted reports whether the PV is another provisioner's, and no agent has marked it as its own.
func (pv *PV) NeverAdopted() bool { return pv.RootID == "" && !pv.HasFinalizer() }

// OtherFinalizers returns the PV's finalizers without ours.
func (pv *PV) OtherFinalizers() []string {
	return slices.DeleteFunc(slices.Clone(pv.Finalizers), func(name string) bool { return name == Finalizer })
}

// Claim is the part of a PersistentVolumeClaim that agents cache. It must not be changed once it is cached.
type Claim struct {
	Meta
	Created    time.Time
	Deleting   bool // it has a deletionTimestamp
	VolumeName string
	Phase      v1.PersistentVolumeClaimPhase

	Request             resource.Quantity
	Modes               []v1.PersistentVolumeAccessMode
	Class, CloneOf      string
	ClassInAnnotation   bool
	NeedsExpansion      bool
	DataSourceRef       *v1.TypedObjectReference // only one that CloneOf does not describe in full
	Labels, Annotations map[string]string        // only those that a restored claim gets back

	// Waiting is the whole object while the claim needs a volume from its provisioner, and nil otherwise.
	Waiting *v1.PersistentVolumeClaim
	// WantsPV is the whole object while the claim is not Bound and asks to restore the PV that it names.
	WantsPV *v1.PersistentVolumeClaim
}

// SummarizeClaim returns what agents cache of a PersistentVolumeClaim.
func SummarizeClaim(claim *v1.PersistentVolumeClaim) *Claim {
	c := &Claim{
		Meta: MetaOf(claim), Deleting: claim.DeletionTimestamp != nil, VolumeName: claim.Spec.VolumeName,
		Phase:   claim.Status.Phase,
		Request: *claim.Spec.Resources.Requests.Storage(), Modes: claim.Spec.AccessModes, CloneOf: CloneOf(claim),
		NeedsExpansion: NeedsExpansion(claim), Labels: restorable(claim.Labels),
		Annotations: restorable(claim.Annotations),
	}
	c.Created, c.DataSourceRef = claim.CreationTimestamp.UTC(), restorableDataSource(claim)
	c.Class, _ = ClassOf(claim)
	_, c.ClassInAnnotation = claim.Annotations[v1.BetaStorageClassAnnotation]
	if Waiting(claim) && PopulatorSource(claim) == nil {
		c.Waiting = claim
	} else if c.VolumeName != "" && !c.Deleting && c.Phase != v1.ClaimBound && OriginOf(claim).Restore == c.VolumeName {
		c.WantsPV = claim
	}
	return c
}

// DeepCopyObject implements runtime.Object. A shallow copy is enough for a value that never changes.
func (c *Claim) DeepCopyObject() runtime.Object { return new(*c) }

// PVName returns the name of the PV that the claim is bound to, or else of the PV that would be made for it.
func (c *Claim) PVName() string {
	return cmp.Or(c.VolumeName, NameForUID(c.UID))
}
