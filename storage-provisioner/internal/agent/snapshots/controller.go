// Package snapshots serves Kubernetes' VolumeSnapshot API in the leader. snapshot.go does the part of Kubernetes'
// snapshot controller, and writes only what that controller would write too, so the two can run together. content.go
// does the part of a CSI driver, and keeps each content's data in a snapshot claim.
package snapshots

import (
	"context"
	"errors"
	"path"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Controller reconciles one namespace at a time, with the contents that name it. It creates objects under fixed
// names, and its other writes name a resource version or can be repeated, so two leaders that overlap do no harm.
type Controller struct {
	*kube.Caches
	api      *kube.API
	events   *kube.Events
	mayServe func(provisioner string) bool
	queue    *kube.Queue[string]

	snapshots, contents, classes kube.Informer
	failures                     kube.Informer // the events that say why a claim has no volume
}

// index has the snapshots and the contents by namespace, and the failures by their claim's UID.
const index = "index"

// New returns a controller that does nothing until Run.
func New(api *kube.API, caches *kube.Caches, events *kube.Events, mayServe func(string) bool) *Controller {
	watch := func(resource, fields string, key cache.IndexFunc) kube.Informer {
		return api.Informer(kube.Source{Resource: resource, Fields: fields, Indexers: cache.Indexers{index: key}})
	}
	c := &Controller{
		Caches: caches, api: api, events: events, mayServe: mayServe,
		snapshots: watch(snapshot.Snapshots, "", cache.MetaNamespaceIndexFunc),
		contents:  watch(snapshot.Contents, "", kube.IndexBy(namespaceOf)),
		classes:   api.Informer(kube.Source{Resource: snapshot.Classes}),
		failures: watch("events", "reason="+kube.ReasonProvisioningFailed,
			kube.IndexBy(func(event *v1.Event) string { return string(event.InvolvedObject.UID) })),
	}
	c.queue = kube.NewQueue(c.reconcile)
	return c
}

func namespaceOf(content *snapshot.VolumeSnapshotContent) string {
	return content.Spec.Snapshot.Namespace
}

// Run waits for the CRDs, and serves until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	defer c.queue.ShutDown()
	if !kube.Start(ctx, c.snapshots, c.contents, c.classes, c.failures) {
		return
	}
	everything := func(any) {
		for _, namespace := range append(c.snapshots.GetIndexer().ListIndexFuncValues(index), "") {
			c.queue.Add(namespace)
		}
	}
	kube.Notify(ctx, c.classes, everything)
	kube.Notify(ctx, c.Classes, everything)
	itsNamespace := func(object metav1.Object) { c.queue.Add(object.GetNamespace()) }
	kube.Notify(ctx, c.snapshots, itsNamespace)
	kube.Notify(ctx, c.contents, func(content *snapshot.VolumeSnapshotContent) { c.queue.Add(namespaceOf(content)) })
	kube.Notify(ctx, c.failures, itsNamespace)
	kube.Notify(ctx, c.Claims, func(claim *volume.Claim) { c.queue.Add(claim.Namespace) })
	kube.Notify(ctx, c.Volumes, func(pv *volume.PV) { c.queue.Add(pv.Claim.Namespace) })
	c.queue.Run(ctx)
}

// reconcile takes "" for the classes. It ignores a stale write, because the write that came first causes a watch event.
func (c *Controller) reconcile(ctx context.Context, namespace string) error {
	if namespace == "" {
		return c.createDefaultClass(ctx)
	}
	var errs []error
	for _, s := range c.snapshotsIn(namespace) {
		errs = append(errs, c.reconcileSnapshot(ctx, s))
	}
	for _, content := range kube.Find[snapshot.VolumeSnapshotContent](c.contents, index, namespace) {
		errs = append(errs, c.reconcileContent(ctx, content))
	}
	return errors.Join(slices.DeleteFunc(errs, kube.IsStaleWrite)...)
}

