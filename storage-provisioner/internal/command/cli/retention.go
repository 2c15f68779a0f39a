package cli

import (
	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// retentionFlag is --trash-retention.
type retentionFlag struct {
	text  string // normalised by validate; "" if the flag was not given
	flags *pflag.FlagSet
}

func (r *retentionFlag) addTo(flags *pflag.FlagSet, defaultValue string) {
	r.flags = flags
	flags.StringVar(&r.text, "trash-retention", "", "`time` for which deleted data can be restored, such as 30m or 7d; a class can override it, and 0 deletes data at once (default: "+defaultValue+")")
}

func (r *retentionFlag) validate(f *flagErrors) {
	if !r.flags.Changed("trash-retention") {
		return
	}
	value, err := volume.ParseRetention(r.text)
	if err != nil {
		f.add("--trash-retention is %s, %v", text.Quote(r.text), err)
	}
	r.text = value.String()
}
