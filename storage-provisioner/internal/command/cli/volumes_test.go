package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
)

func TestEachKindOfVolumeShowsItsUse(t *testing.T) {
	for _, c := range []struct {
		provisioner, mode, measured string
		cell                        span
		inJSON                      string
	}{
		{"local", "Filesystem", `"bytes":2048`, span{"2.0Ki", red}, `"kind":"directory"`},
		{"sized", "Filesystem", `"bytes":2048,"limitBytes":8192,"onDiskBytes":9000`, span{"2.0Ki (25% of 8.0Ki)", plain}, `"limitBytes":8192,"onDiskBytes":9000}`},
		{"sized", "Filesystem", `"bytes":8000,"limitBytes":8192`, span{"7.8Ki (98% of 8.0Ki, nearly full)", red}, `"nearlyFull":true`},
		{"sized", "Filesystem", `"inodes":10,"limitInodes":10,"limitBytes":8192`, span{"0 (0% of 8.0Ki, nearly full)", red}, `"limitInodes":10`},
		{"sized", "Filesystem", `"problem":"not-mounted"`, span{"not-mounted", yellow}, "no pod can start"},
		{"sized", "Block", `"bytes":2048,"onDiskBytes":2048`, span{"2.0Ki (raw block, on disk)", plain}, `"kind":"block"`},
	} {
		pv := `{metadata: {name: pv, annotations: {pv.kubernetes.io/provisioned-by: ` + c.provisioner + `.storage-provisioner, storage-provisioner/node: a}},
			spec: {volumeMode: ` + c.mode + `, capacity: {storage: 1Ki}, local: {path: /data/ns/x}}}`
		result := `{data: {node: a, state: serving, roots: '[{}]', inventory: '{"version":3,"volumes":{"pv":{` + c.measured + `}}}'}}`
		var s cluster.State
		if err := yaml.UnmarshalStrict([]byte(`{volumes: [`+pv+`], reports: [`+result+`]}`), &s); err != nil {
			t.Fatal(err)
		}
		listing := report.List(&s, "", labels.Everything())
		encoded, _ := json.Marshal(listing)
		if cell := usedCell(&printer{}, listing.Volumes[0]); cell != c.cell || !strings.Contains(string(encoded), c.inJSON) {
			t.Errorf("%s: got %+v and %s", c.measured, cell, encoded)
		}
	}
}
