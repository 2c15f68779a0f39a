package kube

import (
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// The annotations in which our Warning events carry their Problem.
const (
	annCode  = "storage-provisioner/code"
	annCause = "storage-provisioner/cause"
	annCure  = "storage-provisioner/cure"
)

// ProblemOf returns the Problem that an event reports. For an event of another program or of an
// earlier release, the code is CodeUnknown, the cause is the whole message and there is no cure.
func ProblemOf(event *v1.Event) volume.Problem {
	if code := event.Annotations[annCode]; code != "" {
		return volume.Problem{Code: volume.Code(code), Cause: event.Annotations[annCause], Cure: event.Annotations[annCure]}
	}
	return volume.Problem{Code: volume.CodeUnknown, Cause: event.Message}
}
