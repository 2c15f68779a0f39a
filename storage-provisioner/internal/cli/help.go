package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
)

// calledAs returns what the user types to run this program. kubectl finds the plugin for
// `kubectl a-b c` under the name kubectl-a_b-c.
func calledAs() string {
	plugin, ok := strings.CutPrefix(strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe"), "kubectl-")
	if !ok {
		return program
	}
	return "kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(plugin)
}

// commandWords is calledAs for a command that is to be run: this program may not be on PATH.
func commandWords() []string {
	if calledAs() == program {
		return os.Args[:1]
	}
	return strings.Fields(calledAs())
}

func overview() string {
	var help strings.Builder
	fmt.Fprintf(&help, "%s gives every PersistentVolumeClaim a directory on a node.\n\nUsage: %s VERB [FLAGS]\n\nVerbs:\n", program, calledAs())
	for i, v := range verbs {
		if v.operand != "" {
			v.name += " [" + v.operand + "]"
		}
		if i == 0 && calledAs() == program {
			v.summary += " (the default)"
		}
		fmt.Fprintf(&help, "  %-15s %s\n", v.name, v.summary)
	}
	return help.String()
}

func (v verb) help(flags *pflag.FlagSet) string {
	if !flags.HasFlags() {
		return overview()
	}
	return fmt.Sprintf("%s\nFlags of %s:\n%s", overview(), v.name, flags.FlagUsagesWrapped(100))
}
