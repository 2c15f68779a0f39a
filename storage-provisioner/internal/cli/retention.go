package cli

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// retentionFlag is --trash-retention.
type retentionFlag struct {
	typed string // after check, in its usual spelling; "" if it was not given
	value time.Duration
	flags *pflag.FlagSet
}

func (r *retentionFlag) bind(flags *pflag.FlagSet, usual string) {
	r.flags = flags
	flags.StringVar(&r.typed, "trash-retention", "", "`time` for which deleted data can be restored, unless its class says otherwise, such as 30m or 7d; 0 purges at once (default: "+usual+")")
}

func (r *retentionFlag) check(f *faults) {
	if r.value = volume.DefaultRetention; !r.flags.Changed("trash-retention") {
		return
	}
	var err error
	if r.value, err = volume.ParseRetention(r.typed); err != nil {
		f.add("--trash-retention is %s, %v", text.Quote(r.typed), err)
	}
	r.typed = r.value.String()
}
