package cli

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// commandName returns what the user types to run this program. kubectl finds the plugin for `kubectl a-b c` under the
// file name kubectl-a_b-c.
func commandName() string {
	plugin, ok := strings.CutPrefix(strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe"), "kubectl-")
	if !ok {
		return program
	}
	return "kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(plugin)
}

func isPlugin() bool { return commandName() != program }

// commandArgs returns the start of a command line that runs this program, even if the program is not on PATH.
func commandArgs() []string {
	if !isPlugin() {
		return os.Args[:1]
	}
	return strings.Fields(commandName())
}

// configureHelp prints the help with a function. A help template would make text/template reachable, and the linker
// would then keep every exported method, which costs many MB.
func configureHelp(root *cobra.Command) {
	root.PersistentFlags().BoolP("help", "h", false, "")
	root.PersistentFlags().Lookup("help").Hidden = true
	root.SetHelpCommand(&cobra.Command{Hidden: true}) // moveVerbFirst handles `help VERB`
	root.SetHelpFunc(printHelp)
}

func printHelp(cmd *cobra.Command, _ []string) {
	cmd.Printf("%s gives every PersistentVolumeClaim a directory on a node.\n\nUsage: %s VERB [FLAGS]\n\nVerbs:\n", program, commandName())
	for _, verb := range cmd.Root().Commands() {
		if verb.Name() == "run" && !isPlugin() {
			cmd.Printf("  %-18s %s (the default)\n", verb.Use, verb.Short)
		} else if !verb.Hidden {
			cmd.Printf("  %-18s %s\n", verb.Use, verb.Short)
		}
	}
	if cmd.HasAvailableFlags() && (cmd.HasParent() || !isPlugin()) {
		cmd.Printf("\nFlags of %s:\n%s", cmd.Name(), cmd.Flags().FlagUsagesWrapped(100))
	}
}
