package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

// This file explains claims that a workload needs and that do not exist.

// setFailure matches the StatefulSet controller's event about a claim. Older releases write "create" in lower case.
var setFailure = regexp.MustCompile(`^[Cc]reate Claim (\S+) for Pod \S+-(\d+) in StatefulSet \S+ failed`)

// checkStatefulSet reports the claims that the API server did not let a StatefulSet create. No pod exists for such a claim.
func (d *diagnosis) checkStatefulSet(set *appsv1.StatefulSet) (found []Finding) {
	if set.DeletionTimestamp != nil {
		return nil
	}
	first, seen := int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start), map[string]bool{}
	for _, event := range slices.Backward(d.events.withReason(set.UID, "FailedCreate")) {
		match := setFailure.FindStringSubmatch(event.Message)
		if match == nil {
			continue
		}
		key := set.Namespace + "/" + match[1]
		ordinal, _ := strconv.Atoi(match[2])
		if seen[key] || d.claims[key] != nil || ordinal < first || ordinal >= first+int(ptr.Deref(set.Spec.Replicas, 1)) {
			continue
		}
		seen[key] = true
		for _, template := range set.Spec.VolumeClaimTemplates {
			if match[1] == fmt.Sprintf("%s-%s-%d", template.Name, set.Name, ordinal) {
				found = append(found, forClaim(key, d.explainRejection("StatefulSet "+cluster.Key(set), template.Spec, event))...)
			}
		}
	}
	return found
}

// checkMissingClaim explains a claim that a Pending pod uses and that does not exist.
func (d *diagnosis) checkMissingClaim(pod *v1.Pod, key string) []Finding {
	if !d.Sees(cluster.Claims, pod.Namespace) {
		return nil
	}
	f := Finding{
		ID: "claim-missing", Cause: "A pod uses a claim that does not exist.", Evidence: evidencef("Pod %s uses %s.", cluster.Key(pod), key),
		Cure: "Create the claim in the pod's namespace, or correct the pod's claimName.",
	}
	for _, source := range pod.Spec.Volumes {
		if source.Ephemeral == nil || source.Ephemeral.VolumeClaimTemplate == nil || key != cluster.Key(pod)+"-"+source.Name {
			continue
		}
		for _, event := range slices.Backward(d.events.withReason(pod.UID, reasonFailedBinding)) {
			if strings.HasPrefix(event.Message, "ephemeral volume "+source.Name+": ") {
				return d.explainRejection("Pod "+cluster.Key(pod), source.Ephemeral.VolumeClaimTemplate.Spec, event)
			}
		}
		f.Cure = "Kubernetes creates the claim of an ephemeral volume. If the claim does not appear, check that kube-controller-manager is running."
	}
	// A claim is often applied just after its pod.
	if d.isRecent(pod.CreationTimestamp.Time) && !strings.Contains(placement.FailureOf(pod).Detail, "not found") {
		return nil
	}
	return asList(d.withNamespaceLimits(f, pod.Namespace))
}

// explainRejection explains an event in which a controller says that it could not create a claim for owner.
func (d *diagnosis) explainRejection(owner string, spec v1.PersistentVolumeClaimSpec, event *v1.Event) []Finding {
	namespace := event.InvolvedObject.Namespace
	f, stillApplies := Finding{
		ID: "claim-rejected", Cause: "The claim does not exist, because the API server rejected it.",
		Cure: "Fix the error in the event. It usually comes from an invalid claim template, an admission webhook or a policy.",
	}, true
	if match := quotaError.FindStringSubmatch(event.Message); match != nil {
		f, stillApplies = d.overQuota(namespace, match[1], match[2])
	} else if limitRangeError.MatchString(event.Message) {
		f, stillApplies = d.outsideLimitRange(namespace, spec)
	}
	f.Evidence = append(f.Evidence, d.quoteEvent(owner, event)...)
	if !stillApplies {
		return asNote(Finding{
			ID: idUnderWay, Cause: "A ResourceQuota or a LimitRange rejected the claim earlier, and would allow the claim now.", Evidence: f.Evidence,
			Cure: "Wait for Kubernetes to retry. After many failures, the next attempt can take up to 17 minutes.",
		})
	}
	f.Cure += " Kubernetes keeps trying to create the claim."
	return asList(f)
}
