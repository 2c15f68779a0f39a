package doctor

import (
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Each case changes one thing in a cluster where the move works.
func TestOnlyAMoveThatWorksIsSuggested(t *testing.T) {
	const (
		room   = `"disks":[{"root":"/r","sizeBytes":9000,"freeBytes":9000}]`
		usage  = `"bytes":900`
		onlyN1 = "allowedTopologies: [{matchLabelExpressions: [{key: kubernetes.io/hostname, values: [n1]}]}]"
		class  = `{metadata: {name: c}, provisioner: local.storage-provisioner}`
		user   = `{metadata: {namespace: ns, name: user}, spec: {nodeName: n1,
			volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}`
		blocked = `status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable,
			message: volume node affinity conflict}]}`
	)
	report := func(node, inventory string) string {
		return `{data: {node: ` + node + `, state: serving, roots: '[{"path":"/r"}]', inventory: '{"version":3,` +
			inventory + `}'}}`
	}
	from, to := report("n1", plainDisk+`,"volumes":{"pv":{`+usage+`}}`), report("n2", room)
	claim := edit(boundClaim, "spec: {", "spec: {storageClassName: c, ")
	pv := edit(boundPV, "spec: {", "spec: {storageClassName: c, ")
	base := func(claims, volumes, pods string) string {
		return strings.Join([]string{
			list("classes", standard, class), bothNodes, noRBAC, list("reports", from, to),
			list("claims", claims), list("volumes", volumes), list("pods", pods),
		}, ", ")
	}
	// The volume on n2 is another provisioner's, so only ns/data can move.
	second := edit(boundClaim, "name: data, uid: u", "name: second, uid: u2", "volumeName: pv", "volumeName: pv2")
	secondPV := edit(boundPV, "name: data, uid: u", "name: second, uid: u2", "name: pv", "name: pv2", "n1", "n2",
		volume.LocalProvisioner, "example.com/thing")
	both := edit(appPod, "}}]", "}}, {name: w, persistentVolumeClaim: {claimName: second}}]")
	situations := map[string]struct {
		cluster string
		disk    string // the figures of the disk on n1
	}{
		"volume-node-unusable":       {base(claim, pv, edit(appPod, "status: {phase: Pending}", blocked)), ""},
		"volumes-on-different-nodes": {base(claim+", "+second, pv+", "+secondPV, both), ""},
		"disk-nearly-full":           {base(claim, pv, appPod), `,"sizeBytes":9000,"usedBytes":8900,"freeBytes":100`},
	}
	for name, edits := range map[string][]string{
		"nothing":                    nil,
		"a pod uses it":              {"pods: [", "pods: [" + user + ", "},
		"another provisioner's":      {pv, edit(pv, volume.LocalProvisioner, "example.com/thing")},
		"outside the roots":          {pv, edit(pv, "/r/ns", "/elsewhere/ns")},
		"being deleted":              {pv, edit(pv, "uid: v", "uid: v, deletionTimestamp: "+justNow)},
		"missing":                    {usage, `"problem":"missing"`},
		"in another root":            {usage, `"problem":"other-root"`},
		"in a conflict":              {usage, `"warning":"VolumeConflict"`},
		"its agent has stopped":      {"node: n1, state: serving", "node: n1, state: stopped"},
		"no other agent":             {", " + to, ""},
		"the other agent stopped":    {to, edit(to, "serving", "stopped")},
		"the other node is full":     {to, edit(to, `"freeBytes":9000`, `"freeBytes":899`)},
		"sized volumes are off":      {pv, edit(pv, volume.LocalProvisioner, volume.SizedProvisioner)},
		"the class reuses":           {class, edit(class, "provisioner:", `parameters: {reuse: "true"}, provisioner:`)},
		"the class has another root": {class, edit(class, "provisioner:", "parameters: {root: /ssd}, provisioner:")},
		"the class has a topology": {class, edit(class, "provisioner:",
			onlyN1+", provisioner:")},
	} {
		for id, situation := range situations {
			cluster := strings.Replace(edit(situation.cluster, edits...), plainDisk,
				`"disks":[{"root":"/r"`+situation.disk+`}]`, 1)
			findings := diagnose(t, cluster).Findings
			said := textOf(find(findings, func(f Finding) bool { return f.ID == id }))
			// Nearly every volume of a full disk is in use, so that advice says to stop the pods.
			want := name == "nothing" || name == "a pod uses it" && id == "disk-nearly-full"
			if strings.Contains(said, "storage-provisioner move") != want {
				t.Errorf("%s, %s: want a move: %v, got %+v", id, name, want, findings)
			}
		}
	}
}

func TestVolumesJoinWhereTheyCan(t *testing.T) {
	second := func(object string) string { return edit(object, "name: data, uid: u", "name: second, uid: u2") }
	report := func(node, usage string) string {
		return `{data: {node: ` + node + `, state: serving, roots: '[{"path":"/r"}]',
			inventory: '{"version":3,"disks":[{"root":"/r","freeBytes":9000}],"volumes":{` + usage + `}}'}}`
	}
	cluster := func(users ...string) []string {
		pods := []string{edit(appPod, "}}]", "}}, {name: w, persistentVolumeClaim: {claimName: second}}]")}
		for i, claim := range users {
			pods = append(pods, edit(appPod, "name: app, uid: p", "name: user-"+claim, "claimName: data",
				"claimName: "+claim, "spec: {", sprintf("spec: {nodeName: n%d, ", i+1)))
		}
		return []string{
			list("classes", standard), bothNodes, list("pods", pods...),
			list("reports", report("n1", `"pv":{"bytes":1}`), report("n2", `"pv2":{"bytes":2}`)),
			list("claims", boundClaim, edit(second(boundClaim), "volumeName: pv", "volumeName: pv2")),
			list("volumes", boundPV, edit(second(boundPV), "name: pv", "name: pv2", "n1", "n2")),
		}
	}
	const id = "volumes-on-different-nodes"
	explanations{
		"the smaller one moves": {cluster(), id,
			[]string{"$ storage-provisioner move ns/data --to n2", "!move ns/second"}},
		"unless it is in use": {
			cluster("data"), id, []string{"$ storage-provisioner move ns/second --to n1", "!move ns/data"},
		},
		"both are in use": {cluster("data", "second"), id, []string{"!$ ", "stop that pod", "run doctor again"}},
	}.check(t)
}
