package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	agentPod = `{metadata: {namespace: kube-system, name: agent,
		labels: {app.kubernetes.io/name: storage-provisioner}},
		spec: {nodeName: n1, containers: [{name: c, image: repo/addon}]}, status: {phase: Pending}}`
	stockPod = `{metadata: {namespace: kube-system, name: storage-provisioner},
		spec: {nodeName: n1, containers: [{name: c}]}, status: {phase: Pending}}`
	stockLock = `locks: [{resource: endpoints, namespace: kube-system, name: k8s.io-minikube-hostpath,
		holder: minikube_5e1f, renewed: ` + justNow + `}]`
)

// waitingFor replaces a pod's status with that of a container c that waits.
func waitingFor(pod, phase, reason, message string) string {
	pod, _, _ = strings.Cut(pod, "status: {")
	return pod + fmt.Sprintf(`status: {phase: %s,
		containerStatuses: [{name: c, state: {waiting: {reason: %s, message: %q}}}]}}`, phase, reason, message)
}

func TestExplanationsOfAnotherProvisioner(t *testing.T) {
	const (
		otherUID = "11111111-1111-1111-1111-111111111111"
		helper   = `{metadata: {namespace: sys, name: helper-pod-create-pvc-` + uid + `, uid: h},
			spec: {nodeName: n1, volumes: [{name: script, configMap: {name: local-path-config}}]}, status: {}}`
	)
	data := edit(pending("data", "storageClassName: c"), "uid: data", "uid: "+uid)
	other := edit(pending("other", "storageClassName: c"), "uid: other", "uid: "+otherUID)
	withPods := func(pods ...string) []string {
		return []string{theirClass, list("claims", data), list("pods", pods...)}
	}
	timeout := func(uid string) string {
		message := `failed to provision volume with StorageClass "c": failed to create volume pvc-` + uid +
			": create process timeout after 120 seconds"
		return edit(eventOn(uid, "example.com/thing_thing_1", "ProvisioningFailed", message),
			"reason:", `count: 6, firstTimestamp: "2030-01-01T11:48:00Z", reason:`)
	}
	noKey := edit(eventOn("h", "kubelet", "FailedMount",
		`MountVolume.SetUp failed for volume "script" : configmap references non-existent config key: setup`),
		"uid: h", "uid: h, kind: Pod, namespace: sys, name: helper-pod-create-pvc-"+uid)
	mountFails := list("events", timeout(uid), noKey)
	explanations{
		"its image cannot be pulled": {
			withPods(waitingFor(theirPod, "Pending", "ImagePullBackOff", "Back-off pulling image")),
			"provisioner-image", []string{"/data", "repo/thing-provisioner"},
		},
		"it crashes": {
			withPods(waitingFor(theirPod, "Running", "CrashLoopBackOff", "back-off 5m0s restarting failed container")),
			"provisioner-crashing", []string{"/data", "--previous"},
		},
		"its node's mount is private": {
			withPods(waitingFor(theirPod, "Pending", "CreateContainerError",
				`failed to generate spec: path "/a" is mounted on "/" but it is not a shared mount`)),
			"provisioner-cannot-start", []string{"/data", "mount --make-rshared /"},
		},
		"it has only just been asked": {
			[]string{theirClass, claim(recent), list("pods", theirPod)}, "note under-way", []string{"/data"},
		},
		"it fails on two claims": {
			[]string{theirClass, heldLock, list("claims", data, other), list("pods", theirPod),
				list("events", timeout(uid), timeout(otherUID))},
			"provisioner-failing", []string{"/data", "/other", "timeout after 120 seconds", "6 times in 12m"},
		},
		"its helper lacks a key for a variable": {
			append(withPods(theirPod, waitingFor(helper, "Pending", "CreateContainerConfigError",
				"couldn't find key dir in ConfigMap sys/settings")), list("events", timeout(uid))),
			"helper-pod-stuck", []string{"key dir in ConfigMap sys/settings", "edit configmap"},
		},
		"its helper lacks a key for a volume": {
			append(withPods(theirPod, waitingFor(helper, "Pending", "ContainerCreating", "")), mountFails),
			"helper-pod-stuck", []string{"/data", "key: setup", "edit configmap"},
		},
		"that helper has been deleted": {
			append(withPods(theirPod), mountFails),
			"helper-pod-stuck", []string{"key: setup", "edit configmap"},
		},
		"an unused class of a removed provisioner": {
			[]string{classes("kubernetes.io/aws-ebs"), agentWith(plainDisk)},
			"note in-tree-removed", []string{"ebs.csi.aws.com"},
		},
	}.check(t)
}

