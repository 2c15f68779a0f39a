package cli

import (
	"context"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

func bindInstall(flags *pflag.FlagSet) action {
	var target changeFlags
	var addon addonFlags
	target.bind(flags)
	addon.bind(flags, "as installed before, else minikube's on minikube, else "+volume.AddonRoot, `as installed before; "" for none`, "as installed before, else 1h")
	flags.StringVar(&addon.defaultClass, "default-class", install.Auto, "auto, standard, local or none; auto never takes the default from another class")
	timeout := flags.Duration("timeout", 2*time.Minute, "how long to wait until it is serving; 0 does not wait")
	return func(ctx context.Context, stdout io.Writer) error {
		var f faults
		addon.check(&f)
		if *timeout < 0 {
			f.add("--timeout cannot be below zero")
		}
		if err := f.err(); err != nil {
			return err
		}
		cluster, err := target.connect(stdout)
		if err != nil {
			return err
		}
		options := install.Options{Image: addon.image, Roots: addon.roots, DefaultClass: addon.defaultClass, TrashRetention: addon.retention.typed, Timeout: *timeout}
		if flags.Changed("listen") {
			options.Listen = &addon.listen
		}
		return cluster.Install(ctx, options)
	}
}
