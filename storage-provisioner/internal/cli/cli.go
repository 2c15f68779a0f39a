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
	name, operand, summary string // operand names the one argument that it may take
	bind                   func(flags *pflag.FlagSet) action
}

type action func(ctx context.Context, stdout io.Writer) error

// usageError is a fault in what was typed.
type usageError struct{ error }

// exitError has an exit code of its own. With no error in it, all has been said already.
type exitError struct {
	code int
	error
}

// verbs starts with the one that is used when none is named.
var verbs = []verb{
	{"run", "", "Serve claims on this node", bindRun},
	{"doctor", "CLAIM", "Say why claims are stuck, and how to cure them", bindDoctor},
	{"volumes", "", "List the volumes, the trash, orphans and disks, with the space in use", bindVolumes},
	{"restore", "CLAIM", "Bring back a deleted or orphaned volume", bindRestore},
	{"discard", "CLAIM", "Purge a deleted or orphaned volume for good", bindDiscard},
	{"install", "", "Install or upgrade the addon, and wait until it is serving", bindInstall},
	{"uninstall", "", "Remove the addon, and keep all data", bindUninstall},
	{"manifests", "", "Print or write the addon's manifests", bindManifests},
	{"version", "", "Print the version", bindVersion},
}

// Run carries out a command line and returns its exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	name, args := findVerb(args)
	err := dispatch(ctx, name, args, stdout)
	if err == nil {
		return 0
	}
	code, advice := exitFailure, ""
	if exit, ok := errors.AsType[exitError](err); ok {
		code, err = exit.code, exit.error
	} else if _, ok := errors.AsType[usageError](err); ok {
		command := calledAs()
		if verbNamed(name) != nil {
			command += " " + name
		}
		code, advice = exitUsage, " (see `"+command+" --help`)"
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "%s: %s\n", program, text.OneLine(err.Error()+advice))
	}
	return code
}

func verbNamed(name string) *verb {
	if i := slices.IndexFunc(verbs, func(v verb) bool { return v.name == name }); i >= 0 {
		return &verbs[i]
	}
	return nil
}

// findVerb returns "" if there is none. As in kubectl, flags may come before it.
func findVerb(args []string) (name string, rest []string) {
	switch {
	case len(args) == 0:
		return "", nil
	case args[0] == "help":
		return findVerb(append(slices.Clone(args[1:]), "--help"))
	case args[0] == "--version":
		return "version", args[1:]
	case !strings.HasPrefix(args[0], "-"):
		return args[0], args[1:]
	}
	for i, arg := range args {
		if v := verbNamed(arg); v != nil {
			flags, _ := v.flags()
			// Otherwise the word is a flag's value.
			if _, wantsValue := errors.AsType[*pflag.ValueRequiredError](flags.Parse(args[:i])); !wantsValue {
				return arg, slices.Delete(slices.Clone(args), i, i+1)
			}
		}
	}
	// The default verb takes no argument, so a word that it is left with was meant for a verb.
	flags, _ := verbs[0].flags()
	if _ = flags.Parse(args); flags.NArg() > 0 {
		return flags.Arg(0), nil
	}
	return "", args
}

func dispatch(ctx context.Context, name string, args []string, stdout io.Writer) error {
	var names []string
	for _, v := range verbs {
		names = append(names, v.name)
	}
	switch v := verbNamed(name); {
	case v != nil:
		return v.execute(ctx, args, stdout)
	case name != "":
		return usageError{fmt.Errorf("unknown verb %s (the nearest is %s); the verbs are %s", text.Quote(name), text.Nearest(name, names), strings.Join(names, ", "))}
	case calledAs() == program:
		return verbs[0].execute(ctx, args, stdout)
	case len(args) == 0, slices.Contains(args, "--help"), slices.Contains(args, "-h"):
		_, err := io.WriteString(stdout, overview())
		return err
	}
	// Nobody who types a kubectl command means to serve volumes from their own machine.
	return usageError{fmt.Errorf("name a verb: %s", strings.Join(names[1:], ", "))}
}

func (v verb) flags() (*pflag.FlagSet, action) {
	flags := pflag.NewFlagSet(v.name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags, v.bind(flags)
}

func (v verb) execute(ctx context.Context, args []string, stdout io.Writer) error {
	flags, act := v.flags()
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		_, err := io.WriteString(stdout, v.help(flags))
		return err
	case err != nil:
		return usageError{withNearestFlag(err, flags)}
	case v.operand == "" && flags.NArg() > 0:
		return usageError{fmt.Errorf("unexpected argument %s; %s takes only flags", text.Quote(flags.Arg(0)), v.name)}
	case flags.NArg() > 1:
		return usageError{fmt.Errorf("unexpected argument %s; %s takes at most one %s", text.Quote(flags.Arg(1)), v.name, v.operand)}
	}
	return act(ctx, stdout)
}

func withNearestFlag(err error, flags *pflag.FlagSet) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || !flags.HasFlags() || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return fmt.Errorf("%w; the nearest is --%s", err, text.Nearest(unknown.GetSpecifiedName(), names))
}
