//go:build linux

package doctor

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestSomeTestWantsDoctorToReportEachWarning(t *testing.T) {
	source, err := os.ReadFile(Checkout + "/storage-provisioner/internal/kube/events.go")
	_, warnings, _ := strings.Cut(string(source), "The reasons of our Warning events")
	warnings, _, _ = strings.Cut(warnings, ")")
	reasons := regexp.MustCompile(`"\w+"`).FindAllString(warnings, -1)
	if err != nil || len(reasons) == 0 {
		t.Fatal("the reasons of our Warnings were not found: ", err)
	}
	for _, reason := range reasons {
		if call := "WantDoctorToReport(" + reason; exec.Command("grep", "-rqF", call, "..").Run() != nil {
			t.Errorf("no test calls %s, ...)", call)
		}
	}
}
