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

// validateChoice checks that value is one of choices, ignoring letter case and surrounding spaces, and normalises
// value.
func (f *flagErrors) validateChoice(flag string, value *string, choices ...string) {
	switch folded := text.Fold(*value); {
	case slices.Contains(choices, folded):
		*value = folded
	case folded == "":
		f.add("%s must be one of %s", flag, strings.Join(choices, ", "))
	default:
		f.add("%s %s must be one of %s%s", flag, text.Quote(*value), strings.Join(choices, ", "),
			nearestInBrackets(*value, choices))
	}
}

// nearestInBrackets returns "" if no choice is near.
func nearestInBrackets(input string, choices []string) string {
	if nearest := text.Nearest(input, choices); nearest != "" {
		return " (the nearest is " + nearest + ")"
	}
	return ""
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
	names := verbNames(root)
	return usageError{
		fmt.Errorf("unknown command %s%s; the commands are %s",
			text.Quote(args[0]), nearestInBrackets(args[0], names), strings.Join(names, ", ")),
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

// oneClaimAnd is atMostOneClaim for a verb whose second argument was probably meant for a flag.
func oneClaimAnd(flag string) cobra.PositionalArgs {
	return atMost(1, "at most one CLAIM, so perhaps "+flag+" is missing")
}

// explainFlagError suggests the nearest flag for an unknown one, or lists them all. A mistake that follows --help is
// ignored.
func explainFlagError(cmd *cobra.Command, err error) error {
	if cmd.Flags().Changed("help") {
		return pflag.ErrHelp
	}
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && bad.GetFlag().Value.Type() == "bool" &&
		errors.Is(err, strconv.ErrSyntax) {
		return usageError{
			fmt.Errorf("--%s cannot be %s; give it no value, or use --%[1]s=false",
				bad.GetFlag().Name, text.Quote(bad.GetValue())),
		}
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || len(names) == 0 {
		return usageError{err}
	}
	if nearest := text.Nearest(unknown.GetSpecifiedName(), names); nearest != "" &&
		unknown.GetSpecifiedShortnames() == "" {
		return usageError{fmt.Errorf("%w; the nearest is --%s", err, nearest)}
	}
	return usageError{fmt.Errorf("%w; the flags are --%s", err, strings.Join(names, ", --"))}
}

// dryRunFlag is a boolean --dry-run that also accepts kubectl's values: client, server and none.
type dryRunFlag bool

func (d *dryRunFlag) addTo(flags *pflag.FlagSet) {
	flags.BoolFunc("dry-run", "say what would be done, and change nothing", func(value string) error {
		switch text.Fold(value) {
		case "true", "server", "client":
			*d = true
		case "false", "none":
			*d = false
		default:
			return errors.New("use --dry-run with no value")
		}
		return nil
	})
}
