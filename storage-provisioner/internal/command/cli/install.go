package cli

import (
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// installFlags are the flags that install and uninstall share.
type installFlags struct {
	clusterFlags
	dryRun dryRunFlag
}

func (i *installFlags) addTo(flags *pflag.FlagSet) {
	i.clusterFlags.addTo(flags)
	i.dryRun.addTo(flags)
}

func (i *installFlags) connect(stdout io.Writer) (*install.Cluster, error) {
	config, err := i.config()
	if err != nil {
		return nil, err
	}
	return install.Connect(config, stdout, bool(i.dryRun))
}

func newInstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "install", Short: "Install or upgrade the addon, and wait until it is ready", Args: noArgs, Example: `
		# Install, or upgrade to another image.
		$0 install --image localhost/storage-provisioner:dev
		# Turn on hard size limits, and keep the image and the other options.
		$0 install --sized-volumes`}
	flags := cmd.Flags()
	var common installFlags
	var addon addonFlags
	common.addTo(flags)
	addon.addTo(flags, addonDefaults{
		image: "default: as installed; required for a first installation", namespace: "as installed, or else kube-system",
		root:      "as installed, or else " + volume.AddonRoot + "; on minikube, " + volume.MinikubeRoot,
		retention: "as installed, or else 1h", sized: "as installed; =false turns it off", others: `as installed; "" turns it off`,
	})
	flags.StringVar(&addon.defaultClass, "default-class", install.Auto, "auto, standard, local, sized, shared or none; auto keeps an existing default class")
	takeOver := flags.String("take-over", "", "take over the classes and volumes of this `provisioner`, and scale its Deployment to zero; the only value is local-path")
	timeout := flags.Duration("timeout", 2*time.Minute, "how long to wait until the agents are ready; 0 does not wait")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		addon.validate(&f, flags.Changed("image"))
		if flags.Changed("take-over") {
			// Users also know it by the name of its Deployment, and by its provisioner name.
			*takeOver = strings.TrimSuffix(strings.TrimPrefix(text.Fold(*takeOver), "rancher.io/"), "-provisioner")
			f.validateChoice("--take-over", takeOver, "local-path")
		}
		if *timeout < 0 {
			f.add("--timeout cannot be below zero")
		}
		if err := f.err(); err != nil {
			return err
		}
		cluster, err := common.connect(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		options := install.Options{Image: addon.image, Namespace: addon.namespace, Roots: addon.roots, DefaultClass: addon.defaultClass, TrashRetention: addon.retention.text, Timeout: *timeout, TakeOver: *takeOver != ""}
		if flags.Changed("listen") {
			options.Listen = &addon.listen
		}
		if flags.Changed("sized-volumes") {
			options.SizedVolumes = &addon.sized
		}
		if flags.Changed("also-serve") {
			options.AlsoServe = &addon.setup.AlsoServe
		}
		if flags.Changed("local-path-namespace") {
			options.LocalPathNamespaces = &addon.setup.LocalPathNamespaces
		}
		if flags.Changed("class-root") {
			options.ClassRoots = addon.setup.ClassRoots
		}
		if flags.Changed("shared-root") {
			options.SharedRoot = &addon.setup.SharedRoot
		}
		if err = cluster.Install(cmd.Context(), options); errors.Is(err, install.ErrNoImage) {
			return usageError{err}
		}
		return err
	}
	return cmd
}
