package report

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

func TestAMissingFigureIsExplained(t *testing.T) {
	const pv = `{metadata: {name: pv, annotations: {pv.kubernetes.io/provisioned-by: local.storage-provisioner, storage-provisioner/node: a}}, spec: {local: {path: /data/ns/x}}}`
	const lease = `{resource: leases, namespace: ` + protocol.LockNamespace + `, name: ` + protocol.LeaseName + `}`
	for _, c := range []struct{ node, state, inventory, want string }{
		{"a", "serving", `{"version":3,"disks":[{"root":"/data"}]}`, "not been measured yet"},
		{"a", "serving", `{"version":3,"disks":[{"root":"/other"}]}`, "outside the working roots"},
		{"a", "serving", `{"version":3,"omitted":3}`, "the smallest 3"},
		{"a", "serving", `{"version":4}`, "upgrade this command"},
		{"a", "stopped", `{"version":3}`, "not running"},
		{"b", "serving", `{"version":3}`, "no agent has reported"},
	} {
		var s cluster.State
		report := `{data: {node: ` + c.node + `, state: ` + c.state + `, roots: '[{}]', inventory: '` + c.inventory +
			`'}}`
		if err := yaml.UnmarshalStrict([]byte(`{volumes: [`+pv+`], reports: [`+report+`], locks: [`+lease+`]}`),
			&s); err != nil {
			t.Fatal(err)
		}
		s.Index()
		if l := List(&s, "", labels.Everything()); len(l.Volumes) != 1 || l.Volumes[0].Used != nil ||
			len(l.Notes) != 1 || !strings.Contains(l.Notes[0], c.want) {
			t.Errorf("%+v: got %+v", c, l)
		}
	}
}

func TestAnIncompleteListIsNoted(t *testing.T) {
	const shard = `{"version":3,"leftovers":[{"volume":"pv"}]}`
	node := &v1.Node{}
	node.Name = "a"
	for header, incomplete := range map[string]bool{
		`{"version":3,"shards":1}`:                                        false,
		`{"version":3,"shards":2}`:                                        true,
		`{"version":3,"shards":1,"omittedLeftovers":5,"incomplete":true}`: true,
	} {
		report := protocol.Report{
			Node: node.Name, State: protocol.Serving, Roots: []protocol.Root{{}}, Inventory: header,
		}
		s := &cluster.State{Reports: []*v1.ConfigMap{report.ConfigMap(node), protocol.ShardConfigMap(node, 1, shard)}}
		for _, object := range s.Reports {
			object.Namespace = s.Namespaces.Reports()
		}
		s.Index()
		l := List(s, "", labels.Everything())
		if len(l.Volumes) != 1 ||
			strings.Contains(strings.Join(l.Notes, " "), "restore and discard still find") != incomplete {
			t.Errorf("%s: got %+v", header, l)
		}
	}
}
