package protocol

import (
	"reflect"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestEveryNodeHasAReportNameOfItsOwn(t *testing.T) {
	seen := map[string]bool{HomeName: true}
	for length := 1; length <= 253; length += 2 {
		name := ReportName(strings.Repeat("a.", length/2) + "a")
		if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 || seen[name] {
			t.Fatalf("length %d: %s: %q", length, name, faults)
		}
		seen[name] = true
	}
}

func TestReportIsReadBackOrCountsAsStopped(t *testing.T) {
	report := Report{
		Node: "a", State: Serving,
		Roots: []Root{{Path: "/r", Problem: volume.Problem{Code: volume.CodeRootFull, Cause: `It is "full".`}}},
	}
	object := report.ConfigMap(&v1.Node{})
	if got := ReadReport(object); !reflect.DeepEqual(got, report) {
		t.Errorf("got %+v", got)
	}
	for _, roots := range []string{"", "[]", "null", "{"} {
		if object.Data["roots"] = roots; ReadReport(object).Present() {
			t.Errorf("an agent with the roots %q counts as present", roots)
		}
	}
}
