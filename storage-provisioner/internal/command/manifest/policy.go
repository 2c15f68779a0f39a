package manifest

import (
	"encoding/json"
	"slices"
)

// PolicyKind is the kind of the object that confines the agents' token. Kubernetes has it from 1.30.
const PolicyKind = "ValidatingAdmissionPolicy"

// configurePolicy sets the policy's first two variables. A list of strings in JSON is also one in CEL.
func configurePolicy(policy *Object, options Options) {
	roots := options.Roots
	if options.Setup.SharedRoot != "" {
		roots = append(slices.Clone(roots), options.Setup.SharedRoot)
	}
	variables := nestedMap(policy.Object, "spec")["variables"].([]any)
	for i, values := range [][]string{roots, options.Setup.AlsoServe} {
		list, err := json.Marshal(append([]string{}, values...))
		must(err)
		variables[i].(map[string]any)["expression"] = string(list)
	}
}
