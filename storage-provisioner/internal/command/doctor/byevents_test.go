package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
)

func TestFindingsOfAUserWhoSeesOneNamespace(t *testing.T) {
	const (
		unseen = `unseen: [{resource: storageclasses}, {resource: persistentvolumes}, {resource: nodes}, {resource: configmaps}, {resource: daemonsets}, {resource: pods, exceptNamespace: ns}]`
		bound  = `claims: [{metadata: {namespace: ns, name: data, uid: u}, spec: {volumeName: pv}, status: {phase: Bound}}]`
	)
	kubernetes := func(reason, message string) string {
		return fmt.Sprintf(
			`{involvedObject: {uid: u}, source: {component: persistentvolume-controller}, reason: %s, message: '%s'}`,
			reason, message)
	}
	ours := func(reason, code string) string {
		return fmt.Sprintf(
			`{metadata: {annotations: {storage-provisioner/code: %s}}, involvedObject: {uid: u}, reason: %s, lastTimestamp: "2030-01-01T11:30:00Z"}`,
			code, reason)
	}
	events := func(all ...string) string { return "events: [" + strings.Join(all, ", ") + "]" }
	unschedulable := func(message string) string {
		return "pods: [" +
			strings.Replace(stuck, "reason: Unschedulable", "reason: Unschedulable, message: "+message, 1) + "]"
	}
	pod := func(status string) string {
		return `pods: [{metadata: {namespace: ns, name: app}, spec: {nodeName: n1, volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}, status: {` +
			status + `}}]`
	}
	assigned := claim(old + ", annotations: {volume.kubernetes.io/storage-provisioner: example.com/thing}")
	noClass, waits := kubernetes("ProvisioningFailed", `storageclass.storage.k8s.io "c" not found`),
		kubernetes("WaitForFirstConsumer", "")
	for name, c := range map[string]struct {
		cluster []string
		want    string
	}{
		"no event":     {[]string{claim(old)}, "cause-unknown"},
		"no event yet": {[]string{claim(recent)}, "note under-way"},
		"the class was deleted": {[]string{assigned, events(kubernetes("ExternalProvisioning", ""), noClass)},
			"class-missing"},
		"the class was created since": {[]string{assigned, events(noClass, kubernetes("ExternalProvisioning", ""))},
			"provisioner-silent"},
		"a name that we took over": {[]string{assigned, events(ours("ProvisioningFailed", "RootFull"))}, "refused"},
		"a sized claim fits nowhere": {
			[]string{claim(old), unschedulable(lacksStorage), events(waits, ours("ProvisioningFailed", "NoRoom"))},
			"no-room",
		},
		"the pod has another obstacle": {
			[]string{claim(old), unschedulable("taints"), events(waits, ours("ProvisioningFailed", "NoRoom"))},
			"pod-unschedulable",
		},
		"the pod has a nodeName": {[]string{claim(old), pod(""), events(waits)}, "pod-bypasses-scheduler"},
		"the volume's node is closed": {[]string{bound, unschedulable("volume node affinity conflict")},
			"volume-node-unusable"},
		"two Warnings of one kind": {
			[]string{bound, events(ours("CannotMount", "NotMounted"), ours("CannotMount", "RootFull"))}, "not-mounted",
		},
		"a pod has started since": {
			[]string{
				bound, pod(`startTime: "2030-01-01T11:40:00Z", conditions: [{type: Ready, status: "True"}]`),
				events(ours("CannotMount", "NotMounted")),
			}, "note not-mounted",
		},
		"the code decides": {[]string{bound, events(ours("RootChanged", "OutsideRoots"))}, "outside-roots"},
	} {
		if got := ids(diagnose(t, append(c.cluster, unseen)...)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestADeveloperGetsTheSameExplanations(t *testing.T) {
	const hand = `volumes: [{metadata: {name: hand}, spec: {}}]`
	// cluster has the claim data, for which the PV controller has recorded an event.
	connected := func(spec, reason, message string, more ...string) []string {
		return append(more, agentWith(plainDisk), list("claims", pending("data", spec)),
			list("events", eventOn("data", cluster.PVController, reason, message)))
	}
	const noPV = "no persistent volumes available for this claim and no storage class is set"
	ours := list("classes", standard)
	taken := connected(`volumeName: hand, storageClassName: ""`, "FailedBinding",
		`volume "hand" already bound to a different claim.`,
		ours, edit(hand, "spec: {", "spec: {claimRef: {namespace: ns, name: owner, uid: o}"))
	taken[len(taken)-1] = edit(taken[len(taken)-1], "reason:", "type: Warning, reason:")
	table := explanations{
		"a missing class": {
			connected("storageClassName: nope", "ProvisioningFailed", `storageclass.storage.k8s.io "nope" not found`,
				ours),
			"class-missing", []string{`"nope" does not exist`},
		},
		"an empty class name": {connected(`storageClassName: ""`, "FailedBinding", noPV, ours), "empty-class-name",
			nil},
		"no default class": {
			connected("", "FailedBinding", noPV, edit(ours, `"true"`, `"false"`)), "no-default-class",
			[]string{"/data"},
		},
		"no pod yet": {
			connected("storageClassName: c", "WaitForFirstConsumer", "", waits),
			"note waiting-for-pod", []string{"/data"},
		},
		"a named PV of another class": {
			connected("volumeName: hand, storageClassName: standard", "VolumeMismatch",
				`Cannot bind to requested volume "hand": storageClassName does not match`, ours, hand),
			"named-volume-mismatch", []string{"storageClassName"},
		},
		"a named PV of another claim": {taken, "named-volume-taken", []string{"/data"}},
		"a failing provisioner": {
			[]string{theirClass,
				list("claims", assignedTo("example.com/thing", pending("data", "storageClassName: c"))),
				list("events", eventOn("data", "theirs", "ProvisioningFailed", "the array is offline"))},
			"provisioner-failing", []string{"example.com/thing", "the array is offline"},
		},
		"a Bound claim with a scheduled pod": {
			[]string{ours, agentWith(plainDisk), bothNodes, list("claims", boundClaim), list("volumes", boundPV),
				list("pods", edit(appPod, "spec: {", "spec: {nodeName: n1, "))}, "", nil,
		},
	}
	t.Run("administrator", func(t *testing.T) { table.check(t) })
	t.Run("developer", func(t *testing.T) { table.check(t, forDeveloper) })
}
