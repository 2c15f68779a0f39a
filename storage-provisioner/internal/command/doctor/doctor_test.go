package doctor

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// Most of doctor's cases are tables in this package. The end-to-end tests run the cures, and have the cases that
// depend on the real messages of Kubernetes or of an agent.

const (
	old       = `creationTimestamp: "2030-01-01T11:00:00Z"`
	recent    = `creationTimestamp: "2030-01-01T11:59:55Z"`
	minuteAgo = `creationTimestamp: "2030-01-01T11:59:00Z"`

	uid      = "00000000-0000-0000-0000-000000000000"
	heldLock = `locks: [{name: example.com-thing, holder: thing_1, renewed: "2030-01-01T12:00:00Z"}]`
	failure  = `{involvedObject: {uid: u}, reason: ProvisioningFailed, lastTimestamp: "2030-01-01T12:00:00Z"}`
	zonal    = `claims: [{metadata: {namespace: ns, name: data}, spec: {volumeName: pv}, status: {phase: Bound}}], volumes: [{metadata: {name: pv},
		spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone,
			operator: In, values: [a]}]}]}}}}]`

	theirClass = `classes: [{metadata: {name: c}, provisioner: example.com/thing}]`
	theirPod   = `{metadata: {namespace: sys, name: thing}, spec: {nodeName: n1, containers: [{name: c, image: repo/thing-provisioner}]},
		status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}`
	noRBAC = `unseen: [{resource: roles}]`
	ready  = `status: {conditions: [{type: Ready, status: "True"}]}`
	stuck  = `{metadata: {namespace: ns, name: app}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]},
		status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}}`
	waits  = `classes: [{metadata: {name: c}, provisioner: example.com/thing, volumeBindingMode: WaitForFirstConsumer}]`
	master = `{metadata: {name: master}, spec: {taints: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]}, ` +
		ready + `}`
)

func claim(metadata string) string {
	return `claims: [{metadata: {namespace: ns, name: data, uid: u, ` + metadata +
		`}, spec: {storageClassName: c}, status: {phase: Pending}}]`
}

func diagnose(t *testing.T, parts ...string) Report {
	t.Helper()
	return Diagnose(stateOf(t, parts...), Options{Program: []string{"storage-provisioner"}})
}

func stateOf(t *testing.T, parts ...string) *cluster.State {
	t.Helper()
	s := &cluster.State{Now: time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)}
	if err := yaml.UnmarshalStrict([]byte("{"+strings.Join(parts, ", ")+"}"), s); err != nil {
		t.Fatal(err)
	}
	// Agents that report have a DaemonSet and a Lease, unless a case lists the DaemonSets itself.
	if s.DaemonSets == nil {
		s.DaemonSets = []*appsv1.DaemonSet{{}}
		s.Locks = append(s.Locks,
			cluster.Lock{Resource: cluster.Leases, Namespace: protocol.LockNamespace, Name: protocol.LeaseName})
	}
	s.Index()
	return s
}

