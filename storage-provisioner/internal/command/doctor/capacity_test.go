package doctor

import (
	"fmt"
	"strings"
	"testing"
)

func TestFindingsAboutCapacity(t *testing.T) {
	const (
		sizedClass = `classes: [{metadata: {name: c}, provisioner: sized.storage-provisioner, volumeBindingMode: WaitForFirstConsumer}]`
		twoNodes   = `nodes: [{metadata: {name: n1, labels: {disk: small}}, ` + ready + `}, {metadata: {name: n2}, ` +
			ready + `}]`
		small  = `{"c":{"room":0,"largest":104857600}}`
		large  = `{"c":{"room":0,"largest":2147483648}}`
		noMkfs = `{"c":{"problem":{"code":"NodeLacksSupport","cause":"It has no mkfs."}}}`
	)
	offering := func(first, second string) string {
		const report = `{data: {node: %s, state: serving, roots: '[{"path":"/r"}]', offers: '%s'}}`
		return fmt.Sprintf("reports: ["+report+", "+report+"]", "n1", first, "n2", second)
	}
	gibibyte := strings.Replace(claim(old), "spec: {",
		"spec: {volumeMode: Block, resources: {requests: {storage: 1Gi}}, ", 1)
	misnamed := strings.NewReplacer("storageClassName: c", "storageClassName: missing", "Block",
		"Filesystem").Replace(gibibyte)
	pod := "pods: [" +
		strings.Replace(stuck, "reason: Unschedulable", "reason: Unschedulable, message: 2 node(s) "+lacksStorage, 1) +
		"]"
	for name, c := range map[string]struct {
		cluster   []string
		ids, text string
	}{
		"no room": {[]string{offering(small, noMkfs), gibibyte, pod}, "no-room",
			"100Mi, on node n1"},
		"no room and no pod yet":     {[]string{offering(small, small), gibibyte}, "", ""},
		"room where the pod may run": {[]string{offering(small, large), gibibyte, pod}, "pod-unschedulable", ""},
		"room only where it may not": {
			[]string{
				offering(small, large), gibibyte,
				strings.Replace(pod, "spec: {", "spec: {nodeSelector: {disk: small}, ", 1),
			}, "no-room", "on node n1",
		},
		"one node lacks mkfs": {[]string{offering(noMkfs, large)}, "", ""},
		"every node lacks it": {[]string{offering(noMkfs, noMkfs)}, "no-capacity", "It has no mkfs."},
		"no agent has the flag": {[]string{offering("null", ""), gibibyte, pod}, "provisioner-lacks-flag",
			"enable the addon and then disable it"},
		"nothing runs":                {[]string{gibibyte, pod}, "no-provisioner", ""},
		"a class with room is a cure": {[]string{offering(small, large), misnamed}, "class-missing", "as a copy of c"},
		"one without room is not": {[]string{offering(small, small), misnamed}, "class-missing",
			"a class that works"},
		"a sized volume is not overcommitted": {[]string{
			`reports: [{data: {node: n1, state: serving, roots: '[{"path":"/r"}]', offers: '` + small +
				`', inventory: '{"version":3,"disks":[{"root":"/r","sizeBytes":9,"freeBytes":9}]}'}}]`,
			`claims: [{metadata: {namespace: ns, name: data}, spec: {volumeName: pv}, status: {phase: Bound}}]`,
			`volumes: [{metadata: {name: pv, annotations: {pv.kubernetes.io/provisioned-by: sized.storage-provisioner}}, spec: {capacity: {storage: 1Gi}, local: {path: /r/ns/data/mount/data}}}]`,
		}, "", ""},
	} {
		var ids []string
		findings := diagnose(t, append(c.cluster, sizedClass, twoNodes, noRBAC)...).Findings
		for _, f := range findings {
			ids = append(ids, f.ID)
		}
		if strings.Join(ids, " ") != c.ids || !strings.Contains(fmt.Sprint(findings), c.text) {
			t.Errorf("%s: got %+v", name, findings)
		}
	}
}
