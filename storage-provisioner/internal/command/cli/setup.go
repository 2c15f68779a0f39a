package cli

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// validateAgentFlags checks and normalises the flags of manifest.Options.AddFlags, which run, install and manifests
// share. It leaves to volume.Setup.Check what depends on the roots. An empty value stands for none.
func (f *flagErrors) validateAgentFlags(o *manifest.Options, flags *pflag.FlagSet) {
	var err error
	o.Roots, err = volume.CleanRoots(o.Roots)
	f.refuseIf(err != nil, "%v", err)
	f.validateListenAddress(&o.Listen)
	if flags.Changed("trash-retention") {
		retention, err := volume.ParseRetention(o.TrashRetention)
		f.refuseIf(err != nil, "--trash-retention is %s, %v", text.Quote(o.TrashRetention), err)
		o.TrashRetention = retention.String()
	}

	typed := o.Setup
	o.Setup = volume.Setup{AlsoServe: distinctNames(typed.AlsoServe), VolumeSnapshots: typed.VolumeSnapshots}
	err = o.Setup.Check(nil)
	f.refuseIf(err != nil, "%v", err)
	o.LocalPathNamespaces, o.ClassRoots = distinctNames(typed.LocalPathNamespaces), map[string]string{}
	for _, name := range o.LocalPathNamespaces {
		f.refuseIf(validation.IsDNS1123Label(name) != nil,
			"--local-path-namespace %s must be the name of one namespace, such as local-path-storage", text.Quote(name))
	}
	if typed.SharedRoot != "" {
		o.SharedRoot = f.cleanDirectory("--shared-root", typed.SharedRoot)
	}
	for name, dir := range typed.ClassRoots {
		if name = strings.TrimSpace(name); name != "" && dir != "" {
			o.ClassRoots[name] = f.cleanDirectory("--class-root", dir)
		} else if name+dir != "" {
			f.add("--class-root %s must be a name and a directory, such as local-path=/opt/local-path-provisioner",
				text.Quote(name+dir))
		}
	}
}

// distinctNames trims the values of a repeated flag, and leaves out those that are empty or repeated.
func distinctNames(values []string) (names []string) {
	for _, name := range values {
		if name = strings.TrimSpace(name); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// cleanDirectory checks a flag's value as that of --root is checked. It returns "" after a mistake.
func (f *flagErrors) cleanDirectory(flag, dir string) string {
	clean, err := volume.CleanRoots([]string{dir})
	if err != nil {
		f.add("%s", strings.Replace(err.Error(), "--root", flag, 1))
		return ""
	}
	return clean[0]
}
