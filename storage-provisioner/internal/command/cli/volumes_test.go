package cli

import (
	"encoding/json"
	"regexp"
	"slices"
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
		{"sized", "Filesystem", `"bytes":2048,"limitBytes":8192,"onDiskBytes":9000`,
			span{"2.0Ki (25% of 8.0Ki)", plain}, `"limitBytes":8192,"onDiskBytes":9000}`},
		{"sized", "Filesystem", `"bytes":8000,"limitBytes":8192`, span{"7.8Ki (98% of 8.0Ki, nearly full)", red},
			`"nearlyFull":true`},
		{"sized", "Filesystem", `"inodes":10,"limitInodes":10,"limitBytes":8192`,
			span{"0 (0% of 8.0Ki, nearly full)", red}, `"limitInodes":10`},
		{"sized", "Filesystem", `"problem":"not-mounted"`, span{"not-mounted", yellow}, "no pod can start"},
		{"sized", "Block", `"bytes":2048,"onDiskBytes":2048`, span{"2.0Ki (raw block, on disk)", plain},
			`"kind":"block"`},
	} {
		pv := `{metadata: {name: pv, annotations: {pv.kubernetes.io/provisioned-by: ` + c.provisioner +
			`.storage-provisioner, storage-provisioner/node: a}},
			spec: {volumeMode: ` + c.mode + `, capacity: {storage: 1Ki}, local: {path: /data/ns/x}}}`
		result := `{data: {node: a, state: serving, roots: '[{}]', inventory: '{"version":3,"volumes":{"pv":{` +
			c.measured + `}}}'}}`
		var s cluster.State
		if err := yaml.UnmarshalStrict([]byte(`{volumes: [`+pv+`], reports: [`+result+`]}`), &s); err != nil {
			t.Fatal(err)
		}
		s.Index()
		listing := report.List(&s, "", labels.Everything())
		encoded, _ := json.Marshal(listing)
		if cell := new(printer).usedCell(listing.Volumes[0]); cell != c.cell ||
			!strings.Contains(string(encoded), c.inJSON) {
			t.Errorf("%s: got %+v and %s", c.measured, cell, encoded)
		}
	}
}

func TestAPipeGetsTheColumnsOfWide(t *testing.T) {
	kubeconfig := serve(t, shop(""), "")
	for flag, namespace := range map[string]string{"-nshop": "", "-A": "NAMESPACE\t"} {
		out := succeed(t, "volumes", flag, kubeconfig)
		want := []string{
			namespace + "CLAIM\tNODE\tPATH\tREQUESTED\tUSED\tPODS\tAGE\tCLASS\tVOLUME",
			namespace + "SNAPSHOT\tSOURCE\tAGE",
			namespace + "CLAIM\tSTATUS\tNODE\tREQUESTED\tUSED\tDELETED\tEXPIRES\tVOLUME",
			"NODE\tROOT\tSIZE\tFREE\tUSED\tSTATE",
		}
		if got := regexp.MustCompile(`(?m)^[A-Z\t]+$`).FindAllString(out, -1); !slices.Equal(got, want) {
			t.Errorf("%s: got the headings %q", flag, got)
		}
		wantText(t, out, "db\tn1\t/data/shop/db\t8Ki\t2.0Ki\tapp\t", "old\tTrashed\tn1\t1Gi\t1.0Ki\t",
			"\nn1\t/data\t4.0Ki\t3.0Ki\t25%\tok\n")
		wantText(t, out, "\tlocal\tpv-db\n")
		if wide := succeed(t, "volumes", flag, "-o", "wide", kubeconfig); wide != out {
			t.Errorf("%s: got\n%s\nand with -o wide\n%s", flag, out, wide)
		}
	}
}

func TestVolumesSelectsByLabel(t *testing.T) {
	kubeconfig := serve(t, shop(""), "")
	for selector, want := range map[string]string{
		"": "db seed", "app=db": "db", "app!=db": "seed", "app in (db, seed)": "db seed", "app=none": "",
	} {
		var claims []string
		for line := range strings.Lines(succeed(t, "volumes", "--no-headers", "-l", selector, kubeconfig)) {
			claims = append(claims, strings.Split(line, "\t")[0])
		}
		if got := strings.Join(claims, " "); got != want {
			t.Errorf("-l %q: got %q, want %q", selector, got, want)
		}
	}
	if out := succeed(t, "volumes", "-l", "app=none", kubeconfig); !strings.Contains(out,
		"No volume in use") || strings.Contains(out, trashID) {
		t.Errorf("got:\n%s", out)
	}
}

func TestADiskInJSONHasItsProblemAsOneText(t *testing.T) {
	disk := `"disks":[{"root":"/data","problem":{"code":"RootFull","cause":"It is full.","cure":"Free some space."}}]`
	out := succeed(t, "volumes", "-o", "json", serve(t, objects{allReports: reportOf("n1", "serving", disk)}, ""))
	wantText(t, out, `"fault": "It is full. Free some space."`)
}
