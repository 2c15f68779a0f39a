// Package cli is the command line: the verbs, with their flags and their output.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/component-base/version"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	program = "storage-provisioner"

	exitFailure = 1
	exitUsage   = 2
)

// usageError is a mistake in the command line.
type usageError struct{ error }

// exitError sets the exit code. Its error is nil if the verb has already printed all there is to say.
type exitError struct {
	code int
	error
}

func init() { cobra.EnableCommandSorting = false }

// Run carries out a command line and returns its exit code. agent is nil on other systems than Linux.
func Run(ctx context.Context, agent Agent, args []string, stdout, stderr io.Writer) int {
	if strings.HasPrefix(fileName(), pluginCompleterPrefix) {
		args = slices.Concat([]string{cobra.ShellCompRequestCmd}, args)
	}
	root := newRootCommand(agent, args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	code, advice := exitFailure, ""
	if exit, ok := errors.AsType[exitError](err); ok {
		code, err = exit.code, exit.error
	}
	if _, ok := errors.AsType[usageError](err); ok {
		code, advice = exitUsage, " (see `"+cmd.CommandPath()+" --help`)"
	} else if errors.Is(err, context.DeadlineExceeded) {
		advice = " (if the API server is only slow, raise --request-timeout)"
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "%s: %s\n", program, text.OneLine(err.Error()+advice))
	}
	return code
}

// newRootCommand returns the tree of verbs. The root is itself a run command, because minikube starts the binary
// with no arguments.
func newRootCommand(agent Agent, args []string) *cobra.Command {
	root := newRunCommand(agent)
	root.Use = program
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: commandName()}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(newRunCommand(agent), newStatusCommand(), newDoctorCommand(), newVolumesCommand(),
		newRestoreCommand(), newDiscardCommand(),
		newExportCommand(), newImportCommand(), newMoveCommand(), newSnapshotCommand(), newRollbackCommand(),
		newInstallCommand(), newUninstallCommand(), newManifestsCommand(), newCompletionCommand(), newVersionCommand(),
		newRelayCommand(agent))
	root.Args = rejectUnknownVerb
	root.Flags().SetInterspersed(false) // report an unknown verb rather than the flags that follow it
	root.SetFlagErrorFunc(explainFlagError)
	configureHelp(root)
	configureCompletion(root)
	if inPod := os.Getenv("KUBERNETES_SERVICE_HOST") != ""; isPlugin() || !inPod {
		root.PreRunE = requireVerb
	}
	root.SetArgs(append([]string{}, moveVerbFirst(root, args)...)) // cobra reads os.Args in place of nil
	return root
}

// moveVerbFirst lets a verb's flags come before the verb. cobra alone would take "doctor" in `-A doctor` for the value
// of -A. It also turns `help VERB` and `--version` into their usual forms.
func moveVerbFirst(root *cobra.Command, args []string) []string {
	switch {
	case len(args) == 0:
		return args
	case args[0] == "":
		return args[1:] // an empty verb, as from an unset shell variable, means the default verb
	case args[0] == "help":
		return moveVerbFirst(root, slices.Concat(args[1:], []string{"--help"}))
	case args[0] == "--version":
		return slices.Concat([]string{"version"}, args[1:])
	case !strings.HasPrefix(args[0], "-"):
		return args
	}
	for i, arg := range args {
		if verb, _, _ := root.Find([]string{arg}); verb != root {
			err := verb.Flags().ParseAll(args[:i], func(*pflag.Flag, string) error { return nil })
			if _, isFlagValue := errors.AsType[*pflag.ValueRequiredError](err); !isFlagValue {
				return slices.Concat([]string{arg}, args[:i], args[i+1:])
			}
		}
	}
	return args
}

// requireVerb keeps the agent from running by default. Nobody who forgets a verb means to serve their cluster's
// volumes from their own machine.
func requireVerb(root *cobra.Command, _ []string) error {
	if onlyChecks, _ := root.Flags().GetBool("check-ready"); onlyChecks {
		return nil
	} else if root.Flags().NFlag() == 0 {
		return pflag.ErrHelp
	}
	return usageError{errors.New("name a command: " + strings.Join(verbNames(root), ", "))}
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version of this command", Args: noArgs, Example: `
		# The command status shows the agents' versions.
		$0 version`}
	cmd.RunE = func(*cobra.Command, []string) error {
		info := version.Get()
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s)\n", program, protocol.Version(), info.GoVersion,
			info.Platform)
		return err
	}
	return cmd
}
