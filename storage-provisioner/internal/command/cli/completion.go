package cli

import (
	"path"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// pluginCompleterPrefix begins the file name that kubectl runs to complete a plugin's command line.
const pluginCompleterPrefix = "kubectl_complete-"

var shells = []string{"bash", "zsh", "fish"}

func newCompletionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "completion SHELL", Short: "Print the completion script for bash, zsh or fish", ValidArgs: shells, Example: `
		# Turn on completion in this bash. It needs the package bash-completion.
		source <($0 completion bash)
		# Install it for zsh or fish.
		$0 completion zsh > "${fpath[1]}/_storage-provisioner"
		$0 completion fish > ~/.config/fish/completions/storage-provisioner.fish
		# The kubectl plugin needs no script, but this link in a directory on PATH.
		ln -s "$(command -v kubectl-storage_provisioner)" ~/bin/kubectl_complete-storage_provisioner`}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var f flagErrors
		shell := strings.Join(args, " ")
		if len(args) == 1 && strings.HasPrefix(shell, "/") {
			shell = path.Base(shell) // as in `completion $SHELL`
		}
		if f.validateChoice("the shell", &shell, shells...); f != nil {
			return f.err()
		}
		switch out := cmd.OutOrStdout(); shell {
		case "bash":
			return cmd.Root().GenBashCompletionV2(out, true)
		case "zsh":
			return cmd.Root().GenZshCompletion(out)
		default:
			return cmd.Root().GenFishCompletion(out, true)
		}
	}
	return cmd
}

// configureCompletion says where the values of each command's argument and flags come from.
func configureCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	arguments := map[string]nameSource{
		"doctor": claimNames, "export": claimNames, "import": claimNames, "move": claimNames, "snapshot": claimNames, "rollback": claimNames,
		"restore": leftoverNames, "discard": leftoverNames,
	}
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	choices := func(values ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	}
	for _, cmd := range root.Commands() {
		if source, ok := arguments[cmd.Name()]; ok {
			cmd.ValidArgsFunction = source.completeArgument
		}
		flags := map[string]cobra.CompletionFunc{
			"node": nodeNames.complete, "from": nodeNames.complete, "to": nodeNames.complete, "class": classNames.complete,
			"namespace": namespaceNames.complete, "context": completeContext, "kubeconfig": files, "filename": files, "output-dir": files,
			"default-class": choices(defaultClasses...), "for": choices(targetNames()...), "take-over": choices("local-path"), "output": choices(outputFormats...),
		}
		switch cmd.Name() {
		case "rollback":
			flags["to"] = snapshotNames.complete
		case "volumes":
			flags["output"] = choices(volumesFormats...)
		}
		for name, complete := range flags {
			_ = cmd.RegisterFlagCompletionFunc(name, complete) // fails for the flags that this command lacks
		}
	}
}

// unquoteFlagUsages removes the backquotes that name a flag's value. The help removes them itself, but a shell shows them.
func unquoteFlagUsages(root *cobra.Command) {
	for _, cmd := range append([]*cobra.Command{root}, root.Commands()...) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { _, flag.Usage = pflag.UnquoteUsage(flag) })
	}
}
