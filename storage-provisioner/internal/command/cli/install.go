package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newInstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "install", Short: "Install or upgrade the addon, and wait until it is ready",
		Args: noArgs, Example: `
		# Install, or upgrade to another image.
		$0 install --image localhost/storage-provisioner:dev
		# Turn on hard size limits, and keep the image and the other options.
		$0 install --sized-volumes`}
	flags := cmd.Flags()
	var v verb
	v.define(cmd)
	addon := addAddonFlags(flags)
	addDryRunFlag(flags, &addon.DryRun)
	takeOver := flags.String("take-over", "",
		"take over the classes and volumes of this `provisioner`, and scale its Deployment to zero; the only value is local-path")
	flags.DurationVar(&addon.Timeout, "timeout", 2*time.Minute,
		"how long to wait until the agents are ready; 0 does not wait")
	cmd.RunE = func(*cobra.Command, []string) error {
		addon.Given = map[string]bool{}
		flags.Visit(func(flag *pflag.Flag) { addon.Given[flag.Name] = true })
		v.validateAddonFlags(addon, flags, addon.Given["image"])
		if addon.TakeOver = addon.Given["take-over"]; addon.TakeOver {
			// Users also know it by the name of its Deployment, and by its provisioner name.
			*takeOver = strings.TrimSuffix(strings.TrimPrefix(text.Fold(*takeOver), "rancher.io/"), "-provisioner")
			v.validateChoice("--take-over", takeOver, "local-path")
		}
		v.refuseIf(addon.Timeout < 0, "--timeout cannot be below zero")
		client, err := v.connectIfValid(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		if err = install.Install(cmd.Context(), client, *addon); errors.Is(err, install.ErrNoImage) {
			return usageError{err}
		}
		return err
	}
	return cmd
}

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "uninstall", Short: "Remove the addon, and keep all data", Args: noArgs, Example: `
		# See what would be removed, and then remove it.
		$0 uninstall --dry-run
		$0 uninstall`}
	var target clusterFlags
	var dryRun bool
	target.addTo(cmd.Flags())
	addDryRunFlag(cmd.Flags(), &dryRun)
	cmd.RunE = func(*cobra.Command, []string) error {
		client, err := target.connect(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return install.Uninstall(cmd.Context(), client, dryRun)
	}
	return cmd
}
