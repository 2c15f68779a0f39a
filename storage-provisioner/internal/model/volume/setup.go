package volume

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// Setup has the flags that say which further volumes the agents serve. It is the same on every node, and each agent's
// report repeats it for the commands. The zero Setup serves only our own provisioner names, on the nodes' own roots.
type Setup struct {
	// the names of provisioners that have been taken over
	AlsoServe       []string          `json:"alsoServe,omitempty"`
	ClassRoots      map[string]string `json:"classRoots,omitempty"` // by the name of a class, or of a provisioner
	SharedRoot      string            `json:"sharedRoot,omitempty"`
	VolumeSnapshots bool              `json:"volumeSnapshots,omitempty"`
	// LocalPathNamespaces is where the local-path-provisioner that was taken over would run.
	LocalPathNamespaces []string `json:"localPathNamespaces,omitempty"`
}

// Serves reports whether provisioner is one of our names, or one that has been taken over.
func (s Setup) Serves(provisioner string) bool {
	return IsOurName(provisioner) || slices.Contains(s.AlsoServe, provisioner)
}

// ServesPV is Serves for the name under which a PV was provisioned.
func (s Setup) ServesPV(pv *v1.PersistentVolume) bool { return s.Serves(Provisioner(pv)) }

// SummarizePV returns what agents cache of a PersistentVolume.
func (s Setup) SummarizePV(object *v1.PersistentVolume) *PV {
	pv := SummarizePV(object)
	pv.TakenOver = slices.Contains(s.AlsoServe, pv.Provisioner)
	if pv.Shared = s.IsSharedPV(object); pv.Shared {
		pv.Location, pv.hostnames, pv.nodeNames = Location{}, nil, nil
	}
	return pv
}

// defaultRoot returns the root of a class that names none.
func (n Node) defaultRoot(class *storagev1.StorageClass) string {
	if class.Provisioner == SharedProvisioner {
		return n.SharedRoot
	}
	return cmp.Or(n.ClassRoots[class.Name], n.ClassRoots[class.Provisioner], cmp.Or(n.Roots...))
}

// Check returns every way in which the setup does not go with the roots, which must be clean.
func (s Setup) Check(roots []string) error {
	var faults []string
	for _, name := range s.AlsoServe {
		if IsOurName(name) {
			faults = append(faults, fmt.Sprintf(
				"--also-serve %s is not needed, because that provisioner name is served anyway; omit it", name))
		} else if validation.IsQualifiedName(strings.ToLower(name)) != nil ||
			strings.HasPrefix(name, "kubernetes.io/") {
			faults = append(faults, fmt.Sprintf(
				"--also-serve %s must be the name of one external provisioner, such as rancher.io/local-path; `kubectl get storageclass` shows the names",
				text.Quote(name)))
		}
	}
	if s.SharedRoot != "" {
		if fault := rootFault(s.SharedRoot, roots); fault != "" {
			faults = append(faults, fmt.Sprintf("--shared-root %q %s", s.SharedRoot, fault))
		}
	}
	for name, root := range text.InOrder(s.ClassRoots) {
		if validation.IsDNS1123Subdomain(name) != nil && !s.Serves(name) {
			faults = append(faults, fmt.Sprintf(
				"--class-root names %s, which is neither a valid class name nor a provisioner name that storage-provisioner handles",
				text.Quote(name)))
		} else if !slices.Contains(roots, root) && root != s.SharedRoot {
			faults = append(faults, fmt.Sprintf(
				"--class-root gives %s the directory %q, which must also be given as a --root or as the --shared-root",
				name, root))
		}
	}
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}

// The roots that are used when none is given.
const (
	MinikubeRoot = "/tmp/hostpath-provisioner"
	AddonRoot    = "/var/lib/storage-provisioner"
)

// CleanRoots checks the values of --root, and returns them in the form that paths are compared in.
func CleanRoots(given []string) ([]string, error) {
	var roots, faults []string
	for _, root := range given {
		if fault := rootFault(root, roots); fault != "" {
			faults = append(faults, fmt.Sprintf("--root %q %s", root, fault))
		} else {
			roots = append(roots, path.Clean(root))
		}
	}
	if len(faults) > 0 {
		return nil, errors.New(strings.Join(faults, "; "))
	}
	return roots, nil
}

func rootFault(root string, others []string) string {
	clean := path.Clean(root)
	switch {
	case strings.TrimSpace(root) != root, !utf8.ValidString(root),
		strings.ContainsFunc(root, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "has a stray space or an unprintable character; remove it"
	case !path.IsAbs(root):
		return "must be an absolute path, such as " + AddonRoot
	case strings.Contains(root, ",/"):
		return "looks like a list; give one directory, and repeat --root for more"
	case clean == "/":
		return "must be a directory of its own"
	}
	for _, other := range others {
		if strings.HasPrefix(clean+"/", other+"/") || strings.HasPrefix(other, clean+"/") {
			return fmt.Sprintf("overlaps the root %q; each root must be a directory of its own", other)
		}
	}
	return ""
}

// RootOf returns the root in which a volume could be at dir, or "".
func RootOf(roots []string, dir string) string {
	for _, root := range roots {
		if _, ok := Within(root, dir); ok {
			return root
		}
	}
	return ""
}
