// Package helmtest runs Helm for the tests of the chart, with or without a cluster.
package helmtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// The paths of Helm and of the chart.
var (
	Program = filepath.Join(checkout(), ".tools/bin/helm")
	Chart   = filepath.Join(checkout(), "addons/chart")
)

// checkout relies on go test, which runs a package's tests in its folder.
func checkout() string {
	dir, _ := os.Getwd()
	return dir[:strings.LastIndex(dir, "/storage-provisioner/")]
}

// Command gives Helm neither the user's settings nor a cluster. Helm keeps its cache and data in home.
func Command(home string, args ...string) *exec.Cmd {
	cmd := exec.Command(Program, args...)
	cmd.Env = []string{"HOME=" + home}
	return cmd
}

// Output returns the standard output of a command that must succeed.
func Output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v: %s%s", cmd.Args, err, out, &stderr)
	}
	return string(out)
}

// ValuesFile returns the path of a new file with these values.
func ValuesFile(t testing.TB, values string) string {
	file := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(file, []byte(values), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// ObjectsIn gives each document one spelling, and them all one order.
func ObjectsIn(t testing.TB, manifests string) (objects []string) {
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		if object, err := yaml.YAMLToJSON([]byte(document)); err != nil {
			t.Fatal(err)
		} else if string(object) != "null" {
			objects = append(objects, string(object))
		}
	}
	slices.Sort(objects)
	return objects
}
