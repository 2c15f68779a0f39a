package kube

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/util/retry"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// Decide settles whether a set's contents are replaced, and returns the outcome. The command votes for it once every
// agent is prepared, and an agent that has lost the command votes against it. The first vote is written in the
// plan's annotation, and stands. A plan that names no claim, or a claim that is gone, is not carried out.
func (a *API) Decide(ctx context.Context, plan protocol.Replacement, vote bool) (replaced bool, err error) {
	if plan.Claim == "" {
		return false, nil
	}
	claims := a.Core.PersistentVolumeClaims(plan.Namespace)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		// An agent may list claims, but not get them.
		found, err := claims.List(ctx, metav1.ListOptions{FieldSelector: Named(plan.Claim)})
		if err != nil || len(found.Items) == 0 {
			return err
		}
		claim := &found.Items[0]
		if claim.Annotations[plan.Annotation] == "" {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, plan.Annotation, strconv.FormatBool(vote))
			claim, err = claims.Update(ctx, claim, metav1.UpdateOptions{})
		}
		replaced = err == nil && claim.Annotations[plan.Annotation] == "true"
		return err
	})
	return replaced, utilerrors.FilterOut(err, apierrors.IsNotFound)
}

// MayHaveWritten reports whether a write may have taken effect despite its error.
func MayHaveWritten(err error) bool {
	var status apierrors.APIStatus
	return err != nil && (!errors.As(err, &status) || status.Status().Code >= http.StatusInternalServerError)
}
