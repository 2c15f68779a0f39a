package volume

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"
)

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
	case strings.TrimSpace(root) != root, !utf8.ValidString(root), strings.ContainsFunc(root, func(r rune) bool { return !unicode.IsPrint(r) }):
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
