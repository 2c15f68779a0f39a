package cli

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// action is a verb that copies or changes volumes.
type action struct {
	verb
	volumes.Cluster

	check func()                      // adds the mistakes in the verb's own flags
	act   func(context.Context) error // runs only if there is no mistake

	node           string
	targets        []volumes.Target // one for each argument, or else one with no name
	target         volumes.Target   // the first of the targets
	set            volumes.Set      // the targets, with the flags of addSetFlags and addSelectionFlags
	selector       string
	all            bool
	takesWorkloads bool
	mayNotWait     bool // --timeout may be 0
	stdoutIsData   bool // standard output carries an archive, so messages go to standard error
}

const (
	waitUsage       = "how long each wait for the cluster may take; copying has no limit"
	copiedNodeUsage = "`name` of the node that has the data, if a root was copied to several"
)

// newAction leaves out --node if nodeUsage is empty.
func newAction(nodeUsage, timeoutUsage string, cmd *cobra.Command) (*action, *pflag.FlagSet) {
	a, flags := &action{}, cmd.Flags()
	a.define(cmd)
	a.RunE, a.ValidArgsFunction, a.Dial = a.run, completeWith(claimNames), relay.Dial
	flags.StringVarP(&a.namespace, "namespace", "n", "",
		"namespace of the claim (default: the current context's namespace)")
	flags.DurationVar(&a.Timeout, "timeout", 2*time.Minute, timeoutUsage)
	if nodeUsage != "" {
		flags.StringVar(&a.node, "node", "", nodeUsage)
	}
	return a, flags
}

// addSetFlags adds the flags of a verb that must keep the claims of a pod together.
func (a *action) addSetFlags() {
	a.Flags().BoolVar(&a.set.RestartPods, "restart-pods", false,
		"delete the pods that use the claims, for their controllers to start them again")
	a.Flags().BoolVar(&a.set.Partial, "partial", false, "go ahead with only some of a pod's claims")
}

func (a *action) checkReplaceFlags(replace, isDirectory bool) {
	a.refuseIf(a.set.RestartPods && !replace, "--restart-pods goes with --replace")
	a.refuseIf(a.set.Partial && !replace && !isDirectory, "--partial goes with --replace")
}

// addSelectionFlags is for a verb that takes workloads as well as claims.
func (a *action) addSelectionFlags() {
	a.addSetFlags()
	a.takesWorkloads, a.Args = true, cobra.ArbitraryArgs
	a.Flags().StringVarP(&a.selector, "selector", "l", "", "take the claims that match this label `selector`")
	a.Flags().BoolVar(&a.all, "all", false, "take every claim of the namespace")
}

// checkSelection refuses anything but names of one namespace, or a selector, or --all.
func (a *action) checkSelection() {
	isNamed, selects := a.Flags().NArg() > 0, a.selector != ""
	a.refuseIf(isNamed == (a.all || selects) || a.all && selects || slices.Contains(a.Flags().Args(), ""),
		"name claims from `kubectl get pvc`, or statefulset/NAME, deployment/NAME or pod/NAME, or else give either -l or --all")
	for _, t := range a.targets {
		a.refuseIf(t.Namespace != a.target.Namespace, "the claims must be in one namespace; choose it with -n")
	}
}

// workloadPrefix matches kubectl's names for the kinds that have claims. Its groups are those of workloadKinds.
var (
	workloadPrefix = regexp.MustCompile(
		`(?i)^\s*(?:(po|pods?)|(deploy|deployments?)|(sts|statefulsets?))(?:\.apps)?/\b`)
	workloadKinds = []string{"pod", "deployment", "statefulset"}
)

// pvPrefix is how `kubectl get -o name` begins the name of a PV.
var pvPrefix = regexp.MustCompile(`(?i)^\s*(pv|persistentvolumes?)/\b`)

func (a *action) run(cmd *cobra.Command, args []string) (err error) {
	for i := range max(1, len(args)) {
		input, kind := pvPrefix.ReplaceAllString(cmd.Flags().Arg(i), ""), ""
		if match := workloadPrefix.FindStringSubmatch(input); match != nil && a.takesWorkloads {
			input = input[len(match[0]):]
			kind = workloadKinds[slices.Index(match[1:], cmp.Or(match[1:]...))]
		}
		namespace, name := a.parseClaim(input)
		a.validateNamespace(&namespace)
		a.targets = append(a.targets, volumes.Target{
			Kind: kind, Name: name, Namespace: a.orDefaultNamespace(namespace), Chosen: namespace != "",
			Node: strings.TrimPrefix(text.Fold(a.node), "node/"),
		})
	}
	a.target, a.set.Targets, a.set.Selector = a.targets[0], a.targets, a.parseSelector(a.selector)
	a.set.Command, a.set.ClusterFlags = a.typedCommand(), text.ShellQuote(a.args()...)
	a.check()
	a.refuseIf(a.Timeout < 0 || a.Timeout == 0 && !a.mayNotWait, "--timeout must be above zero")

	out, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	if a.stdoutIsData {
		out = stderr
	}
	if a.Client, err = a.connectIfValid(out); err != nil {
		return err
	} else if isTerminal(stderr) && os.Getenv("TERM") != "dumb" {
		a.Terminal = stderr
	}
	return a.act(cmd.Context())
}

// checkName folds the value of a flag that names an object, and removes the prefixes that the name may have.
func (a *action) checkName(flag string, value *string, prefixes ...string) {
	name := text.Fold(*value)
	for _, prefix := range prefixes {
		name = strings.TrimPrefix(name, prefix)
	}
	a.refuseIf(a.Flag(flag).Changed && !isObjectName(name),
		`--%s %s must be a name of lower-case letters, digits, "-" and ".", with no namespace`,
		flag, text.Quote(*value))
	*value = name
}

// typedCommand returns the verb with the flags that would mean the same for other claims.
func (a *action) typedCommand() string {
	words := []string{a.Name()}
	for _, name := range []string{"name", "to", "replace", "restart-pods", "live", "overwrite", "dry-run"} {
		if flag := a.Flag(name); flag != nil && flag.Changed {
			words = append(words, strings.TrimSuffix("--"+name+"="+cmp.Or(flag.Value.String(), "true"), "=true"))
		}
	}
	return text.ShellQuote(append(words, a.args()...)...)
}
