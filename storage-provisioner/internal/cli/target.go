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

// targetFlags are those of a verb that acts on trashed or orphaned data.
type targetFlags struct {
	namespaceFlags
	timeout time.Duration
}

func (t *targetFlags) bind(flags *pflag.FlagSet, timeoutUsage string) {
	t.namespaceFlags.bind(flags, "namespace of the claim (default: the context's)")
	flags.DurationVar(&t.timeout, "timeout", 2*time.Minute, timeoutUsage)
}

// check returns the name of the claim or the PV that was typed.
func (t *targetFlags) check(f *faults, typed string) string {
	folded := text.Fold(typed)
	if kind, name, _ := strings.Cut(folded, "/"); slices.Contains([]string{"pv", "persistentvolume", "persistentvolumes"}, kind) && name != "" {
		typed = name
	}
	name := t.checkClaim(f, typed)
	t.checkNamespace(f)
	if t.timeout < 0 {
		f.add("--timeout cannot be below zero")
	}
	return name
}

func (t *targetFlags) connect(name string, stdout io.Writer) (*recovery.Cluster, recovery.Target, error) {
	config, err := t.config()
	if err != nil {
		return nil, recovery.Target{}, err
	}
	cluster, err := recovery.Connect(config, stdout)
	return cluster, recovery.Target{Name: name, Namespace: t.namespaceOrUsual(), Chosen: t.namespace != ""}, err
}
