package cli

import (
	"errors"
	"io"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// changeFlags are those of a verb that changes a cluster.
type changeFlags struct {
	clusterFlags
	dryRun dryRun
}

func (c *changeFlags) bind(flags *pflag.FlagSet) {
	c.clusterFlags.bind(flags)
	c.dryRun.bind(flags)
}

func (c *changeFlags) connect(stdout io.Writer) (*install.Cluster, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return install.Connect(config, stdout, bool(c.dryRun))
}

// dryRun also takes the values of kubectl's flag.
type dryRun bool

func (d *dryRun) bind(flags *pflag.FlagSet) {
	flags.VarPF(d, "dry-run", "", "say what would be done, and change nothing").NoOptDefVal = "true"
}

func (d *dryRun) Set(value string) error {
	switch text.Fold(value) {
	case "true", "server", "client":
		*d = true
	case "false", "none":
		*d = false
	default:
		return errors.New("use --dry-run with no value")
	}
	return nil
}

func (d *dryRun) String() string { return strconv.FormatBool(bool(*d)) }

func (*dryRun) Type() string { return "bool" }

// IsBoolFlag keeps the default out of the help.
func (*dryRun) IsBoolFlag() bool { return true }
