package cli

import (
	"context"
	"os"
	"regexp"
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

	node         string
	targets      []volumes.Target // one for each argument, or else one with no name
	target       volumes.Target   // the first of the targets
	mayNotWait   bool             // --timeout may be 0
	stdoutIsData bool             // standard output carries an archive, so messages go to standard error
}

const (
	waitUsage       = "how long each wait for the cluster may take; copying has no limit"
	copiedNodeUsage = "`name` of the node that has the data, if a root was copied to several"
	restartUsage    = "delete the pods that use the claim, so that their controllers start them on the new contents"
)

// newAction leaves out --node if nodeUsage is empty.
func newAction(nodeUsage, timeoutUsage string, cmd *cobra.Command) (*action, *pflag.FlagSet) {
	a, flags := &action{}, cmd.Flags()
	a.define(cmd)
	a.RunE, a.Dial = a.run, relay.Dial
	flags.StringVarP(&a.namespace, "namespace", "n", "",
		"namespace of the claim (default: the current context's namespace)")
	flags.DurationVar(&a.Timeout, "timeout", 2*time.Minute, timeoutUsage)
	if nodeUsage != "" {
		flags.StringVar(&a.node, "node", "", nodeUsage)
	}
	return a, flags
}

// pvPrefix is how `kubectl get -o name` begins the name of a PV.
var pvPrefix = regexp.MustCompile(`(?i)^\s*(pv|persistentvolumes?)/\b`)

func (a *action) run(cmd *cobra.Command, args []string) (err error) {
	for i := range max(1, len(args)) {
		namespace, name := a.parseClaim(pvPrefix.ReplaceAllString(cmd.Flags().Arg(i), ""))
		a.validateNamespace(&namespace)
		a.targets = append(a.targets, volumes.Target{
			Name: name, Namespace: a.orDefaultNamespace(namespace), Chosen: namespace != "",
			Node: strings.TrimPrefix(text.Fold(a.node), "node/"),
		})
	}
	a.target = a.targets[0]
	a.check()
	a.refuseIf(a.Timeout < 0, "--timeout cannot be below zero")
	a.refuseIf(a.Timeout == 0 && !a.mayNotWait, "--timeout must be above zero")

	out, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	if a.stdoutIsData {
		out = stderr
	}
	if isTerminal(stderr) && os.Getenv("TERM") != "dumb" {
		a.Terminal = stderr
	}
	if a.Client, err = a.connectIfValid(out); err != nil {
		return err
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
