package cli

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// recoveryFlags are the flags that the verbs which act on a volume share.
type recoveryFlags struct {
	namespaceFlags
	node    string
	timeout time.Duration
}

const copiedNodeUsage = "`name` of the node that has the data, if a root was copied to several"

// addTo leaves out --node if nodeUsage is empty.
func (r *recoveryFlags) addTo(flags *pflag.FlagSet, nodeUsage, timeoutUsage string) {
	r.namespaceFlags.addTo(flags, "namespace of the claim (default: the current context's namespace)")
	if nodeUsage != "" {
		flags.StringVar(&r.node, "node", "", nodeUsage)
	}
	flags.DurationVar(&r.timeout, "timeout", 2*time.Minute, timeoutUsage)
}

// validate checks the flags and the argument, and returns the name of the claim or PV in the argument.
func (r *recoveryFlags) validate(f *flagErrors, input string) string {
	folded := text.Fold(input)
	if kind, name, _ := strings.Cut(folded, "/"); slices.Contains([]string{"pv", "persistentvolume", "persistentvolumes"}, kind) && name != "" {
		input = name
	}
	name := r.parseClaimName(f, input)
	f.validateNamespace(&r.namespace)
	r.node = foldNode(r.node)
	if r.timeout < 0 {
		f.add("--timeout cannot be below zero")
	}
	return name
}

func (r *recoveryFlags) target(name string) volumes.Target {
	return volumes.Target{Name: name, Namespace: r.namespaceOrDefault(), Chosen: r.namespace != "", Node: r.node}
}
