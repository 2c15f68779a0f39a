package cli

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

func fileName() string { return strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") }

// commandName returns what the user types to run this program. kubectl finds the plugin for `kubectl a-b c` under the
// file name kubectl-a_b-c.
func commandName() string {
	plugin, ok := strings.CutPrefix(fileName(), "kubectl-")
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
	if !cmd.HasParent() {
		printCommands(cmd)
		return
	}
	usage, flags := commandName()+" "+cmd.Use, printer{terminal: true, width: defaultWidth}
	if cmd.HasAvailableFlags() {
		usage += " [FLAGS]"
		flags.buffer.WriteString("\nFlags of " + cmd.Name() + ":\n")
	}
	// pflag's own two columns would leave a description half of the screen.
	for line := range strings.Lines(cmd.Flags().FlagUsages()) {
		name, description, _ := strings.Cut(strings.TrimSpace(line), "  ")
		flags.line("  ", name)
		flags.hanging(span{text: "      "}, strings.TrimSpace(description))
	}
	// In the source, examples are indented with tabs, and $0 stands for this program.
	examples := strings.NewReplacer("\t", "", "\n", "\n  ", "$0", commandName()).Replace(cmd.Example)
	cmd.Printf("%s.\n%s\nUsage:\n  %s\n\nExamples:%s\n%s",
		cmd.Short, details[cmd.Name()], usage, examples, &flags.buffer)
}

func printCommands(root *cobra.Command) {
	root.Printf(
		"%s gives every PersistentVolumeClaim a directory on a node.\n\nUsage:\n  %s COMMAND [FLAGS]\n\nCommands:\n",
		program, commandName())
	for _, verb := range root.Commands() {
		if !verb.Hidden {
			root.Printf("  %-11s %s\n", verb.Name(), verb.Short)
		}
	}
	root.Printf("\n`%s COMMAND --help` shows a command's examples and flags.\n", commandName())

}
