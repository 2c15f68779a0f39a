package doctor

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// This file explains claims that a workload needs and that do not exist.

// perClass is in the name of each quota resource that counts only the claims of one class.
const perClass = ".storageclass.storage.k8s.io/"

var (
	// setFailure matches the StatefulSet controller's event about a claim. Older releases write "create" in lower case.
	setFailure = regexp.MustCompile(`^[Cc]reate Claim (\S+) for Pod \S+-(\d+) in StatefulSet \S+ failed`)

	// These match the errors of the API server's admission plugins. The error of a LimitRange does not name the
	// LimitRange.
	quotaError      = regexp.MustCompile(`exceeded quota: (\S+), requested: (\S+), used: `)
	limitRangeError = regexp.MustCompile(`storage usage per PersistentVolumeClaim is \S+, but request is ([\w.]+)`)

	countsClaims = regexp.MustCompile(`(persistentvolumeclaims|requests\.storage)$`)
)

// checkStatefulSet reports the claims that the API server did not let a StatefulSet create. No pod exists for such a
// claim.
func (d *diagnosis) checkStatefulSet(set *appsv1.StatefulSet) (found findings) {
	start, seen := int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start), map[string]bool{}
	for _, e := range d.eventsOf[set.UID].withReason("FailedCreate") {
		match := setFailure.FindStringSubmatch(e.Message)
		if match == nil {
			continue
		}
		key := set.Namespace + "/" + match[1]
		ordinal, _ := strconv.Atoi(match[2])
		isWanted := set.DeletionTimestamp == nil && ordinal >= start &&
			ordinal < start+int(ptr.Deref(set.Spec.Replicas, 1))
		if seen[key] || !isWanted || d.claims[key] != nil {
			continue
		}
		seen[key] = true
		found.add(d.explainRejection(e).forClaim(key))
	}
	return found
}

// checkMissingClaim explains a claim that a Pending pod uses and that does not exist.
func (d *diagnosis) checkMissingClaim(pod *v1.Pod, key string) findings {
	if !d.Sees(cluster.Claims, pod.Namespace) {
		return nil
	}
	// The claim of an ephemeral volume is named POD-VOLUME.
	rejected := "ephemeral volume " + strings.TrimPrefix(key, cluster.Key(pod)+"-") + ": "
	for _, e := range d.eventsOf[pod.UID].withReason(reasonFailedBinding) {
		if strings.HasPrefix(e.Message, rejected) {
			return d.explainRejection(e)
		}
	}
	// A claim is often applied just after its pod.
	if d.isNew(pod) && !strings.Contains(placement.FailureOf(pod).Detail, "not found") {
		return nil
	}
	missing := problem("claim-missing", "A pod uses a claim that does not exist.").
		cure("Create the claim in the pod's namespace, or correct the pod's claimName. If the claim was applied, a ResourceQuota or a LimitRange may have rejected it, so apply it again to see the error. " +
			"For an ephemeral volume, check that kube-controller-manager is running.")
	return first(d.checkUsedUpQuota(pod.Namespace), missing).evidence("Pod %s uses %s.", pod, key)
}

// checkUsedUpQuota looks for the quota that has rejected a claim which left no event. Only the client that applied the
// claim saw the error, so the claim's size and class are unknown.
func (d *diagnosis) checkUsedUpQuota(namespace string) findings {
	for _, quota := range d.Quotas {
		for key, hard := range text.InOrder(quota.Spec.Hard) {
			// A limit of zero for one class only forbids that class, and the claim may have had another class.
			forbidsClass := hard.IsZero() && strings.Contains(string(key), perClass)
			isUsedUp := hard.Cmp(quota.Status.Used[key]) <= 0 && !forbidsClass
			if quota.Namespace == namespace && countsClaims.MatchString(string(key)) && isUsedUp {
				return d.overQuota(namespace, quota.Name).evidence("Its limit of %s for %s is used up.", &hard, key).
					cure("Then create the claim. If the claim was never meant to exist, correct the pod's claimName.")
			}
		}
	}
	return nil
}

// explainRejection explains an event in which a controller says that it could not create a claim.
func (d *diagnosis) explainRejection(e *event) findings {
	namespace := e.InvolvedObject.Namespace
	found := problem("claim-rejected", "The claim does not exist, because the API server rejected it.").
		cure("Fix the error in the event. It usually comes from an invalid claim template, an admission webhook or a policy.")
	var seesLimit bool
	if match := quotaError.FindStringSubmatch(e.Message); match != nil {
		found, seesLimit = d.exceededQuota(namespace, match[1], match[2]), d.Sees(cluster.Quotas, namespace)
	} else if match := limitRangeError.FindStringSubmatch(e.Message); match != nil {
		found, seesLimit = d.outsideLimitRange(namespace, match[1]), d.Sees(cluster.LimitRanges, namespace)
	}
	if seesLimit && found[0].Evidence == nil {
		return note(idUnderWay,
			"A ResourceQuota or a LimitRange rejected the claim earlier, and would allow the claim now.").quoting(e).
			cure("Wait for Kubernetes to retry. After many failures, the next attempt can take up to 17 minutes.")
	}
	return found.quoting(e)
}

func (d *diagnosis) overQuota(namespace, name string) findings {
	return problem("claim-over-quota", "The claim does not exist, and the ResourceQuota %s/%s leaves no room for it.",
		namespace, name).
		cure("Delete claims that you do not need, request less storage or another class, or have an administrator raise the quota with `%s`.",
			d.kubectl("-n", namespace, "edit", "resourcequota", name))
}

// exceededQuota gives as evidence each limit that the claim would still exceed. requested is a list of resource=amount.
func (d *diagnosis) exceededQuota(namespace, name, requested string) findings {
	found := d.overQuota(namespace, name)
	quota := cmp.Or(cluster.ByKey(d.Quotas)[namespace+"/"+name], &v1.ResourceQuota{})
	for pair := range strings.SplitSeq(requested, ",") {
		counted, amount, _ := strings.Cut(pair, "=")
		key := v1.ResourceName(counted)
		total, err := resource.ParseQuantity(amount)
		total.Add(quota.Status.Used[key])
		if hard, limited := quota.Spec.Hard[key]; limited && (err != nil || total.Cmp(hard) > 0) {
			found = found.evidence("The quota limits %s to %s.", key, &hard)
		}
	}
	return found
}

// outsideLimitRange gives as evidence each limit that the claim would still violate.
func (d *diagnosis) outsideLimitRange(namespace, requested string) findings {
	request, _ := resource.ParseQuantity(requested) // the API server has written it
	found := problem("claim-outside-limit-range",
		"The claim does not exist, because a LimitRange in namespace %s does not allow its size.", namespace).
		cure("Recreate the workload with an allowed size in its claim template, or have an administrator change the limit with `%s`.",
			d.kubectl("-n", namespace, "edit", "limitrange"))
	for _, limits := range d.LimitRanges {
		for _, limit := range limits.Spec.Limits {
			most, hasMax := limit.Max[v1.ResourceStorage]
			isOutside := request.Cmp(*limit.Min.Storage()) < 0 || hasMax && request.Cmp(most) > 0
			if limits.Namespace == namespace && limit.Type == v1.LimitTypePersistentVolumeClaim && isOutside {
				found = found.evidence("The LimitRange %s does not allow %s.", limits.Name, requested)
			}
		}
	}
	return found
}
