package volume

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// ParameterNames lists what a class may have under parameters. parameterNamesOf says which apply to a class.
var ParameterNames = []string{
	// The root for the volume, which must be a `--root` or the shared root. The default is the one that `--class-root`
	// gives, or else the first.
	"root",
	// The volume's path in the root. It begins with `{namespace}/`, contains `{claim}` or `{pv}`, and is at most eight
	// directories deep. `{{ .PVC.Name }}` and `${pvc.name}` work too. A path that is in use gets a suffix. The default
	// is `{namespace}/{claim}_` and eight characters of the claim's UID.
	"pathPattern",
	// The octal mode of the volume's directory. The default is `"0777"`.
	"mode",
	// The numeric owner and group of that directory. The default is root.
	"uid",
	"gid",
	// How long deleted data stays in the trash, such as `30m` or `7d`. It overrides `--trash-retention`.
	"trashRetention",
	// With `"true"`, a new claim gets the directory that is already at its path, by default `{namespace}/{claim}`. Not
	// for sized or shared volumes.
	"reuse",
	// A sized volume's filesystem: `ext4`, which is the default, or `xfs`.
	"fsType",
	// With `"true"`, no space is reserved for a sized volume.
	"sparse",
}

const defaultMode = 0o777

func parameterNamesOf(class *storagev1.StorageClass) []string {
	others := []string{"fsType", "sparse"}
	if IsSized(class) {
		others = []string{"reuse"}
	}
	return slices.DeleteFunc(slices.Clone(ParameterNames), func(name string) bool {
		return slices.Contains(others, name)
	})
}

// parameters is a class's parameters, checked and with the defaults filled in.
type parameters struct {
	root     string
	pattern  pattern
	mode     uint32
	uid, gid int // -1 if not set

	retention string // "" if not set
	reuse     bool
	setsPath  bool // the class has a valid pathPattern

	fsType string // "" if not set
	sparse bool
	faults []unmet
}

// parseParameters finds every fault. The zero Node is for reading what a class says regardless of the node.
func parseParameters(class *storagev1.StorageClass, node Node) parameters {
	names := parameterNamesOf(class)
	p := parameters{root: node.defaultRoot(class), pattern: defaultPattern, mode: defaultMode, uid: -1, gid: -1}
	// A class of a provisioner that has been taken over has the settings of local-path-provisioner.
	takenOver, isShared := !IsOurName(class.Provisioner), node.isSharedRoot(p.root)
	seen := map[string]bool{}
	for key, typed := range text.InOrder(class.Parameters) {
		name, value := parameterNamed(key, names), strings.TrimSpace(typed)
		label := cmp.Or(name, key)
		switch {
		case takenOver && key == "nodePath" && value != "" && !isShared:
			name = "root"
		case takenOver && key == "nodeAffinityKey" && value == v1.LabelHostname:
			continue
		}
		if name == "" {
			p.faults = append(p.faults, unknownParameter(key, names))
		} else if seen[name] {
			p.faults = append(p.faults, unmet{what: "the parameter " + name + " twice, in two spellings"})
		} else if err := p.set(name, value, node); err != nil {
			fault := unmet{what: fmt.Sprintf("the %s %s, %v", label, text.Quote(value), err)}
			if name == "root" {
				fault.advice =
					"If the root is correct, pass it with --root, or list the nodes that have it in the class's allowedTopologies."
			} else if name == "pathPattern" && takenOver {
				p.pattern, fault.severity, fault.advice = defaultPattern, neverRefused,
					"New volumes get the default path instead."
			}
			p.faults = append(p.faults, fault)
		}
		seen[name] = true
	}
	return p
}

// parameterNamed returns the one of names that key spells, or "".
func parameterNamed(key string, names []string) string {
	for _, name := range names {
		if text.Fold(name) == text.Fold(key) {
			return name
		}
	}
	return ""
}

