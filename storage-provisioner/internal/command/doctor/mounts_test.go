package doctor

import (
	"strings"
	"testing"
)

// ids returns the IDs of a report's findings, followed by those of its notes.
func ids(report Report) string {
	var all []string
	for _, f := range report.Findings {
		all = append(all, f.ID)
	}
	for _, f := range report.Notes {
		all = append(all, "note "+f.ID)
	}
	return strings.Join(all, ", ")
}

// rebootedAt returns the status that the kubelet gives a pod whose sandbox and containers a reboot has ended.
func rebootedAt(time string) string {
	return `phase: Running, containerStatuses: [{name: c, state: {terminated: {exitCode: 255, reason: Unknown}}}],
		conditions: [{type: PodReadyToStartContainers, status: "False", lastTransitionTime: "2030-01-01T` + time +
		`:00Z"}]`
}

func TestAFailedMountIsBlamedOnTheKubeletOnlyIfTheAgentHasTheVolume(t *testing.T) {
	const cluster = `unseen: [{resource: storageclasses}], nodes: [{metadata: {name: n1}, ` + ready + `}],
		claims: [{metadata: {namespace: ns, name: data, uid: u}, spec: {volumeName: pv}, status: {phase: Bound}}],
		volumes: [{metadata: {name: pv, ` + old +
		`, annotations: {pv.kubernetes.io/provisioned-by: local.storage-provisioner, storage-provisioner/node: n1}},
			spec: {local: {path: /r/ns/data}, claimRef: {namespace: ns, name: data}}, status: {phase: Bound}}],
		pods: [{metadata: {namespace: ns, name: app, uid: p}, spec: {nodeName: n1, volumes: [{name: v,
			persistentVolumeClaim: {claimName: data}}]}, status: {phase: Pending}}],
		reports: [{data: {node: n1, state: serving, roots: '[{"path":"/r"}]', inventory: '{"version":3,
			"disks":[{"root":"/r"}],"volumes":{"pv":{"bytes":0}}}'}}],
		events: [{involvedObject: {uid: p}, reason: FailedMount, lastTimestamp: "2030-01-01T11:58:00Z",
			message: 'MountVolume.NewMounter initialization failed for volume "pv" :
				path "/r/ns/data" does not exist'}]`
	const running = `{metadata: {namespace: ns, name: other}, spec: {nodeName: n1, volumes: [{name: v,
		persistentVolumeClaim: {claimName: data}}]}, ` + ready + `}, `
	for name, c := range map[string]struct {
		replace []string
		want    string
	}{
		"the agent has the directory": {nil, "kubelet-cannot-see-root"},
		"a sized volume is mounted":   {[]string{"local.storage", "sized.storage"}, "kubelet-cannot-see-root"},
		"a sized volume is not": {
			[]string{"local.storage", "sized.storage", `"bytes":0`, `"problem":"not-mounted"`}, "not-mounted",
		},
		"the directory is missing": {[]string{`"bytes":0`, `"problem":"missing"`}, "directory-missing"},
		"the root is another":      {[]string{`"bytes":0`, `"problem":"other-root"`}, "root-changed"},
		"the root is in the container": {[]string{`"root":"/r"`, `"root":"/r","volatile":"container"`},
			"root-volatile"},
		"the volume is being moved": {[]string{"annotations: {", "annotations: {storage-provisioner/move: id, "},
			"note volume-moving"},
		"the move is stuck": {
			[]string{"annotations: {", "annotations: {storage-provisioner/move: id accepted by n2, "}, "move-stuck",
		},
		"the volume has just arrived":    {[]string{old, recent}, "note mount-retrying"},
		"another pod has mounted it":     {[]string{"pods: [", "pods: [" + running}, "note mount-retrying"},
		"the agent has stopped":          {[]string{"serving", "stopped"}, "not-mounted"},
		"the pod is on another node":     {[]string{"nodeName: n1", "nodeName: n2"}, "not-mounted"},
		"the event is old":               {[]string{"11:58", "11:40"}, ""},
		"the event is of another volume": {[]string{`volume "pv"`, `volume "pv2"`}, ""},
		"the error is another":           {[]string{"does not exist", "is busy"}, "not-mounted"},
		"the root is gone, and so is the path": {[]string{`"root":"/r"`, `"root":"/other"`, `"pv":{"bytes":0}`, ""},
			"outside-roots, not-mounted"},
		"the node has rebooted": {[]string{"phase: Pending", rebootedAt("11:57")},
			"kubelet-cannot-see-root"},
		"the event is from before the reboot": {[]string{"phase: Pending", rebootedAt("11:59")}, ""},
		"the pod has started since the reboot": {
			[]string{"phase: Pending", edit(rebootedAt("11:57"), `"False"`, `"True"`)}, "",
		},
		"the kubelet has since got as far as the sandbox": {[]string{"events: [",
			"events: [" + eventOn("p", "kubelet", "FailedCreatePodSandBox", "no network") + ", "}, ""},
		"the mount has since worked": {
			[]string{
				"phase: Pending", `phase: Pending, conditions: [{type: PodReadyToStartContainers, status: "True"}]`,
			}, "",
		},
	} {
		if got := ids(diagnose(t, strings.NewReplacer(c.replace...).Replace(cluster))); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestExplanationsOfAFailedMount(t *testing.T) {
	const message = `MountVolume.NewMounter initialization failed for volume "pv" : path "/r/ns/data" does not exist`
	placed := edit(appPod, "spec: {", "spec: {nodeName: n1, ")
	cluster := func(claims, volumes, pods string) []string {
		return []string{
			list("classes", standard), bothNodes, agentWith(plainDisk + `,"volumes":{"pv":{"bytes":0}}`),
			list("claims", claims), list("volumes", volumes), list("pods", pods),
			list("events", eventOn("p", "kubelet", "FailedMount", message)),
		}
	}
	movingPV := edit(boundPV, "annotations: {", "annotations: {storage-provisioner/move: id, ")
	otherPV := edit(boundPV, "name: pv", "name: pv2", "/data", "/other", "name: data, uid: u", "name: other, uid: u2")
	otherClaim := edit(boundClaim, "name: data, uid: u", "name: other, uid: u2", "volumeName: pv", "volumeName: pv2")
	otherPod := edit(placed, "name: app, uid: p", "name: other", "claimName: data", "claimName: other",
		"status: {phase: Pending}", ready)
	explanations{
		"the volume is being moved": {
			cluster(boundClaim, movingPV, placed), "note volume-moving", []string{"/data"},
		},
		"a pod runs with another volume of the root": {
			cluster(boundClaim+", "+otherClaim, boundPV+", "+otherPV, placed+", "+otherPod), "note mount-retrying",
			[]string{"/data"},
		},
	}.check(t)
	explanations{
		"a developer can only suspect the kubelet": {
			cluster(assignedTo("local.storage-provisioner", boundClaim), boundPV, placed),
			"kubelet-cannot-see-root", []string{"/data", "probably"},
		},
		"also if the agent created the PV before it was asked": {
			[]string{list("claims", edit(boundClaim, "volumeName: pv", "volumeName: pvc-u")), list("pods", placed),
				list("events", eventOn("p", "kubelet", "FailedMount", edit(message, `"pv"`, `"pvc-u"`)))},
			"kubelet-cannot-see-root", []string{"/data", "probably"},
		},
	}.check(t, forDeveloper)
}

// The messages are those of the kubelet's operation generator and of its plugin for local volumes.
func TestExplanationsOfTheKubeletsErrors(t *testing.T) {
	const (
		mounting = `MountVolume.NewMounter initialization failed for volume "pv" : `
		noLink   = `MapVolume.EvalHostSymlinks failed for volume "pv" : lstat /dev/storage-provisioner/pv: no such file or directory`
		noLoop   = `MapVolume.MapBlockVolume failed for volume "pv" : blkUtil.AttachFileDevice failed. globalMapPath:/g, podUID: p: makeLoopDevice failed for path /g/p: losetup -f /g/p failed: exit status 1`
	)
	running, sized := agentWith(plainDisk+`,"volumes":{"pv":{"bytes":0}}`),
		edit(boundPV, "local.storage", "sized.storage")
	stopped, theirs := edit(running, "serving", "stopped"),
		edit(boundPV, "local.storage-provisioner", "example.com/thing")
	cluster := func(agent, pv, message string) []string {
		reason := "FailedMount"
		if strings.HasPrefix(message, "MapVolume") {
			reason = "FailedMapVolume"
		}
		return []string{
			bothNodes, agent, list("volumes", pv),
			list("claims", assignedTo("sized.storage-provisioner", boundClaim)),
			list("pods", edit(appPod, "spec: {", "spec: {nodeName: n1, ", "phase: Pending", rebootedAt("11:57"))),
			list("events", eventOn("p", "kubelet", reason, message)),
		}
	}
	const id = "not-mounted"
	fenced, agentIsDown := []string{"`rollback`"}, []string{"agent is running"}
	explanations{
		"a device whose agent has not started": {cluster(stopped, sized, noLink), id, agentIsDown},
		"a device that the agent cannot attach": {
			cluster(edit(running, `"bytes":0`, `"problem":"not-mounted"`), sized, noLink), id, []string{"attached"},
		},
		"a fenced device": {cluster(running, sized, noLink), "note " + id, fenced},
		"a device in a move": {
			cluster(running, edit(sized, "annotations: {", "annotations: {storage-provisioner/move: id, "), noLink),
			"note volume-moving", nil,
		},
		"no loop device for the kubelet": {cluster(running, sized, noLoop), id, []string{"`losetup -f`"}},
		"another provisioner's device":   {cluster(running, theirs, noLink), id, []string{"lstat", "!`rollback`"}},
		"a fenced directory": {
			cluster(running, boundPV, mounting+"only directory and block device are supported"), "note " + id, fenced,
		},
		"a fenced sized volume": {
			cluster(running, sized, mounting+"stat /r/ns/data/mount/data: not a directory"), "note " + id, fenced,
		},
		"a sized volume whose agent has not started": {
			cluster(stopped, sized, mounting+`path "/r/ns/data/mount/data" does not exist`), id, agentIsDown,
		},
	}.check(t)
	explanations{
		"a developer's device": {cluster(stopped, sized, noLink), id, agentIsDown},
		"a developer's sized volume": {
			cluster(stopped, sized, mounting+`path "/r/ns/data/mount/data" does not exist`), id, agentIsDown,
		},
	}.check(t, forDeveloper)
}
