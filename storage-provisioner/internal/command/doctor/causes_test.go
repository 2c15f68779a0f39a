package doctor

import (
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
)

func TestCausesThatAGeneralFindingMustNotHide(t *testing.T) {
	failing := func(name, message string) (claim, event string) {
		return pending(name, "storageClassName: c"), eventOn(name, "example.com/thing", kube.ReasonProvisioningFailed,
			message)
	}
	a, first := failing("a", "The pool is full.")
	b, second := failing("b", "The pool is offline.")
	report := diagnose(t, classes("example.com/thing"), noRBAC, "pods: ["+theirPod+"]", list("claims", a, b),
		list("events", first, second))
	if got := ids(report); strings.Count(got, "provisioner-failing") != 2 {
		t.Errorf("two errors gave %q", got)
	}
	explanations{"the agents' pods are rejected": {
		[]string{list("classes", standard), list("claims", pending("a", "storageClassName: standard")), list("events",
			edit(eventOn("d", "daemonset-controller", "FailedCreate", "violates PodSecurity"), "uid: d",
				"kind: DaemonSet, namespace: kube-system, name: storage-provisioner"))},
		idNoProvisioner, []string{"violates PodSecurity"},
	}}.check(t)
}
