package doctor

import (
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

func TestUninstallIsAdvisedOnlyWhenNothingOfTheAddonRuns(t *testing.T) {
	const (
		cluster = `unseen: [{resource: storageclasses}], daemonSets: [], locks: [], volumes: [{metadata: {name: pv, finalizers: [storage-provisioner/reclaim]}}]`
		leader  = `locks: [{resource: leases, namespace: ` + protocol.LockNamespace + `, name: ` + protocol.LeaseName +
			`, holder: x, renewed: "2030-01-01T12:00:00Z"}]`
	)
	for name, c := range map[string]struct {
		replace []string
		want    string
	}{
		"the addon is gone":           {nil, "finalizers-left"},
		"no PV has the finalizer":     {[]string{"storage-provisioner/reclaim", "other"}, ""},
		"the DaemonSet has no pods":   {[]string{"daemonSets: []", "daemonSets: [{}]"}, ""},
		"an agent runs outside a pod": {[]string{"locks: []", leader}, ""},
		"DaemonSets are unreadable":   {[]string{"unseen: [", "unseen: [{resource: daemonsets}, "}, ""},
	} {
		if got := ids(diagnose(t, strings.NewReplacer(c.replace...).Replace(cluster))); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLeftFinalizersAreReportedForOneClaimToo(t *testing.T) {
	s := stateOf(t, "daemonSets: []", bothNodes, list("claims", boundClaim),
		list("volumes", edit(boundPV, "name: pv,", "name: pv, finalizers: [storage-provisioner/reclaim],")))
	if got := ids(Diagnose(s, Options{Namespace: "ns", Claim: "data"})); got != "finalizers-left" {
		t.Fatalf("got %q", got)
	}
}
