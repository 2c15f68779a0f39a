package protocol

import (
	"bytes"
	"cmp"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/addons"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Right is one verb on one resource.
type Right = authorizationv1.ResourceAttributes

// Rights returns every right that the addon's roles grant to agents with these settings.
func (n Namespaces) Rights(setup volume.Setup, sizedVolumes bool) []Right {
	rights := n.rightsIn("base/rbac.yaml")
	if sizedVolumes {
		rights = append(rights, n.rightsIn("sized/rbac.yaml")...)
	}
	if setup.SharedRoot != "" {
		rights = append(rights, n.rightsIn("shared/rbac.yaml")...)
	}
	if setup.VolumeSnapshots {
		rights = append(rights, n.rightsIn("snapshots/rbac.yaml")...)
	}
	return rights
}

// rightsIn reads the Roles and ClusterRoles of an embedded file. The tests of the manifests find any error in it.
func (n Namespaces) rightsIn(file string) (rights []Right) {
	data, _ := addons.Files.ReadFile(file)
	for document := range bytes.SplitSeq(data, []byte("\n---")) {
		var role rbacv1.Role
		if _ = yaml.Unmarshal(document, &role); role.Namespace == v1.NamespaceNodeLease {
			role.Namespace = n.Reports()
		}
		for _, rule := range role.Rules {
			resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
			right := Right{
				Group: rule.APIGroups[0], Resource: resource, Subresource: subresource, Namespace: role.Namespace,
			}
			if right.Name = cmp.Or(rule.ResourceNames...); right.Name != "" && resource == "storageclasses" {
				continue // manifests that lack this right do not ask for a default class either
			} else if right.Name != "" {
				right.Namespace = LockNamespace
			}
			for _, right.Verb = range rule.Verbs {
				rights = append(rights, right)
			}
		}
	}
	return rights
}

// DescribeRights returns each right in the form that `kubectl auth can-i` takes.
func DescribeRights(rights []Right) (described []string) {
	for _, r := range rights {
		what := r.Verb + " " + strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")
		if r.Namespace != "" {
			what += " in " + r.Namespace
		}
		described = append(described, what)
	}
	return described
}
