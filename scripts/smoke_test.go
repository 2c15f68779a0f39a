//go:build linux

package scripts

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestSmokeReportHidesTheContextAndTheServer(t *testing.T) {
	scratch := t.TempDir()
	details :=
		"kubectl --context=arn:123 --kubeconfig '/home/a b' get pvc\nGet \"https://10.0.0.1:6443/api\": refused\n"
	if err := os.WriteFile(scratch+"/details", []byte(details), 0o644); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("bash", "-c", `scratch=$2; . "$1"; print_report`,
		"bash", "./smoke-report", scratch).CombinedOutput()
	if want := "\nkubectl get pvc\nGet \"https://HOST/api\": refused\n"; err != nil ||
		!strings.Contains(string(out), want) {
		t.Fatalf("got %v and:\n%s", err, out)
	}
}