// unknownParameter takes only a typo for a mistake. Real parameters of other provisioners, such as
// gidAllocate, may well have one of our names in them.
func unknownParameter(key string, names []string) unmet {
	fault := unmet{
		what: "the unknown parameter " + text.Quote(key), advice: adviceOnParameter(key), severity: refusedInOurClasses,
	}
	if nearest := text.Nearest(key, names); nearest != "" && fault.advice == "" {
		if fault.what += " (the nearest is " + nearest + ")"; text.Near(key, nearest) {
			fault.severity = alwaysRefused
			return fault
		}
	}
	fault.choices = "The valid parameters are " + strings.Join(names, ", ") + "."
	return fault
}

func (p *parameters) set(name, value string, node Node) (err error) {
	switch name {
	case "root":
		p.root, err = pickRoot(value, node)
	case "pathPattern":
		p.pattern, err = parsePattern(value)
		p.setsPath = err == nil
	case "mode":
		p.mode, err = parseMode(value)
	case "uid":
		p.uid, err = parseID(value)
	case "gid":
		p.gid, err = parseID(value)
	case "trashRetention":
		var retention time.Duration
		if retention, err = ParseRetention(value); err == nil {
			p.retention = retention.String()
		}
	case "reuse":
		p.reuse, err = parseSwitch(value)
	case "fsType":
		p.fsType, err = parseFSType(value)
	case "sparse":
		p.sparse, err = parseSwitch(value)
	}
	return err
}

// pickRoot forgives letter case only where that leaves one root.
func pickRoot(value string, node Node) (string, error) {
	value, roots := path.Clean(value), node.Roots
	if node.SharedRoot != "" {
		roots = append(slices.Clone(roots), node.SharedRoot)
	}
	if slices.Contains(roots, value) {
		return value, nil
	}
	alike := slices.DeleteFunc(slices.Clone(roots), func(root string) bool { return !strings.EqualFold(root, value) })
	if len(alike) == 1 {
		return alike[0], nil
	}
	who, hint := "the provisioner", fmt.Sprintf("its roots are %q", roots)
	if node.Name != "" {
		who += " on node " + node.Name
	}
	if nearest := text.Nearest(value, roots); nearest != "" {
		hint = "the nearest is " + text.Quote(nearest)
	}
	return "", fmt.Errorf("which %s was not given with --root (%s)", who, hint)
}

// rootOf returns the root of a class's volumes, or "" if the node lacks that root or has none at all.
func (n Node) rootOf(class *storagev1.StorageClass) string {
	if len(n.Roots) == 0 {
		return ""
	}
	return parseParameters(class, n).root
}

// HasRootOf reports whether the node has the root that a class names.
func (n Node) HasRootOf(class *storagev1.StorageClass) bool { return n.rootOf(class) != "" }

func parseMode(value string) (uint32, error) {
	digits := strings.TrimPrefix(text.Fold(value), "0o")
	mode, err := strconv.ParseUint(digits, 8, 12)
	if err != nil || len(digits) < 3 {
		return 0, errors.New(`which must be three or four octal digits in quotes, such as "0750"`)
	}
	return uint32(mode), nil
}

func parseSwitch(value string) (bool, error) {
	switch text.Fold(value) {
	case "true", "yes":
		return true, nil
	case "false", "no":
		return false, nil
	}
	return false, errors.New(`which must be "true" or "false", in quotes`)
}

// parseID takes the range that a pod's securityContext does.
func parseID(value string) (int, error) {
	id, err := strconv.ParseUint(value, 10, 31)
	if err != nil {
		return 0, errors.New(`which must be a number from 0 to 2147483647, such as "1000"`)
	}
	return int(id), nil
}

// RootFor returns the root for a volume that moves to the node, or "" if the node lacks the root of its class. class is
// nil if it has been deleted. A class that has been given the shared root since the volume was made counts as deleted.
func (n Node) RootFor(class *storagev1.StorageClass) string {
	if class == nil || n.IsSharedClass(class) {
		class = &storagev1.StorageClass{}
	}
	return n.rootOf(class)
}
