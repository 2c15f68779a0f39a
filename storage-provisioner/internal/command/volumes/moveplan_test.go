package volumes

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// stateOf builds a state from lines of YAML, each of which adds objects.
func stateOf(t *testing.T, lines ...string) state {
	all := cluster.State{
		Locks: []cluster.Lock{{Resource: cluster.Leases, Namespace: protocol.LockNamespace, Name: protocol.LeaseName}},
	}
	for _, line := range lines {
		var part cluster.State
		if err := yaml.Unmarshal([]byte(line), &part); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		all.Claims, all.Volumes, all.Classes = append(all.Claims, part.Claims...), append(all.Volumes, part.Volumes...),
			append(all.Classes, part.Classes...)
		all.Nodes, all.Pods, all.Reports = append(all.Nodes, part.Nodes...), append(all.Pods, part.Pods...),
			append(all.Reports, part.Reports...)
	}
	all.Index()
	return state{State: &all}
}

const local = `classes: [{metadata: {name: local}, provisioner: local.storage-provisioner}]`

// node has an agent with that much free space. Each of the claims a to d takes 10 bytes if it is there.
func node(name string, free int, spec string) string {
	return fmt.Sprintf(
		`{nodes: [{metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s}}, spec: {%s}, status: {conditions: [{type: Ready, status: "True"}]}}],
		reports: [{data: {node: %[1]s, state: serving, roots: '[{"path":"/r"}]',
		inventory: '{"version":3,"disks":[{"root":"/r","freeBytes":%[3]d}],"volumes":{"a":{"bytes":10},
			"b":{"bytes":10},"c":{"bytes":10},"d":{"bytes":10}}}'}}]}`,
		name, spec, free)
}

func claim(name, node string) string {
	return fmt.Sprintf(
		`{claims: [{metadata: {namespace: ns, name: %s, uid: %[1]s}, spec: {volumeName: %[1]s}, status: {phase: Bound}}],
		volumes: [{metadata: {name: %[1]s, annotations: {pv.kubernetes.io/provisioned-by: local.storage-provisioner,
			storage-provisioner/node: %[2]s}},
		spec: {storageClassName: local, claimRef: {uid: %[1]s},
			nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname,
			operator: In, values: [%[2]s]}]}]}}}}]}`,
		name, node)
}

func pod(name, spec string, claims ...string) string {
	for i, claim := range claims {
		claims[i] = "{persistentVolumeClaim: {claimName: " + claim + "}}"
	}
	return fmt.Sprintf(`pods: [{metadata: {namespace: ns, name: %s, labels: {app: db}}, spec: {volumes: [%s], %s}}]`,
		name, strings.Join(claims, ", "), spec)
}

