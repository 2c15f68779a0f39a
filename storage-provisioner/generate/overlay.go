package main

import (
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
)

// overlay returns a kustomization that patches the objects of base into those of wanted. resources must name the files
// of any further objects.
func overlay(base, wanted manifest.Options, resources, comment string) string {
	text := fmt.Sprintf(
		"# %s\n# %s\napiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: %s\npatches:\n",
		notice, comment, resources)
	changed := manifest.Objects(wanted)
	for _, object := range manifest.Objects(base) {
		if patch := diff("", object.Object, find(changed, object).Object); patch != "" {
			text += fmt.Sprintf("  - target: {kind: %s, name: %s}\n    patch: |-\n%s",
				object.GetKind(), object.GetName(), patch)
		}
	}
	return text
}

// diff returns the lines of a JSON patch that turns one value into another. A nil value is one that is absent.
func diff(path string, from, to any) (patch string) {
	fromMap, _ := from.(map[string]any)
	toMap, _ := to.(map[string]any)
	fromList, _ := from.([]any)
	toList, _ := to.([]any)
	switch {
	case reflect.DeepEqual(from, to):
	case from == nil:
		return fmt.Sprintf("      - {op: add, path: %s, value: %s}\n", path, toJSON(to))
	case to == nil:
		return fmt.Sprintf("      - {op: remove, path: %s}\n", path)
	case fromMap != nil && toMap != nil:
		for _, key := range sets.List(sets.KeySet(fromMap).Union(sets.KeySet(toMap))) {
			patch += diff(path+"/"+strings.NewReplacer("~", "~0", "/", "~1").Replace(key), fromMap[key], toMap[key])
		}
	case fromList != nil && len(toList) >= len(fromList):
		for i, item := range toList {
			if i < len(fromList) {
				patch += diff(fmt.Sprint(path, "/", i), fromList[i], item)
			} else {
				patch += diff(path+"/-", nil, item)
			}
		}
	default:
		return fmt.Sprintf("      - {op: replace, path: %s, value: %s}\n", path, toJSON(to))
	}
	return patch
}
