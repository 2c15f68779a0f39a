package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// imageReference matches [host[:port]/]path[:tag][@digest], as a container runtime reads an image name.
var imageReference = regexp.MustCompile(`^(([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d+)?/)?` +
	`[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*(:\w[\w.-]*)?(@[a-z0-9]+:[0-9a-f]+)?$`)

var defaultClasses = slices.Concat([]string{manifest.Auto}, install.Classes, []string{manifest.None})

// addAddonFlags adds the flags that install and manifests share. They configure the addon's manifests.
func addAddonFlags(flags *pflag.FlagSet) *install.Request {
	a := &install.Request{}
	a.AddFlags(flags)
	flags.StringVar(&a.Image, "image", "",
		"`reference` of the agent's image, such as localhost/storage-provisioner:dev")
	flags.StringVarP(&a.Namespace, "namespace", "n", "", "`namespace` for the agents' pods (default: kube-system)")
	flags.BoolVar(&a.NoMountPropagation, "no-mount-propagation", false,
		"for nodes with private mounts; the agents then miss disks that are mounted later")
	flags.StringVar(&a.DefaultClass, "default-class", manifest.Auto,
		"auto, standard, local, sized, shared or none; auto keeps an existing default class")
	return a
}

// validateAddonFlags refuses an empty image if needsImage is set.
func (f *flagErrors) validateAddonFlags(a *install.Request, flags *pflag.FlagSet, needsImage bool) {
	f.validateNamespace(&a.Namespace)
	switch a.Image = strings.TrimSpace(a.Image); {
	case a.Image == "" && !needsImage:
	case a.Image == "":
		f.add("--image is required, such as --image localhost/storage-provisioner:dev after `make image`")
	case strings.HasSuffix(a.Image, ".tar"):
		f.add(
			"--image %s looks like a file; load it on the nodes, and give its name, such as localhost/storage-provisioner:dev",
			text.Quote(a.Image))
	case !imageReference.MatchString(a.Image):
		f.add(
			"--image %s is not an image reference; it should look like registry.example.com/storage-provisioner:v1, with the name in lower case",
			text.Quote(a.Image))
	}
	f.validateAgentFlags(&a.Options, flags)
	for _, root := range append(a.Roots, a.SharedRoot) {
		f.refuseIf(manifest.CoversContainer(root),
			"the root %q would cover a directory that the agent's container needs; choose another for --root or --shared-root, such as one under /mnt",
			root)
	}
	f.validateChoice("--default-class", &a.DefaultClass, defaultClasses...)
}