func TestMovesArePlanned(t *testing.T) {
	const apart = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}`
	var set appsv1.StatefulSet
	if err := yaml.Unmarshal(
		[]byte(
			`{metadata: {namespace: ns, name: db}, spec: {volumeClaimTemplates: [{metadata: {name: data}}, {metadata: {name: wal}}]}}`),
		&set); err != nil {
		t.Fatal(err)
	}
	drain, one := MoveOptions{From: "old"}, MoveOptions{Target: Target{Namespace: "ns", Name: "a"}}
	a, b, small, large := claim("a", "old"), claim("b", "old"), node("small", 20, ""), node("large", 25, "")
	for name, c := range map[string]struct {
		options MoveOptions
		cluster []string
		want    string // each claim with its node or a part of its error
	}{
		"the most room": {one, []string{a, b, small, large}, "a:large"},
		"earlier choices count": {drain,
			[]string{a, b, small, large, pod("p", "", "a"), pod("q", "", "b")}, "a:large b:small"},
		"a pod's volumes stay together": {one, []string{a, b, small, large, pod("p", "", "a", "b")},
			"a:large b:large"},
		"so do those of no pod, if they fit": {drain, []string{a, b, claim("c", "old"), small, large},
			"a:large b:large c:small"},
		"a group is not split": {one, []string{a, b, node("tiny", 15, ""), pod("p", "", "a", "b")},
			"a:.*but needs 20.* b:.*but needs 20.*"},
		"the pod's other volume": {one,
			[]string{a, claim("b", "small"), small, large, pod("p", "", "a", "b")}, "a:small"},
		"the pod's selector": {one,
			[]string{a, small, large, pod("p", "nodeSelector: {kubernetes.io/hostname: small}", "a")}, "a:small"},
		"anti-affinity with a running pod": {one,
			[]string{a, small, large, pod("p", apart, "a"), pod("q", "nodeName: large")}, "a:small"},
		"and with a planned one": {drain,
			[]string{a, b, small, node("huge", 99, ""), pod("p", apart, "a"), pod("q", apart, "b")}, "a:huge b:small"},
		"and with one that has begun to move": {drain,
			[]string{a, b, claim("c", "large"), small, large, pod("p", apart, "a"), pod("q", apart, "b", "c")},
			"a:small b:large"},
		"a StatefulSet that is scaled to zero": {drain,
			[]string{claim("data-db-0", "old"), claim("wal-db-0", "small"), claim("wal-db-1", "old"), small, large},
			"data-db-0:small wal-db-1:large"},
		"a cordon": {one, []string{a, node("closed", 99, "unschedulable: true")},
			"a:.*closed is cordoned or tainted.*"},
		"a taint that the pod tolerates": {one,
			[]string{
				a, node("master", 99, "taints: [{key: k, effect: NoSchedule}]"),
				pod("p", "tolerations: [{operator: Exists}]", "a"),
			}, "a:master"},
		"a pod on the node holds its group": {drain,
			[]string{a, b, large, pod("p", "", "a", "b"), pod("q", "nodeName: old", "b")},
			"a:.*delete pod q.* b:.*delete pod q.*"},
		"the user's choice": {MoveOptions{Target: one.Target, To: "tiny"},
			[]string{a, b, node("tiny", 1, "unschedulable: true"), pod("p", "", "a", "b")}, "a:tiny b:tiny"},
		"a renamed node": {MoveOptions{From: "gone"},
			[]string{claim("a", "gone"), claim("b", "gone"), claim("c", "gone"), small, large},
			"a:small b:.*--to c:.*no running agent has the volume's metadata file.*"},
		"the class's topology": {one, []string{
			`classes: [{metadata: {name: local}, provisioner: local.storage-provisioner, allowedTopologies: [{matchLabelExpressions: [{key: kubernetes.io/hostname, values: [small]}]}]}]`,
			a, small, large,
		}, "a:small"},
	} {
		s := stateOf(t, append(c.cluster, local, node("old", 0, ""))...)
		s.StatefulSets = []*appsv1.StatefulSet{&set}
		s.addWorkloads()
		claims, err := s.claimsToMove(c.options)
		var got []string
		for _, m := range s.planMoves(claims, c.options,
			map[string][]string{"a": {"small"}, "b": {"small", "large"}}) {
			if m.err != nil {
				m.to = m.err.Error()
			}
			got = append(got, m.Name+":"+m.to)
		}
		if err != nil || !regexp.MustCompile("^"+c.want+"$").MatchString(strings.Join(got, " ")) {
			t.Errorf("%s: got %q, %v; want %s", name, got, err, c.want)
		}
	}
}

func TestAnArchiveCannotAskForOtherData(t *testing.T) {
	s := stateOf(t, local, node("n1", 99, ""))
	description := &archive.Description{Namespace: "other", Name: "db", Class: "local", Annotations: map[string]string{
		"storage-provisioner/restore-from": "secret", "storage-provisioner/snapshot-of": "db",
		"volume.kubernetes.io/selected-node": "n2", "note": "kept",
	}}
	plan, err := s.newPlacer().planImport(ImportOptions{}, targetOf("ns/copy"), description)
	want := map[string]string{
		"storage-provisioner/restore-from": "import", "storage-provisioner/restore-node": "n1",
		"volume.kubernetes.io/selected-node": "n1", "note": "kept",
	}
	if got := plan.claim; err != nil || got.Namespace != "ns" || !maps.Equal(got.Annotations, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestProgressHasBytesRateAndTimeLeft(t *testing.T) {
	for progress, want := range map[relay.Progress]string{
		{Done: 20 << 20, Total: 1 << 30}: "20.0Mi of 1.0Gi, 10.0Mi/s, 1m40s left",
		{Done: 20 << 20}:                 "20.0Mi, 10.0Mi/s",
		{Total: 1}:                       "Preparing the copy...",
	} {
		if got := describeProgress(progress, 2*time.Second); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestImportsKeepTheGroupsOfTheirFormerNodes(t *testing.T) {
	s, o := stateOf(t, local, node("large", 99, ""), node("small", 20, "")),
		ImportOptions{Class: "local", newNodes: map[string]string{}}
	var got []string
	for _, former := range []string{"x", "y", "x", "y"} {
		plan, err := s.newPlacer().planImport(o, Target{}, &archive.Description{Node: former})
		got = append(got, fmt.Sprint(plan.Node, " ", err))
	}
	if want := []string{"large <nil>", "small <nil>", "large <nil>", "small <nil>"}; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
}

func TestImportsFromTwoNodesJoinForAPodThatUsesBoth(t *testing.T) {
	p := stateOf(t, local, node("large", 99, ""), node("small", 20, ""), pod("db", "", "a", "b")).newPlacer()
	o := ImportOptions{Class: "local", newNodes: map[string]string{}}
	for _, name := range []string{"a", "b"} {
		plan, err := p.planImport(o, targetOf("ns/"+name), &archive.Description{Name: name, Node: "of-" + name})
		if plan.Node != "large" || err != nil {
			t.Errorf("claim %s: got %q, %v", name, plan.Node, err)
		}
	}
}

func TestImportUsesACordonedNodeOnlyIfNoOtherHasRoom(t *testing.T) {
	s := stateOf(t, local, node("open", 20, ""), node("closed", 99, "unschedulable: true"))
	for bytes, want := range map[int64]string{10: "open", 30: "closed"} {
		d := demand{claim: &v1.PersistentVolumeClaim{}, class: s.Classes[0], bytes: bytes}
		if got, err := s.newPlacer().placeImport([]demand{d}, "", nil); got != want {
			t.Errorf("%d bytes: got %q, %v; want %s", bytes, got, err, want)
		}
	}
}
