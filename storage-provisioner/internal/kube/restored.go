package kube

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// TidyClaim applies volume.Tidy to a claim that needs it. It reads the claim first, since the caches
// hold no managed fields. The addon's rights allow no get of a claim, and minikube's stock rights no patch.
func (a *API) TidyClaim(ctx context.Context, namespace, name string) error {
	claims := a.Core.PersistentVolumeClaims(namespace)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		found, err := claims.List(ctx, metav1.ListOptions{FieldSelector: Named(name)})
		if err != nil || len(found.Items) == 0 || !volume.NeedsTidying(&found.Items[0]) {
			return err
		}
		volume.Tidy(&found.Items[0])
		_, err = claims.Update(ctx, &found.Items[0], metav1.UpdateOptions{})
		return err
	})
}

// untidyClaim is a claim for which volume.NeedsTidying held.
type untidyClaim struct{ Namespace, Name, PV string }

// summarize also queues an untidy claim, because this is the last place where its managed fields are known.
func (c *Caches) summarize(claim *v1.PersistentVolumeClaim) *volume.Claim {
	if volume.NeedsTidying(claim) {
		c.untidy.Add(untidyClaim{claim.Namespace, claim.Name, claim.Spec.VolumeName})
	}
	return volume.SummarizeClaim(claim)
}

// TidyRestoredClaims tidies each restored claim once it is Bound, until ctx ends. It leaves a claim
// whose PV is on another node to that node's agent.
func (c *Caches) TidyRestoredClaims(ctx context.Context, api *API, node volume.Node) {
	c.untidy.work = func(ctx context.Context, claim untidyClaim) error {
		if pv := c.PV(claim.PV); pv != nil && !node.MayHold(pv) {
			return nil
		}
		return api.TidyClaim(ctx, claim.Namespace, claim.Name)
	}
	c.untidy.Run(ctx)
}