func TestExplanationsOfOurProvisioner(t *testing.T) {
	waiting := func(cluster ...string) []string {
		return append(cluster, list("classes", standard),
			list("claims", pending("data", "storageClassName: standard")))
	}
	typo := classes("k8s.io/minikube-hostpth")
	explanations{
		"the agent has not started": {
			waiting(list("pods", agentPod)), "provisioner-not-ready", []string{"/data", "kube-system/agent"},
		},
		"the agent's image is not on the node": {
			waiting(list("pods", waitingFor(agentPod, "Pending", "ErrImageNeverPull", "Image is not present"))),
			"provisioner-image", []string{"/data", "repo/addon", "nodes that were added later"},
		},
		"the stock pod has not started": {
			waiting(list("pods", stockPod)),
			"provisioner-not-ready", []string{"/data", "kube-system/storage-provisioner"},
		},
		"minikube's provisioner has let its lock lapse": {
			waiting(list("pods", stockPod), edit(stockLock, "2030", "2026")),
			"lock-lapsed", []string{"/data", "minikube_5e1f"},
		},
		"a misspelt name in an unused class": {
			[]string{typo, agentWith(plainDisk)},
			"note no-provisioner", []string{"nearest known name is k8s.io/minikube-hostpath"},
		},
		"a misspelt name in a claim's class": {
			[]string{typo, agentWith(plainDisk), claim(recent)}, "no-provisioner",
			[]string{"/data",
				"delete the StorageClass c and recreate it with the provisioner k8s.io/minikube-hostpath"},
		},
	}.check(t)
}

func TestStateOfAClass(t *testing.T) {
	class := func(provisioner string) string { return edit(theirClass, "example.com/thing", provisioner) }
	const silentNode = "nodes: [{metadata: {name: n1}}]"
	ebs := class("kubernetes.io/aws-ebs")
	for name, c := range map[string]struct {
		cluster []string
		want    string // the state, and each server as pod@node
	}{
		"no sign of the provisioner": {[]string{theirClass}, "unknown"},
		"a running pod":              {[]string{theirClass, list("pods", theirPod)}, "serving sys/thing@n1"},
		"a crashing pod": {
			[]string{theirClass, list("pods", waitingFor(theirPod, "Running", "CrashLoopBackOff", ""))}, "down",
		},
		"a removed in-tree provisioner": {[]string{ebs}, "down"},
		"its CSI driver runs": {[]string{ebs,
			list("pods", edit(theirPod, "name: thing", "name: ebs-csi-controller-0",
				"thing-provisioner", "csi-provisioner:v5")),
			`locks: [{name: ebs-csi-aws-com, holder: 1700000000000-8081-ebs-csi-aws-com, renewed: ` + justNow + `}]`,
		}, "serving sys/ebs-csi-controller-0@n1"},
		"an unknown host holds minikube's lock": {
			[]string{class(volume.MinikubeProvisioner), list("pods", stockPod), stockLock}, "serving @",
		},
		"an agent's report outranks its pod": {
			[]string{class(volume.LocalProvisioner), agentWith(plainDisk), list("pods", agentPod), silentNode},
			"serving kube-system/agent@n1",
		},
		"the leader has marked that report": {
			[]string{class(volume.LocalProvisioner), edit(agentWith(plainDisk), "serving", "stopped"),
				list("pods", edit(agentPod, "status: {phase: Pending}", ready))}, "down",
		},
		"a deleted addon has left its report": {
			[]string{class(volume.LocalProvisioner), agentWith(plainDisk), "daemonSets: []"}, "down",
		},
	} {
		row := diagnose(t, append(c.cluster, noRBAC)...).Classes[0]
		got := row.State
		for _, server := range row.ServedBy {
			got += " " + server.Pod + "@" + server.Node
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
