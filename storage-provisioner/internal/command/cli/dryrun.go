package cli

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// dryRunFlag is a boolean --dry-run that also accepts kubectl's values: client, server and none.
type dryRunFlag bool

func (d *dryRunFlag) addTo(flags *pflag.FlagSet) {
	flags.VarPF(d, "dry-run", "", "say what would be done, and change nothing").NoOptDefVal = "true"
}

func (d *dryRunFlag) Set(value string) error {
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

func (d *dryRunFlag) String() string { return strconv.FormatBool(bool(*d)) }

func (*dryRunFlag) Type() string { return "bool" }

// IsBoolFlag keeps "(default false)" out of the help.
func (*dryRunFlag) IsBoolFlag() bool { return true }
