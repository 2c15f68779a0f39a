package cli

import (
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/install"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// imageReference matches [host[:port]/]path[:tag][@digest], as a container runtime reads an image name.
var imageReference = regexp.MustCompile(`^(([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d+)?/)?` +
	`[a-z0-9]+([._-]+[a-z0-9]+)*(/[a-z0-9]+([._-]+[a-z0-9]+)*)*(:\w[\w.-]*)?(@[a-z0-9]+:[0-9a-f]+)?$`)

var defaultClasses = []string{install.Auto, protocol.StandardClass, protocol.LocalClass, protocol.SizedClass, protocol.SharedClass, install.None}

// addonFlags are the flags that install and manifests share. They configure the addon's manifests.
type addonFlags struct {
	image, namespace, defaultClass, listen string
	roots                                  []string
	retention                              retentionFlag
	sized                                  bool
	setup                                  setupFlags
}

// addonDefaults describes in words what each flag does when it is left out.
type addonDefaults struct{ image, namespace, root, retention, sized, others string }

func (a *addonFlags) addTo(flags *pflag.FlagSet, usual addonDefaults) {
	a.setup.addTo(flags, usual.others)
	a.retention.addTo(flags, usual.retention)
	flags.StringVar(&a.image, "image", "", "`reference` of the agent's image, such as localhost/storage-provisioner:dev ("+usual.image+")")
	flags.StringVarP(&a.namespace, "namespace", "n", "", "`namespace` for the agents' pods (default: "+usual.namespace+")")
	flags.StringArrayVar(&a.roots, "root", nil, "`directory` on each node that holds the volumes; repeat the flag for more disks (default: "+usual.root+")")
	flags.StringVar(&a.listen, "listen", "", "`address` on each node for /healthz, /readyz and /metrics, such as :9810 (default: "+usual.others+")")
	flags.BoolVar(&a.sized, "sized-volumes", false, "add the class sized, whose volumes have a hard limit, and make the agents' pods privileged (default: "+usual.sized+")")
}

// validate refuses an empty image if needsImage is set.
func (a *addonFlags) validate(f *flagErrors, needsImage bool) {
	f.validateNamespace(&a.namespace)
	switch a.image = strings.TrimSpace(a.image); {
	case a.image == "" && !needsImage:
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
			f.add("--root %q would cover a directory that the agent's container needs; choose another, such as %s", root, volume.AddonRoot)
		}
	}
	if a.setup.validate(f); manifest.CoversContainer(a.setup.SharedRoot) {
		f.add("--shared-root %q would cover a directory that the agent's container needs; mount the storage elsewhere, such as at /mnt/shared", a.setup.SharedRoot)
	}
	f.validateChoice("--default-class", &a.defaultClass, defaultClasses...)
}
