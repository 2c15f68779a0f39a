package volume

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	maxFileName    = 255
	maxFolders     = 8
	shortUIDLength = 8

	namespaceField = "{namespace}"
	claimField     = "{claim}"
	pvField        = "{pv}"
)

// pattern is a checked pathPattern, one element for each folder.
type pattern []string

var (
	defaultPattern = pattern{namespaceField, claimField}

	// fields also has the spellings of other provisioners, such as {{ .PVC.Name }} and ${pvc.name}.
	fields = map[string]string{
		"namespace": namespaceField, "pvcnamespace": namespaceField,
		"claim": claimField, "pvcname": claimField,
		"pv": pvField, "pvname": pvField,
	}
	anyField  = regexp.MustCompile(`\{\{[^{}]*\}\}|\$?\{[^{}]*\}`)
	fieldTrim = strings.NewReplacer("{", "", "}", "", "$", "", ".", "", " ", "")
	folder    = regexp.MustCompile(`^([\w.-]|\{(namespace|claim|pv)\})+$`)
)

func parsePattern(value string) (p pattern, err error) {
	value = anyField.ReplaceAllStringFunc(value, func(typed string) string {
		name := fieldTrim.Replace(text.Fold(typed))
		field, known := fields[name]
		if !known {
			hint := "the fields are {namespace}, {claim} and {pv}"
			// {name} could mean any of them, although it is a part of "namespace".
			if nearest := text.Nearest(name, []string{"namespace", "claim", "pv"}); nearest != "" && name != "name" {
				hint = "the nearest is {" + nearest + "}"
			}
			err = fmt.Errorf("whose field %s is unknown (%s)", text.Quote(typed), hint)
		}
		return field
	})
	for element := range strings.SplitSeq(strings.TrimSuffix(value, "/"), "/") {
		p = append(p, strings.TrimSpace(element))
	}
	unfit := func(element string) bool {
		return element == "." || element == ".." || !folder.MatchString(element)
	}
	switch {
	case err != nil:
	case p[0] != namespaceField:
		err = errors.New("which must begin with {namespace}/, as in {namespace}/{claim}")
	case slices.ContainsFunc(p, unfit):
		err = errors.New(
			`whose directory names may contain only fields, letters, digits, ".", "-" and "_", and may not be empty, "." or ".."`)
	case !strings.Contains(value, claimField) && !strings.Contains(value, pvField):
		err = errors.New("which must contain {claim} or {pv}, because volumes cannot share a directory")
	case len(p) > maxFolders:
		err = fmt.Errorf("which is more than %d directories deep", maxFolders)
	}
	return p, err
}

// paths lists where a claim's volume may go, relative to the root, best first. No claim's name has
// an underscore, so with the default pattern a later path never takes another claim's first choice.
func (p pattern) paths(claim Meta) []string {
	uid, last := string(claim.UID), len(p)-1
	short := "_" + uid[:min(len(uid), shortUIDLength)]
	paths := []string{p.fill(claim, "", last), p.fill(claim, short, last), p.fill(claim, "_"+uid, last)}
	if last > 1 {
		// A folder on the way may be another volume.
		paths = append(paths, p.fill(claim, short, 1))
	}
	return paths
}

// pathsFor leaves out the path that has no part of the claim's UID, unless the class asks for predictable paths. An old
// PV that comes back from a backup then never points at another volume's data.
func (p parameters) pathsFor(claim Meta) []string {
	if p.setsPath || p.reuse {
		return p.pattern.paths(claim)
	}
	return p.pattern.paths(claim)[1:]
}

// uniquePaths is paths for the shared root. Each has the claim's UID, so no other volume will ever be there.
func (p pattern) uniquePaths(claim Meta) []string {
	uid, last := string(claim.UID), len(p)-1
	paths := []string{p.fill(claim, "", last), p.fill(claim, "_"+uid, last), p.fill(claim, "_"+uid, 1)}
	return slices.Compact(slices.DeleteFunc(paths, func(path string) bool { return !strings.Contains(path, uid) }))
}

// fill returns the pattern's path for a claim, with a suffix on one of its folders.
func (p pattern) fill(claim Meta, suffix string, at int) string {
	values := strings.NewReplacer(namespaceField, claim.Namespace, claimField, claim.Name, pvField,
		NameForUID(claim.UID))
	elements := make([]string, len(p))
	for i, element := range p {
		element, end := values.Replace(element), ""
		if i == at {
			end = suffix
		}
		elements[i] = element[:min(len(element), maxFileName-len(end))] + end
	}
	return strings.Join(elements, "/")
}

// HasOpaquePaths reports whether another provisioner gave a class's volumes paths that cannot be read as
// <namespace>/<claim>.
func HasOpaquePaths(class *storagev1.StorageClass) bool {
	given := strings.TrimSpace(class.Parameters["pathPattern"])
	p, err := parsePattern(given)
	return given != "" && (err != nil || !slices.Equal(p, defaultPattern))
}
