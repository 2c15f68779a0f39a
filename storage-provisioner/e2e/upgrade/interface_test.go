//go:build linux

package upgrade

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// shape lists the names that a program offers, such as JSON fields with their types. A later version may add to it.
type shape = sets.Set[string]

func wantKept(f *Fixture, what string, before, after shape) {
	f.Helper()
	if lost := before.Difference(after); len(lost) > 0 {
		f.Errorf("%s lacks what the release had: %q", what, sets.List(lost))
	}
}

// shapeOf runs a command that prints JSON, and returns the path and type of each value that is not null.
func shapeOf(f *Fixture, wantCode int, args ...string) shape {
	f.Helper()
	code, stdout, stderr := f.Run(args...)
	var document any
	if err := json.Unmarshal([]byte(stdout), &document); err != nil || code != wantCode {
		f.Fatalf("%s %q: exit %d, %v: %s%s", Binary, args, code, err, stdout, stderr)
	}
	fields := shape{}
	addFields(fields, "", document)
	return fields
}

func addFields(fields shape, path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		fields.Insert(path + " object")
		for key, member := range value {
			addFields(fields, path+"."+key, member)
		}
	case []any:
		fields.Insert(path + " array")
		for _, element := range value {
			addFields(fields, path+"[]", element)
		}
	case string:
		fields.Insert(path + " string")
	case float64:
		fields.Insert(path + " number")
	case bool:
		fields.Insert(path + " boolean")
	}
}

// metricsIn returns each metric of a scrape with its type, and with each of its labels.
func metricsIn(scrape string) shape {
	metrics := shape{}
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (.+)`).FindAllStringSubmatch(scrape, -1) {
		metrics.Insert(match[1])
	}
	label := regexp.MustCompile(`(\w+)="`)
	for _, series := range regexp.MustCompile(`(?m)^(\w+)\{(.*)\}`).FindAllStringSubmatch(scrape, -1) {
		for _, name := range label.FindAllStringSubmatch(series[2], -1) {
			metrics.Insert(series[1] + "{" + name[1] + "}")
		}
	}
	return metrics
}

func TestTheReleasedCommandLinesStillWork(t *testing.T) {
	f := NewBareFixture(t)

	// The verb version has no JSON, so scripts read this line.
	for _, spelling := range []string{"version", "--version"} {
		if got := f.CLI(spelling); !regexp.MustCompile(
			`^storage-provisioner v\d\S+ \(go\S+, linux/\w+\)\n$`).MatchString(got) {
			t.Errorf("%s printed %q", spelling, got)
		}
	}
	for line, want := range map[string]int{
		"manifests --image a/b --for kubectl --default-class none --root /data --listen :9810 --trash-retention 7d": 0,
		"manifests --image a/b --for addon-manager --default-class standard":                                        0,
		"manifests --image a/b --for minikube":                                                                      0,
		"manifests --image a/b --for kops --default-class local --output-dir " +
			f.Scratch: 0,
		"--check-ready --root " +
			f.Scratch: 1,
		"restore":                2,
		"volumes --no-such-flag": 2,
	} {
		if code, _, stderr := f.Run(strings.Fields(line)...); code != want {
			t.Errorf("%s: exit %d, want %d: %s", line, code, want, stderr)
		}
	}

}