func TestFindings(t *testing.T) {
	for name, c := range map[string]struct {
		cluster []string
		want    string // the findings' IDs and commands
	}{
		"a new claim is given time": {[]string{theirClass, noRBAC, "pods: [" + theirPod + "]", claim(recent)}, ""},
		"an old one is not": {[]string{theirClass, noRBAC, "pods: [" + theirPod + "]", claim(old)},
			"provisioner-silent"},
		"a driver may run out of sight": {
			[]string{theirClass, `drivers: [{metadata: {name: example.com/thing}}]`, claim(old)}, "provisioner-silent",
		},
		"unseen pods are not absent ones": {[]string{theirClass, `unseen: [{resource: pods}]`, claim(old)},
			"provisioner-silent"},
		"the complaint of a class that has since been made is over": {[]string{theirClass, noRBAC,
			"pods: [" + theirPod + "]", claim(recent),
			`events: [{involvedObject: {uid: u}, reason: ProvisioningFailed, source: {component: persistentvolume-controller}, message: 'storageclass.storage.k8s.io "c" not found'}]`,
		}, ""},
		"a lock left by an earlier release is no fault": {[]string{theirClass, noRBAC, "pods: [" + theirPod + "]",
			`locks: [{resource: endpoints, name: example.com-thing, holder: gone_1, renewed: "2029-01-01T00:00:00Z"}]`,
		}, ""},
		"a lock that its own pod let lapse is": {[]string{theirClass, noRBAC, "pods: [" + theirPod + "]",
			`locks: [{resource: endpoints, name: example.com-thing, holder: thing_1, renewed: "2029-01-01T00:00:00Z"}]`,
		}, "lock-lapsed"},
		"a provisioner on a silent node": {
			[]string{theirClass, noRBAC, "pods: [" + theirPod + "]", `nodes: [{metadata: {name: n1}}]`},
			"provisioner-node-down",
		},
		"a lone master is opened": {
			[]string{waits, claim(old), "pods: [" + stuck + "]", "nodes: [" + master + "]"},
			"pod-unschedulable kubectl taint node master node-role.kubernetes.io/master:NoSchedule-",
		},
		"but not because a worker is down": {[]string{waits, claim(old), "pods: [" + stuck + "]",
			"nodes: [" + master +
				", {metadata: {name: worker}, spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoSchedule}]}}]",
		}, "pod-unschedulable"},
		"a cordon is lifted before a taint": {[]string{waits, claim(old), "pods: [" + stuck + "]",
			"nodes: [" + master + ", {metadata: {name: worker}, spec: {unschedulable: true}}]",
		}, "pod-unschedulable kubectl uncordon worker"},
		"a pod that no scheduler takes": {[]string{waits, claim(old),
			`pods: [{metadata: {namespace: ns, name: app, ` + old +
				`}, spec: {schedulerName: mine, volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}]`,
		}, "pod-not-scheduled"},
		"nor for a pod that would not go there": {[]string{waits, claim(old), "nodes: [" + master + "]",
			"pods: [" + strings.Replace(stuck, "spec: {",
				"spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: Exists}]}]}}}, ",
				1) + "]",
		}, "pod-unschedulable"},
		"a queue that moves is no fault": {[]string{theirClass, noRBAC, "pods: [" + theirPod + "]", claim(minuteAgo),
			`volumes: [{metadata: {name: other, ` + recent +
				`, annotations: {pv.kubernetes.io/provisioned-by: example.com/thing}}}]`,
		}, ""},
		"a PV may wait to be bound": {
			[]string{
				theirClass, claim(old),
				`volumes: [{metadata: {name: pv, ` + minuteAgo +
					`}, spec: {claimRef: {namespace: ns, name: data, uid: u}}}]`,
			}, "",
		},
		"but not for ever": {
			[]string{
				theirClass, claim(old),
				`volumes: [{metadata: {name: pv, ` + old + `}, spec: {claimRef: {namespace: ns, name: data, uid: u}}}]`,
			}, "not-bound-yet",
		},
		"a zone with no node is not a lost disk": {[]string{zonal}, ""},
		"but holds up a pod":                     {[]string{zonal, "pods: [" + stuck + "]"}, "no-node-in-reach"},
		"a crashing sidecar hides no error": {[]string{theirClass, noRBAC, claim(old), heldLock,
			"events: [" + failure + "]",
			`pods: [{metadata: {name: thing}, spec: {containers: [{name: a}, {name: b}]}, status: {containerStatuses: [{name: b, state: {waiting: {reason: CrashLoopBackOff}}}]}}]`,
		}, "provisioner-failing"},
		"nor does a helper of long ago": {[]string{theirClass, strings.Replace(claim(old), "uid: u", "uid: "+uid, 1),
			"events: [" + strings.Replace(failure, "uid: u", "uid: "+uid, 1) +
				`, {involvedObject: {kind: Pod, name: helper-pvc-` + uid +
				`}, reason: FailedMount, lastTimestamp: "2030-01-01T11:10:00Z"}]`,
		}, "provisioner-failing"},
		"what a removed provisioner left is no fault": {
			[]string{theirClass, strings.Replace(heldLock, "2030", "2029", 1)}, "",
		},
		"a block claim is not moved to a class that may refuse it": {[]string{noRBAC, "pods: [" + theirPod + "]",
			`classes: [{metadata: {name: works}, provisioner: example.com/thing}, {metadata: {name: c}, provisioner: kubernetes.io/aws-ebs}]`,
			strings.Replace(claim(old), "spec: {", "spec: {volumeMode: Block, ", 1),
		}, "in-tree-removed"},
		"another's finalizer": {
			[]string{claim(`deletionTimestamp: "2030-01-01T11:00:00Z", finalizers: [example.com/hold]`)},
			"claim-terminating",
		},
		"a lost claim": {[]string{`claims: [{metadata: {namespace: ns, name: data}, status: {phase: Lost}}]`},
			"claim-lost"},
		"a default that was not given": {[]string{`claims: [{metadata: {namespace: ns, name: data}}]`,
			`classes: [{metadata: {name: c, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}]`,
		}, "default-not-given"},
		"a root in an emptyDir": {[]string{noRBAC,
			`reports: [{data: {node: n1, state: serving, roots: '[{"path":"/data/root"}]', inventory: '{"version":3,"disks":[{"root":"/data/root"}]}'}}]`,
			`pods: [{metadata: {namespace: kube-system, name: p, labels: {app.kubernetes.io/name: storage-provisioner}},
				spec: {nodeName: n1, volumes: [{name: v, emptyDir: {}}], containers: [{name: c,
					volumeMounts: [{name: v, mountPath: /data}]}]}}]`,
		}, "root-volatile"},
	} {
		var got []string
		for _, f := range diagnose(t, c.cluster...).Findings {
			got = append(append(got, f.ID), f.Commands...)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestServersAreNamedOnlyOnEvidence(t *testing.T) {
	pod := func(name, container string) string {
		return `pods: [{metadata: {namespace: sys, name: ` + name + `}, spec: {nodeName: n1, containers: [` +
			container + `]}, ` + ready + `}]`
	}
	for want, cluster := range map[string][]string{
		"lock": {pod("p", "{}"),
			`locks: [{name: example.com-thing, holder: p_1, renewed: "2030-01-01T12:00:00Z"}]`},
		"events":    {pod("p", "{}"), `events: [{involvedObject: {}, source: {component: example.com/thing_p_1}}]`},
		"arguments": {pod("p", "{env: [{name: PROVISIONER_NAME, value: example.com/thing}]}")},
		"name":      {pod("p", "{image: repo/thing-provisioner}")},
		"":          {pod("node-plugin", "{image: repo/other-thing, args: [--driver=example.com/thing]}")},
	} {
		class := diagnose(t, append(cluster, theirClass)...).Classes[0]
		if want == "" && (class.State != Unknown || len(class.ServedBy) > 0) ||
			want != "" && !slices.Equal(class.ServedBy, []Server{{Pod: "sys/p", Node: "n1", Basis: want}}) {
			t.Errorf("by %q: got %+v", want, class)
		}
	}
}

func TestShellQuoteKeepsEachWord(t *testing.T) {
	words := []string{"plain", "", "a b", "it's", "$(touch x)", "`x`", "a;b", "*", "~", `\n"`, "#"}
	out, err := exec.Command("sh", "-c", `printf '%s|' `+text.ShellQuote(words...)).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(out) != want {
		t.Fatalf("got %q (%v), want %q", out, err, want)
	}
}
