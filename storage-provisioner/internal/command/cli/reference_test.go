package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The metrics are held to the reference by the end-to-end test that scrapes them.

// tableRows returns the cells of the table in docs/reference.md whose first heading is given.
func tableRows(t *testing.T, heading string) (rows [][]string) {
	page, err := os.ReadFile("../../../../docs/reference.md")
	_, table, found := strings.Cut(string(page), "\n| "+heading+" |")
	if err != nil || !found {
		t.Fatalf("the reference has no table %q (%v)", heading, err)
	}
	table, _, _ = strings.Cut(strings.TrimSpace(table), "\n\n")
	for _, line := range strings.Split(table, "\n")[2:] {
		rows = append(rows, strings.Split(line, "|")[1:])
	}
	return rows
}

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// namesIn returns the first word of each piece of code in a cell.
func namesIn(cell string) []string { return captures("`([^` ]+)[^`]*`", cell) }

// inSource returns what a pattern captures in the product's code.
func inSource(t *testing.T, pattern string) (found []string) {
	err := filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		found = append(found, captures(pattern, string(source))...)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func wantSame(t *testing.T, what string, inCode, documented []string) {
	t.Helper()
	set := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	if !slices.Equal(set(inCode), set(documented)) {
		t.Errorf("%s: the code has %q, and the reference %q", what, set(inCode), set(documented))
	}
}

func TestReferenceListsWhatTheCodeHas(t *testing.T) {
	_, help, _ := invoke(t, "--help")
	for heading, inCode := range map[string][]string{
		"Command":                      captures(`(?m)^  ([a-z]+) `, help),
		"Parameter":                    volume.ParameterNames,
		"Under `storage-provisioner/`": inSource(t, `= "storage-provisioner/([\w-]+)"`),
		"Code":                         inSource(t, `\bCode\w+ +Code = "(\w+)"`),
		// Which only the library names.
		"Reason": append(inSource(t, `\bReason\w+ += "(\w+)"`), "ProvisioningSucceeded"),
	} {
		var documented []string
		for _, row := range tableRows(t, heading) {
			documented = append(documented, namesIn(row[0])...)
		}
		wantSame(t, heading, inCode, documented)
	}
}

func TestReferenceListsTheFlagsOfEachCommand(t *testing.T) {
	for _, v := range newRootCommand(nil, nil).Commands() {
		if v.Hidden {
			continue
		}
		_, help, _ := invoke(t, "help", v.Name())
		var documented []string
		for _, row := range tableRows(t, "Flag") {
			if slices.Contains(namesIn(row[1]), v.Name()) {
				documented = append(documented, namesIn(row[0])...)
			}
		}
		wantSame(t, v.Name(),
			append(captures(`(?m)^ +(?:-\w, )?(--[\w-]+) `, help), captures(`(?m)^ +(-\w), `, help)...), documented)
	}
}
