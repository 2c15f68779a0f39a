package doctor

import (
	"strings"
	"testing"
)

func TestARejectedClaimIsReportedOnlyWhileItIsWantedAndBlocked(t *testing.T) {
	const (
		overQuota = "exceeded quota: team, requested: requests.storage=2Gi, used: requests.storage=1Gi, limited: requests.storage=2Gi"
		tooSmall  = "minimum storage usage per PersistentVolumeClaim is 3Gi, but request is 2Gi"
		cluster   = `unseen: [{resource: storageclasses}], claims: [],
			statefulSets: [{metadata: {namespace: ns, name: db, uid: s}, spec: {replicas: 2,
				volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 2Gi}}}}]}}],
			quotas: [{metadata: {namespace: ns, name: team}, spec: {hard: {requests.storage: 2Gi}},
				status: {used: {requests.storage: 1Gi}}}],
			limitRanges: [{metadata: {namespace: ns, name: sizes}, spec: {limits: [{type: PersistentVolumeClaim,
				min: {storage: 3Gi}}]}}],
			events: [{involvedObject: {namespace: ns, uid: s}, reason: FailedCreate,
			message: 'create Claim data-db-1 for Pod db-1 in StatefulSet db failed error: ` +
			overQuota + `'}]`
	)
	for name, c := range map[string]struct {
		replace []string
		want    string
	}{
		"over the quota": {nil, "claim-over-quota"},
		"the quota was raised": {[]string{"hard: {requests.storage: 2Gi", "hard: {requests.storage: 3Gi"},
			"note under-way"},
		"the quota was deleted": {[]string{"name: team", "name: other"}, "note under-way"},
		"the quota is unreadable": {
			[]string{"name: team", "name: other", "unseen: [", "unseen: [{resource: resourcequotas}, "},
			"claim-over-quota",
		},
		"below the minimum": {[]string{overQuota, tooSmall}, "claim-outside-limit-range"},
		"the minimum was lowered": {[]string{overQuota, tooSmall, "min: {storage: 3Gi", "min: {storage: 2Gi"},
			"note under-way"},
		"a webhook":   {[]string{overQuota, "denied"}, "claim-rejected"},
		"scaled down": {[]string{"replicas: 2", "replicas: 1"}, ""},
		"created since": {
			[]string{"claims: []", "claims: [{metadata: {namespace: ns, name: data-db-1}, status: {phase: Bound}}]"},
			"",
		},
	} {
		if got := ids(diagnose(t, strings.NewReplacer(c.replace...).Replace(cluster))); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAMissingClaimIsExplainedByTheNamespacesLimits(t *testing.T) {
	cluster := func(used string) []string {
		const forbidden = `other.storageclass.storage.k8s.io/requests.storage: "0"`
		return []string{
			list("pods", edit(appPod, "claimName: data", "claimName: absent")),
			`quotas: [{metadata: {namespace: ns, name: team}, spec: {hard: {requests.storage: 1Gi, ` + forbidden + `}},
				status: {used: {requests.storage: "` + used + `", ` + forbidden + `}}}]`,
			`limitRanges: [{metadata: {namespace: ns, name: sizes},
				spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 5Gi}}]}}]`,
		}
	}
	table := explanations{
		"the quota has room": {
			cluster("0"), "claim-missing", []string{"a ResourceQuota or a LimitRange"},
		},
		"the quota is used up": {
			cluster("1Gi"), "claim-over-quota", []string{"/absent", "is used up", "edit resourcequota team"},
		},
	}
	t.Run("administrator", func(t *testing.T) { table.check(t) })
	t.Run("developer", func(t *testing.T) { table.check(t, forDeveloper) })
}