// createDefaultClass serves one provisioner name that lacks a default class. No manifest can have these classes,
// because it could not be applied before the CRDs.
func (c *Controller) createDefaultClass(ctx context.Context) error {
	for _, served := range kube.All[storagev1.StorageClass](c.Classes) {
		class := &snapshot.VolumeSnapshotClass{Driver: served.Provisioner, Policy: v1.PersistentVolumeReclaimDelete}
		class.Name, class.Labels = text.Fold(path.Base(class.Driver)), protocol.Labels()
		class.Annotations = map[string]string{snapshot.AnnDefault: "true"}
		if c.Setup.Serves(class.Driver) && c.class(class.Name) == nil && c.defaultClass(class.Driver) == nil {
			_, err := c.api.SnapshotClasses().Create(ctx, class, metav1.CreateOptions{})
			return err // the class's watch event leads to the next one
		}
	}
	return nil
}

// ClaimOf returns the name of the claim that holds a snapshot's data, or why there is none.
func (c *Controller) ClaimOf(namespace, name string) (string, error) {
	s := c.snapshot(namespace, name)
	switch key := c.dataKeyOf(s); {
	case s == nil, !s.Status.Ready, s.DeletionTimestamp != nil && !volume.HasFinalizer(s):
		return "", volume.Problemf(volume.CodeSourceNotReady,
			"The VolumeSnapshot %s does not exist in this namespace, or is not ready.", text.Quote(name)).
			WithCure("The copy starts automatically when it is ready. `kubectl get volumesnapshots` lists the snapshots.")
	case key == "":
		return "", volume.Problemf(volume.CodeSourceUnusable,
			"The VolumeSnapshot %s has no content of storage-provisioner.", text.Quote(name)).
			WithCure("Create the claim again with a class of the snapshot's own driver.")
	default:
		return path.Base(key), nil
	}
}

// dataKeyOf returns the DataKey of a snapshot's content if that is ours, or else "". s may be nil.
func (c *Controller) dataKeyOf(s *snapshot.VolumeSnapshot) string {
	if s != nil {
		if content := c.contentOf(s); content != nil && content.Binds(s) && c.Setup.Serves(content.Spec.Driver) {
			return content.DataKey()
		}
	}
	return ""
}

func (c *Controller) snapshot(namespace, name string) *snapshot.VolumeSnapshot {
	return kube.Get[snapshot.VolumeSnapshot](c.snapshots, namespace+"/"+name)
}

func (c *Controller) snapshotsIn(namespace string) []*snapshot.VolumeSnapshot {
	return kube.Find[snapshot.VolumeSnapshot](c.snapshots, index, namespace)
}

// contentOf returns the content that a snapshot names, or nil.
func (c *Controller) contentOf(s *snapshot.VolumeSnapshot) *snapshot.VolumeSnapshotContent {
	return kube.Get[snapshot.VolumeSnapshotContent](c.contents, s.ContentName())
}

// holderOf returns the snapshot that a content is bound to, or nil.
func (c *Controller) holderOf(content *snapshot.VolumeSnapshotContent) *snapshot.VolumeSnapshot {
	if s := c.snapshot(namespaceOf(content), content.Spec.Snapshot.Name); content.Binds(s) {
		return s
	}
	return nil
}

func (c *Controller) class(name string) *snapshot.VolumeSnapshotClass {
	return kube.Get[snapshot.VolumeSnapshotClass](c.classes, name)
}

func (c *Controller) defaultClass(driver string) *snapshot.VolumeSnapshotClass {
	return snapshot.DefaultClass(kube.All[snapshot.VolumeSnapshotClass](c.classes), driver)
}

// pvOf returns the PV of the claim with a namespace/name, if the claim is Bound and the PV is ours, or else nil.
func (c *Controller) pvOf(key string) *volume.PV {
	for _, pv := range c.PVsOfClaim(key) {
		if claim := c.BoundClaim(pv); claim != nil && claim.Phase == v1.ClaimBound && pv.Served() {
			return pv
		}
	}
	return nil
}
