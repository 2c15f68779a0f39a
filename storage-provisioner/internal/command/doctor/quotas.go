package doctor

import (
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	idOverQuota = "claim-over-quota"

	// perClass is in the name of each quota resource that counts only the claims of one class.
	perClass = ".storageclass.storage.k8s.io/"
)

// These match the errors of the API server's admission plugins. The error of a LimitRange does not name the LimitRange.
var (
	quotaError      = regexp.MustCompile(`exceeded quota: (\S+), requested: (\S+), used: `)
	limitRangeError = regexp.MustCompile(`(minimum|maximum) storage usage per PersistentVolumeClaim is `)
)

// overQuota explains a claim that a ResourceQuota rejected. requested is the error's list of resource=amount.
func (d *diagnosis) overQuota(namespace, name, requested string) (f Finding, stillApplies bool) {
	f = Finding{
		ID: idOverQuota, Cause: fmt.Sprintf("The claim does not exist, because it would exceed the ResourceQuota %s/%s.", namespace, name),
		Cure: d.quotaCure(namespace, name) + " Or change the claim's template to request less storage, or to use a class that the quota allows.",
	}
	i := slices.IndexFunc(d.Quotas, func(quota *v1.ResourceQuota) bool { return quota.Namespace == namespace && quota.Name == name })
	if i < 0 {
		return f, !d.Sees(cluster.Quotas, namespace)
	}
	for pair := range strings.SplitSeq(requested, ",") {
		key, value, _ := strings.Cut(pair, "=")
		total, err := resource.ParseQuantity(value)
		total.Add(d.Quotas[i].Status.Used[v1.ResourceName(key)])
		if hard, limited := d.Quotas[i].Spec.Hard[v1.ResourceName(key)]; limited && (err != nil || total.Cmp(hard) > 0) {
			f.Evidence = append(f.Evidence, describeQuota(d.Quotas[i], v1.ResourceName(key)))
		}
	}
	return f, f.Evidence != nil
}

func (d *diagnosis) quotaCure(namespace, name string) string {
	return fmt.Sprintf("Delete claims that you do not need, or have an administrator raise the quota with `%s`.", d.kubectl("-n", namespace, "edit", "resourcequota", name))
}

func describeQuota(quota *v1.ResourceQuota, key v1.ResourceName) string {
	return fmt.Sprintf("The ResourceQuota %s limits %s to %s, and the namespace uses %s.", quota.Name, key, new(quota.Spec.Hard[key]), new(quota.Status.Used[key]))
}

// outsideLimitRange explains a claim that a LimitRange rejected.
func (d *diagnosis) outsideLimitRange(namespace string, spec v1.PersistentVolumeClaimSpec) (f Finding, stillApplies bool) {
	request, violated := spec.Resources.Requests.Storage(), []string{}
	f = Finding{ID: "claim-outside-limit-range", Cause: "The claim does not exist, because a LimitRange in namespace " + namespace + " does not allow its size."}
	for name, limit := range d.claimLimits(namespace) {
		if least, set := limit.Min[v1.ResourceStorage]; set && request.Cmp(least) < 0 {
			violated, f.Evidence = append(violated, name), append(f.Evidence, fmt.Sprintf("The LimitRange %s requires at least %s for each claim, and the template requests %s.", name, &least, request))
		}
		if most, set := limit.Max[v1.ResourceStorage]; set && request.Cmp(most) > 0 {
			violated, f.Evidence = append(violated, name), append(f.Evidence, fmt.Sprintf("The LimitRange %s allows at most %s for each claim, and the template requests %s.", name, &most, request))
		}
	}
	f.Cure = fmt.Sprintf("Recreate the workload with an allowed size in its claim template, or have an administrator change the limit with `%s`.",
		d.kubectl(append([]string{"-n", namespace, "edit", "limitrange"}, slices.Compact(violated)...)...))
	return f, len(violated) > 0 || !d.Sees(cluster.LimitRanges, namespace)
}

// claimLimits yields each limit on the size of a namespace's claims, with the name of its LimitRange.
func (d *diagnosis) claimLimits(namespace string) iter.Seq2[string, v1.LimitRangeItem] {
	return func(yield func(string, v1.LimitRangeItem) bool) {
		for _, limits := range d.LimitRanges {
			for _, limit := range limits.Spec.Limits {
				if limits.Namespace == namespace && limit.Type == v1.LimitTypePersistentVolumeClaim && !yield(limits.Name, limit) {
					return
				}
			}
		}
	}
}

// withNamespaceLimits adds what may have rejected a claim that left no event. Only the client that applied the claim
// saw the error, so the claim's size and class are unknown.
func (d *diagnosis) withNamespaceLimits(f Finding, namespace string) Finding {
	var suspects []string
	for _, quota := range d.Quotas {
		for _, key := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			if quota.Namespace != namespace || !countsClaims(key) {
				continue
			}
			suspects = append(suspects, "the ResourceQuota "+quota.Name)
			// A limit of zero for one class only forbids that class, and the claim may have had another class.
			if hard := quota.Spec.Hard[key]; hard.Cmp(quota.Status.Used[key]) <= 0 && (!hard.IsZero() || !strings.Contains(string(key), perClass)) {
				return Finding{
					ID: idOverQuota, Cause: fmt.Sprintf("A pod uses a claim that does not exist, probably because the ResourceQuota %s is used up.", cluster.Key(quota)),
					Evidence: append(f.Evidence, describeQuota(quota, key)),
					Cure:     d.quotaCure(namespace, quota.Name) + " Then create the claim. If the claim was never meant to exist, correct the pod's claimName.",
				}
			}
		}
	}
	for name := range d.claimLimits(namespace) {
		suspects = append(suspects, "the LimitRange "+name)
	}
	if suspects != nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("If the claim was applied, %s may have rejected it. Apply the claim again to see the error.", text.Some(slices.Compact(suspects), " or ")))
	}
	return f
}

func countsClaims(key v1.ResourceName) bool {
	return strings.HasSuffix(string(key), string(v1.ResourcePersistentVolumeClaims)) || strings.HasSuffix(string(key), string(v1.ResourceRequestsStorage))
}
