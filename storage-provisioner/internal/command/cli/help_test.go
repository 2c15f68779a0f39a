package cli

import (
	"strings"
	"testing"
)

func TestEachCommandHasAUsageLineAndExamplesThatParse(t *testing.T) {
	t.Chdir(t.TempDir()) // an example may write files
	for _, name := range verbNames(newRootCommand(nil, nil)) {
		help := succeed(t, name, "--help")
		wantText(t, help, "\nUsage:\n  "+program+" "+name)
		_, examples, _ := strings.Cut(help, "\nExamples:\n")
		examples, _, _ = strings.Cut(examples, "\n\n")
		if !strings.Contains(examples, program+" "+name) {
			t.Errorf("%s has no example", name)
		}
		for line := range strings.Lines(examples) {
			_, args, found := strings.Cut(strings.Replace(line, "source <(", "", 1), "  "+program+" ")
			if !found {
				continue
			}
			args = args[:strings.IndexAny(args+"|", "|>)")] // the rest is for the shell
			if code, _, stderr := invoke(t, strings.Fields(args)...); code != 0 &&
				!strings.Contains(stderr, "no cluster is set") {
				t.Errorf("%s: exit %d: %s", args, code, stderr)
			}
		}
	}
}
