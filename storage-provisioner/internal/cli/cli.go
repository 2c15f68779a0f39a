// Package cli is the command line: one file for each verb, with its flags and output.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

const (
	program = "storage-provisioner"

	exitFailure = 1
	exitUsage   = 2
)

// verb adds its flags to a set and returns what to do once they are parsed.
type verb struct {
	name, summary string
	bind          func(flags *pflag.FlagSet) action
}

type action func(ctx context.Context, stdout io.Writer) error

// usageError is a fault in what was typed.
type usageError struct{ error }

// verbs starts with the one that is used when none is named.
var verbs = []verb{
	{"run", "Serve claims on this node (the default)", bindRun},
	{"install", "Install or upgrade the addon, and wait until it is serving", bindInstall},
	{"uninstall", "Remove the addon, and keep all data", bindUninstall},
	{"manifests", "Print or write the addon's manifests", bindManifests},
	{"version", "Print the version", bindVersion},
}

// Run carries out a command line and returns its exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	err := dispatch(ctx, args, stdout)
	if err == nil {
		return 0
	}
	command := program
	if len(args) > 0 && slices.ContainsFunc(verbs, func(v verb) bool { return v.name == args[0] }) {
		command += " " + args[0]
	}
	message, code := text.OneLine(err.Error()), exitFailure
	if _, ok := errors.AsType[usageError](err); ok {
		message, code = fmt.Sprintf("%s (see `%s --help`)", message, command), exitUsage
	}
	_, _ = fmt.Fprintf(stderr, "%s: %s\n", program, message)
	return code
}

func dispatch(ctx context.Context, args []string, stdout io.Writer) error {
	name := verbs[0].name
	switch {
	case len(args) == 0:
	case args[0] == "help":
		return dispatch(ctx, append(args[1:len(args):len(args)], "--help"), stdout)
	case args[0] == "--version":
		name, args = "version", args[1:]
	case !strings.HasPrefix(args[0], "-"):
		name, args = args[0], args[1:]
	}
	var names []string
	for _, v := range verbs {
		if v.name == name {
			return v.execute(ctx, args, stdout)
		}
		names = append(names, v.name)
	}
	return usageError{fmt.Errorf("unknown verb %q; the verbs are %s", name, strings.Join(names, ", "))}
}

func (v verb) execute(ctx context.Context, args []string, stdout io.Writer) error {
	flags := pflag.NewFlagSet(v.name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	act := v.bind(flags)
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		_, err := io.WriteString(stdout, v.help(flags))
		return err
	case err != nil:
		return usageError{err}
	case flags.NArg() > 0:
		return usageError{fmt.Errorf("unexpected argument %q; a verb comes before its flags, and %s takes only flags", flags.Arg(0), v.name)}
	}
	return act(ctx, stdout)
}

func (v verb) help(flags *pflag.FlagSet) string {
	var help strings.Builder
	fmt.Fprintf(&help, "%s gives every PersistentVolumeClaim a directory on a node.\n\nUsage: %[1]s [VERB] [FLAGS]\n\nVerbs:\n", program)
	for _, v := range verbs {
		fmt.Fprintf(&help, "  %-10s %s\n", v.name, v.summary)
	}
	if flags.HasFlags() {
		fmt.Fprintf(&help, "\nFlags of %s:\n%s", v.name, flags.FlagUsagesWrapped(100))
	}
	return help.String()
}
