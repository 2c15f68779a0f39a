package cli

import (
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// imageReference matches [host[:port]/]path[:tag][@digest], as a container runtime reads an image name.
var imageReference = regexp.MustCompile(`^(([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d+)?/)?` +
	`[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*(:\w[\w.-]*)?(@[a-z0-9]+:[0-9a-f]+)?$`)

// addonFlags are the flags that install and manifests share. They configure the addon's manifests.
type addonFlags struct {
	image, defaultClass, listen string
	roots                       []string
	retention                   retentionFlag
	sized                       bool
	setup                       setupFlags
}

func (a *addonFlags) addTo(flags *pflag.FlagSet, defaultRoot, defaultOrNone, defaultRetention, defaultSized string) {
	a.setup.addTo(flags, defaultOrNone)
	a.retention.addTo(flags, defaultRetention)
	flags.StringVar(&a.image, "image", "", "`reference` of the provisioner's image, such as localhost/storage-provisioner:dev (required)")
	flags.StringArrayVar(&a.roots, "root", nil, "`directory` on each node that holds the volumes; repeat it for more disks (default: "+defaultRoot+")")
	flags.StringVar(&a.listen, "listen", "", "`address` on each node for /healthz, /readyz and /metrics, such as :9810 (default: "+defaultOrNone+")")
	flags.BoolVar(&a.sized, "sized-volumes", false, "add the class sized, whose volumes have a hard limit, and make the agents' pods privileged (default: "+defaultSized+")")
}

func (a *addonFlags) validate(f *flagErrors) {
	switch a.image = strings.TrimSpace(a.image); {
	case a.image == "":
		f.add("--image is required, such as --image localhost/storage-provisioner:dev after `make image`")
	case strings.HasSuffix(a.image, ".tar"):
		f.add("--image %s looks like a file; load it on the nodes, and give its name, such as localhost/storage-provisioner:dev", text.Quote(a.image))
	case !imageReference.MatchString(a.image):
		f.add("--image %s is not an image reference; it should look like registry.example.com/storage-provisioner:v1, with the name in lower case", text.Quote(a.image))
	}
	f.validateListenAddress(&a.listen)
	a.retention.validate(f)
	f.cleanRoots(&a.roots)
	for _, root := range a.roots {
		if manifest.CoversContainer(root) {
			f.add("--root %q would cover something that the container needs; choose another, such as %s", root, volume.AddonRoot)
		}
	}
	if a.setup.validate(f); manifest.CoversContainer(a.setup.SharedRoot) {
		f.add("--shared-root %q would cover something that the container needs; mount the storage elsewhere, such as at /mnt/shared", a.setup.SharedRoot)
	}
	f.validateChoice("--default-class", &a.defaultClass, install.Auto, manifest.StandardClass, manifest.LocalClass, manifest.SizedClass, manifest.SharedClass, install.None)
}
