package cli

import (
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/recovery"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// recoveryFlags are the flags that restore and discard share.
type recoveryFlags struct {
	namespaceFlags
	node    string
	timeout time.Duration
}

func (r *recoveryFlags) addTo(flags *pflag.FlagSet, timeoutUsage string) {
	r.namespaceFlags.addTo(flags, "namespace of the claim (default: the context's)")
	flags.StringVar(&r.node, "node", "", "`name` of the node that has the data, if a root was copied to several")
	flags.DurationVar(&r.timeout, "timeout", 2*time.Minute, timeoutUsage)
}

// validate checks the flags and the argument, and returns the name of the claim or PV in the argument.
func (r *recoveryFlags) validate(f *flagErrors, input string) string {
	folded := text.Fold(input)
	if kind, name, _ := strings.Cut(folded, "/"); slices.Contains([]string{"pv", "persistentvolume", "persistentvolumes"}, kind) && name != "" {
		input = name
	}
	name := r.parseClaimName(f, input)
	r.validateNamespace(f)
	r.node = text.Fold(r.node)
	if r.timeout < 0 {
		f.add("--timeout cannot be below zero")
	}
	return name
}

func (r *recoveryFlags) connect(name string, stdout io.Writer) (*recovery.Cluster, recovery.Target, error) {
	config, err := r.config()
	if err != nil {
		return nil, recovery.Target{}, err
	}
	cluster, err := recovery.Connect(config, stdout)
	return cluster, recovery.Target{Name: name, Namespace: r.namespaceOrDefault(), Chosen: r.namespace != "", Node: r.node}, err
}
