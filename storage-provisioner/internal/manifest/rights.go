package manifest

import (
	"cmp"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Right is one verb on one resource.
type Right = authorizationv1.ResourceAttributes

// Rights returns every right that the addon's roles grant without sized volumes or a shared root.
func (n Namespaces) Rights() []Right { return n.rightsIn("base/rbac.yaml") }

// SizedRights returns the further rights that come with sized volumes.
func (n Namespaces) SizedRights() []Right { return n.rightsIn("sized/rbac.yaml") }

// SharedRights returns the further rights that come with a shared root.
func (n Namespaces) SharedRights() []Right { return n.rightsIn("shared/rbac.yaml") }

func (n Namespaces) rightsIn(file string) (rights []Right) {
	for _, role := range n.roles(file) {
		for _, rule := range role.Rules {
			resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
			namespace := role.Namespace
			if len(rule.ResourceNames) > 0 && resource == "storageclasses" {
				continue // manifests that lack this right do not ask for a default class either
			} else if len(rule.ResourceNames) > 0 {
				namespace = LockNamespace
			}
			for _, verb := range rule.Verbs {
				rights = append(rights, Right{
					Verb: verb, Group: rule.APIGroups[0], Resource: resource, Subresource: subresource,
					Namespace: namespace, Name: cmp.Or(rule.ResourceNames...),
				})
			}
		}
	}
	return rights
}

// Describe returns each right in the form that `kubectl auth can-i` takes.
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

// roles returns the Roles in a file. A ClusterRole appears as a Role with no namespace.
func (n Namespaces) roles(file string) (parsed []rbacv1.Role) {
	for _, object := range parse(file, n) {
		if strings.HasSuffix(object.GetKind(), "Role") {
			var role rbacv1.Role
			must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role))
			parsed = append(parsed, role)
		}
	}
	return parsed
}
