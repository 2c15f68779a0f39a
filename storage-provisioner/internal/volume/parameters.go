package volume

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// ParameterNames lists what a class may have under parameters.
var ParameterNames = []string{"root", "pathPattern", "mode", "uid", "gid", "trashRetention", "reuse"}

// parameters is a class's parameters, checked and with the defaults filled in.
type parameters struct {
	root     string
	pattern  pattern
	mode     uint32
	uid, gid int // -1 if not set

	retention string // "" if not set
	reuse     bool
}

// parseParameters returns every fault, as a clause that follows "The class has".
func parseParameters(given map[string]string, roots []string) (p parameters, faults []string) {
	p = parameters{root: roots[0], pattern: defaultPattern, mode: 0o777, uid: -1, gid: -1}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		name, value := text.Nearest(key, ParameterNames), strings.TrimSpace(given[key])
		if text.Fold(key) != text.Fold(name) {
			faults = append(faults, fmt.Sprintf("the unknown parameter %s (the nearest is %s)", text.Quote(key), name))
			continue
		}
		if seen[name] {
			faults = append(faults, fmt.Sprintf("the parameter %s twice, in two spellings", name))
		} else if err := p.set(name, value, roots); err != nil {
			faults = append(faults, fmt.Sprintf("the %s %s, %v", name, text.Quote(value), err))
		}
		seen[name] = true
	}
	return p, faults
}

func (p *parameters) set(name, value string, roots []string) (err error) {
	switch name {
	case "root":
		p.root, err = pickRoot(value, roots)
	case "pathPattern":
		p.pattern, err = parsePattern(value)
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
	}
	return err
}

// pickRoot forgives letter case only where that leaves one root.
func pickRoot(value string, roots []string) (string, error) {
	value = path.Clean(value)
	if slices.Contains(roots, value) {
		return value, nil
	}
	alike := slices.DeleteFunc(slices.Clone(roots), func(root string) bool { return !strings.EqualFold(root, value) })
	if len(alike) == 1 {
		return alike[0], nil
	}
	return "", fmt.Errorf("which the provisioner was not given with --root (the nearest is %s)", text.Quote(text.Nearest(value, roots)))
}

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

// bindFlags are the mount options that hold for a bind mount, which is how the kubelet mounts a
// directory. The kernel takes any other, and ignores it.
var bindFlags = []string{
	"noatime", "nodiratime", "relatime", "strictatime", "nodev", "noexec", "nosuid", "nosymfollow", "ro",
	"atime", "diratime", "dev", "exec", "suid", "rw", "defaults",
}

// parseMountOptions returns faults as parseParameters does.
func parseMountOptions(given []string) (options, faults []string) {
	for option := range strings.FieldsFuncSeq(strings.Join(given, ","), func(r rune) bool { return r == ',' }) {
		if folded := text.Fold(option); slices.Contains(bindFlags, folded) {
			options = append(options, folded)
		} else {
			faults = append(faults, fmt.Sprintf("the mount option %s, which has no effect on a directory (the nearest that has is %s)",
				text.Quote(option), text.Nearest(option, bindFlags)))
		}
	}
	return options, faults
}
