//go:build linux

package agent

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// rivals watches for the pods of local-path-provisioner. That takes no lock, so its pods are the only sign of it.
type rivals struct {
	alsoServe []string
	pods      kube.Informer // nil if no name has been taken over
}

// rivalPod is what is cached of such a pod. It counts until it has ended, also while it is starting or terminating.
type rivalPod struct {
	volume.Meta
	provisioner string
}

func (p *rivalPod) DeepCopyObject() runtime.Object { return new(*p) }

func newRivals(api *kube.API) rivals {
	if len(api.Setup.AlsoServe) == 0 {
		return rivals{}
	}
	return rivals{api.Setup.AlsoServe, api.Informer(kube.Source{
		Resource: "pods", Fields: "status.phase!=Succeeded,status.phase!=Failed",
		Keep: func(obj runtime.Object) bool {
			pod, ok := obj.(*v1.Pod)
			return ok && localpath.RivalOf(pod, api.Setup.LocalPathNamespaces) != ""
		},
		Summarize: kube.Summarizer(func(pod *v1.Pod) *rivalPod { return &rivalPod{volume.MetaOf(pod), localpath.ProvisionerOf(pod.Spec)} }),
	})}
}

func (r rivals) informers() []kube.Informer {
	if r.pods == nil {
		return nil
	}
	return []kube.Informer{r.pods}
}

// yields reports whether a name that has been taken over is left to its own provisioner right now.
func (r rivals) yields(provisioner string) bool {
	return slices.Contains(r.alsoServe, provisioner) && slices.ContainsFunc(kube.All[rivalPod](r.pods), func(pod *rivalPod) bool { return pod.provisioner == provisioner })
}

func (r rivals) yielded() []string {
	return slices.DeleteFunc(slices.Clone(r.alsoServe), func(name string) bool { return !r.yields(name) })
}

// watch calls changed whenever yielded may have a new result, until ctx ends.
func (r rivals) watch(ctx context.Context, changed func()) {
	if r.pods == nil {
		return
	}
	var before []string
	kube.Notify(ctx, r.pods, func(*rivalPod) {
		now := r.yielded()
		if len(now) > 0 && !slices.Equal(now, before) {
			klog.InfoS("local-path-provisioner has a pod; ignoring its claims and PVs until that pod is deleted", "provisioners", now)
		}
		before = now
		changed()
	})
}
