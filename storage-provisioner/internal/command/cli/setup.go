package cli

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// setupFlags are the flags of a volume.Setup, which run, install and manifests share.
type setupFlags struct {
	volume.Setup                               // complete after validate
	alsoServe, localPathNamespaces, classRoots []string
}

func (s *setupFlags) addTo(flags *pflag.FlagSet, usual string) {
	flags.StringArrayVar(&s.alsoServe, "also-serve", nil,
		"also handle the classes and PVs of this `provisioner`, such as rancher.io/local-path; repeat the flag for more (default: "+
			usual+")")
	flags.StringArrayVar(&s.localPathNamespaces, "local-path-namespace", nil,
		"with --also-serve, the `namespace` in which a pod of local-path-provisioner pauses the agents; repeat the flag for more (default: where install finds it, or else local-path-storage and kube-system)")
	flags.StringArrayVar(&s.classRoots, "class-root", nil,
		"`name=directory`: the default root for the class, or for all classes of the provisioner, with that name; repeat the flag for more (default: "+
			usual+")")
	flags.StringVar(&s.SharedRoot, "shared-root", "",
		"`directory` that every node has mounted from the same storage, for the class shared (default: "+usual+")")
}

// validate leaves to volume.Setup.Check what depends on the roots. An empty value stands for none.
func (s *setupFlags) validate(f *flagErrors) {
	s.ClassRoots = map[string]string{}
	for _, name := range s.alsoServe {
		if name = strings.TrimSpace(name); name != "" && !slices.Contains(s.AlsoServe, name) {
			s.AlsoServe = append(s.AlsoServe, name)
		}
	}
	for _, name := range s.localPathNamespaces {
		if name = strings.TrimSpace(name); len(validation.IsDNS1123Label(name)) == 0 {
			s.LocalPathNamespaces = append(s.LocalPathNamespaces, name)
		} else if name != "" {
			f.add("--local-path-namespace %s must be the name of one namespace, such as local-path-storage",
				text.Quote(name))
		}
	}
	if s.SharedRoot != "" {
		s.SharedRoot = f.cleanDirectory("--shared-root", s.SharedRoot)
	}
	if err := s.Check(nil); err != nil {
		f.add("%v", err)
	}
	for _, value := range s.classRoots {
		if name, dir, _ := strings.Cut(value, "="); strings.TrimSpace(name) != "" && dir != "" {
			s.ClassRoots[strings.TrimSpace(name)] = f.cleanDirectory("--class-root", dir)
		} else if value != "" {
			f.add("--class-root %s must be a name and a directory, such as local-path=/opt/local-path-provisioner",
				text.Quote(value))
		}
	}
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

// retentionFlag is --trash-retention.
type retentionFlag struct {
	text  string // normalised by validate; "" if the flag was not given
	flags *pflag.FlagSet
}

func (r *retentionFlag) addTo(flags *pflag.FlagSet, defaultValue string) {
	r.flags = flags
	flags.StringVar(&r.text, "trash-retention", "",
		"`time` for which deleted data can be restored, such as 30m or 7d; a class can override it, and 0 deletes data at once (default: "+
			defaultValue+")")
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
