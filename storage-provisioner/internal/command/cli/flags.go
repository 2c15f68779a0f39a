package cli

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// flagErrors collects every mistake in a command line, so that the user sees them all at once.
type flagErrors []string

func (f *flagErrors) add(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

func (f *flagErrors) refuseIf(wrong bool, format string, args ...any) {
	if wrong {
		f.add(format, args...)
	}
}

func (f *flagErrors) validateNamespace(namespace *string) {
	input := *namespace
	*namespace = text.Fold(input)
	f.refuseIf(input != "" && validation.IsDNS1123Label(*namespace) != nil,
		"%s cannot be a namespace; give -n a name from `kubectl get namespaces`", text.Quote(input))
}

func isObjectName(name string) bool { return validation.IsDNS1123Subdomain(name) == nil }

// validateListenAddress rejects host names other than localhost, because the same address is used on every node.
func (f *flagErrors) validateListenAddress(address *string) {
	*address = strings.TrimSpace(*address)
	host, port, _ := net.SplitHostPort(*address)
	_, badPort := strconv.ParseUint(port, 10, 16)
	badHost := host != "" && host != "localhost" && net.ParseIP(host) == nil
	f.refuseIf(*address != "" && (badPort != nil || badHost),
		"--listen %s must be a port after a colon, such as :9810 for all addresses or 127.0.0.1:9810 for one",
		text.Quote(*address))
}

// validateChoice normalises the letter case and the surrounding spaces of a value, which must be one of the choices.
func (f *flagErrors) validateChoice(flag string, value *string, choices ...string) {
	*value = text.Fold(*value)
	f.refuseIf(!slices.Contains(choices, *value), "%s must be one of %s", flag, strings.Join(choices, ", "))
}

func (f flagErrors) err() error {
	if len(f) == 0 {
		return nil
	}
	return usageError{errors.New(strings.Join(slices.Compact(f), "; "))}
}

func verbNames(root *cobra.Command) (names []string) {
	for _, verb := range root.Commands() {
		if !verb.Hidden {
			names = append(names, verb.Name())
		}
	}
	return names
}

func rejectUnknownVerb(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return usageError{
		fmt.Errorf("unknown command %s; %s", text.Quote(args[0]),
			text.Hint(args[0], "the commands", verbNames(root))),
	}
}

// atMost limits the number of a verb's arguments. takes completes the sentence "VERB takes".
func atMost(count int, takes string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) <= count {
			return nil
		}
		return usageError{fmt.Errorf("unexpected argument %s; %s takes %s", text.Quote(args[count]), cmd.Name(), takes)}
	}
}

var (
	noArgs         = atMost(0, "only flags")
	atMostOneClaim = atMost(1, "at most one CLAIM")
)

// explainFlagError suggests the nearest flag for an unknown one. A mistake that follows --help is ignored.
func explainFlagError(cmd *cobra.Command, err error) error {
	if cmd.Flags().Changed("help") {
		return pflag.ErrHelp
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
		typed := "--" + unknown.GetSpecifiedName()
		if unknown.GetSpecifiedShortnames() != "" {
			typed = "" // one letter is near too many flags
		}
		err = fmt.Errorf("%w; %s", err, text.Hint(typed, "the flags", names))
	}
	return usageError{err}
}

// addDryRunFlag adds a boolean --dry-run that also accepts kubectl's values: client, server and none.
func addDryRunFlag(flags *pflag.FlagSet, dryRun *bool) {
	flags.BoolFunc("dry-run", "say what would be done, and change nothing", func(value string) error {
		switch text.Fold(value) {
		case "true", "server", "client":
			*dryRun = true
		case "false", "none":
			*dryRun = false
		default:
			return errors.New("use --dry-run with no value")
		}
		return nil
	})
}
