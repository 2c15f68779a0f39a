package manifest

import (
	"cmp"
	"encoding/json"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// Right is one verb on one resource.
type Right = authorizationv1.ResourceAttributes

// Rights returns all that the addon's roles grant.
func Rights() (rights []Right) {
	for _, role := range roles() {
		for _, rule := range role.Rules {
			resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
			for _, verb := range rule.Verbs {
				rights = append(rights, Right{
					Verb: verb, Group: rule.APIGroups[0], Resource: resource, Subresource: subresource,
					Namespace: role.Namespace, Name: cmp.Or(rule.ResourceNames...),
				})
			}
		}
	}
	return rights
}

// Describe names each right as `kubectl auth can-i` would take it.
func Describe(rights []Right) (described []string) {
	for _, r := range rights {
		what := r.Verb + " " + strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")
		if r.Namespace != "" {
			what += " in " + r.Namespace
		}
		described = append(described, what)
	}
	return described
}

// roles parses the addon's. The ClusterRole is the one with no namespace.
func roles() (parsed []rbacv1.Role) {
	for _, object := range parse("rbac.yaml") {
		if strings.HasSuffix(object.GetKind(), "Role") {
			data, err := object.MarshalJSON()
			must(err)
			var role rbacv1.Role
			must(json.Unmarshal(data, &role))
			parsed = append(parsed, role)
		}
	}
	return parsed
}
