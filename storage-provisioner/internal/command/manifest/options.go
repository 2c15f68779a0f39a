package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Options are the settings that differ between installations.
type Options struct {
	Image        string
	Namespaces   protocol.Namespaces
	DefaultClass string // "" for none
	DefaultWish  string // its value of volume.AnnDefaultWish, or "" for install, which sees the cluster and decides
	// NoMountPropagation is for nodes whose mounts are private. A container runtime refuses propagation there.
	NoMountPropagation bool

	// The other options are flags of the agent. Flags writes them, and AddFlags reads them.
	volume.Setup
	Roots          []string
	Listen         string // "" for none
	TrashRetention string // "" for the agent's default
	SizedVolumes   bool
}

// Flags returns the agent's flags, which install and manifests take too.
func (o Options) Flags() (flags []string) {
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				flags = append(flags, "--"+name+"="+value)
			}
		}
	}
	add("root", o.Roots...)
	add("also-serve", o.AlsoServe...)
	add("local-path-namespace", o.LocalPathNamespaces...)
	for name, root := range text.InOrder(o.ClassRoots) {
		add("class-root", name+"="+root)
	}
	add("shared-root", o.SharedRoot)
	add("listen", o.Listen)
	add("trash-retention", o.TrashRetention)
	if o.SizedVolumes {
		flags = append(flags, "--sized-volumes")
	}
	if o.VolumeSnapshots {
		flags = append(flags, "--volume-snapshots")
	}
	return flags
}

// AddFlags is the reverse of Flags. The options keep their values until a flag is parsed.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&o.Roots, "root", o.Roots,
		"`directory` on each node that holds the volumes; repeat the flag for more disks (default: "+
			volume.AddonRoot+"; on minikube, "+volume.MinikubeRoot+")")
	flags.StringArrayVar(&o.AlsoServe, "also-serve", o.AlsoServe,
		"also handle the classes and PVs of this `provisioner`, such as rancher.io/local-path; repeat the flag for more")
	flags.StringArrayVar(&o.LocalPathNamespaces, "local-path-namespace", o.LocalPathNamespaces,
		"with --also-serve, the `namespace` in which a pod of local-path-provisioner pauses the agents; repeat the flag for more (default: where install finds it, or else local-path-storage and kube-system)")
	flags.StringVar(&o.SharedRoot, "shared-root", o.SharedRoot,
		"`directory` that every node has mounted from the same storage, for the class shared")
	flags.StringVar(&o.Listen, "listen", o.Listen,
		"`address` on each node for /healthz, /readyz and /metrics, such as :9810")
	flags.StringVar(&o.TrashRetention, "trash-retention", o.TrashRetention,
		"`time` for which deleted data can be restored, such as 30m or 7d; a class can override it, and 0 deletes data at once (default: 1h)")
	flags.BoolVar(&o.SizedVolumes, "sized-volumes", o.SizedVolumes,
		"offer the class sized, whose volumes have a hard limit; the agents' pods are then privileged")

	flags.BoolVar(&o.VolumeSnapshots, "volume-snapshots", o.VolumeSnapshots,
		"serve VolumeSnapshots, which need Kubernetes' CRDs")
	o.ClassRoots = labels.Merge(o.ClassRoots, nil) // a copy, which is never nil
	flags.Func("class-root",
		"`name=directory`: the default root for the class, or for all classes of the provisioner, with that name; repeat the flag for more",
		func(value string) error {
			name, root, _ := strings.Cut(value, "=")
			o.ClassRoots[name] = root
			return nil
		})
}

// Keeping returns the options with the values that an installed agent's container has, except for the flags in given.
//
// The container is the only record of the options. Every release and every method of installing writes it, and any
// second copy would be stale after `kubectl edit`.
func (o Options) Keeping(agent v1.Container, given map[string]bool) Options {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	o.AddFlags(flags)
	// Errors are ignored, because install is how a user repairs an agent that refuses its arguments.
	_ = flags.ParseAll(agent.Args, func(flag *pflag.Flag, value string) error {
		if !given[flag.Name] {
			_ = flag.Value.Set(strings.ReplaceAll(value, "$$", "$"))
		}
		return nil
	})
	if len(agent.VolumeMounts) > 0 && !given["no-mount-propagation"] {
		o.NoMountPropagation = ptr.Deref(agent.VolumeMounts[0].MountPropagation, "") == "None"
	}
	o.Image = cmp.Or(o.Image, agent.Image)
	return o
}

// Check returns an error if the options do not go with each other.
func (o Options) Check() error {
	switch {
	case o.DefaultClass == protocol.SizedClass && !o.SizedVolumes:
		return errors.New(
			"the class sized comes only with sized volumes; add --sized-volumes, which makes the agents' pods privileged, or choose another --default-class")
	case o.DefaultClass == protocol.SharedClass && o.SharedRoot == "":
		return errors.New(
			"the class shared comes only with a shared root; add --shared-root, or choose another --default-class")
	case o.SizedVolumes && o.NoMountPropagation:
		return errors.New(
			"sized volumes need mount propagation; run `mount --make-rshared /` on each node, now and at each boot, and add --no-mount-propagation=false")
	}
	for _, root := range o.directories() {
		if top := TopDirectory.FindString(root); o.SizedVolumes && (top == hostRoot || top == "/dev") {
			return fmt.Errorf(
				"the root %q collides with %s, where --sized-volumes mounts the node's own files; choose another --root, once no volume lies in this root, or use --sized-volumes=false",
				root, top)
		}
	}
	return o.Setup.Check(o.Roots)
}

// directories returns the roots, and then the shared root if there is one.
func (o Options) directories() []string {
	if o.SharedRoot == "" {
		return o.Roots
	}
	return append(slices.Clone(o.Roots), o.SharedRoot)
}
