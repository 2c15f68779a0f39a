package doctor

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// leastRights are those without which no provisioner works.
var leastRights = []manifest.Right{
	{Verb: "list", Resource: clusterstate.Claims}, {Verb: "watch", Resource: clusterstate.Claims},
	{Verb: "list", Resource: clusterstate.Volumes}, {Verb: "watch", Resource: clusterstate.Volumes},
	{Verb: "create", Resource: clusterstate.Volumes}, {Verb: "delete", Resource: clusterstate.Volumes},
	{Verb: "list", Group: "storage.k8s.io", Resource: clusterstate.Classes},
}

// checkRights reads the RBAC objects itself. Asking the API server would take a call for each right.
func (e *exam) checkRights(p *provisioner, pod *v1.Pod, lock clusterstate.Lock) *Finding {
	for _, resource := range []string{clusterstate.Roles, clusterstate.RoleBindings, clusterstate.ClusterRoles, clusterstate.ClusterRoleBindings} {
		if !e.Sees(resource, "") {
			return nil
		}
	}
	name := cmp.Or(pod.Spec.ServiceAccountName, "default")
	account, rules := pod.Namespace+":"+name, e.rulesFor(pod.Namespace, name)
	lacking := func(rights ...manifest.Right) []string {
		return manifest.Describe(slices.DeleteFunc(slices.Clone(rights), func(r manifest.Right) bool { return allows(rules[""], r) || allows(rules[r.Namespace], r) }))
	}
	f := &Finding{ID: "provisioner-rights", Cause: p.title() + " lacks a right that it needs.", Cure: "Grant it."}
	var missing []string
	if p.addon {
		missing = lacking(manifest.Rights()...)
		f.Cure, f.Commands = "Install again, which puts the rights back and keeps all else.", []string{e.program("install", "--image", pod.Spec.Containers[0].Image)}
	} else {
		if missing = lacking(leastRights...); len(missing) > 0 {
			f.Commands = []string{e.kubectl("create", "clusterrolebinding", account+":provisions", "--clusterrole=system:persistent-volume-provisioner", "--serviceaccount="+account)}
		}
		if p.ours {
			lock.Resource, lock.Namespace, lock.Name = clusterstate.Endpoints, nodeapi.LockNamespace, nodeapi.EndpointsName
		}
		right := manifest.Right{Verb: "update", Resource: lock.Resource, Namespace: lock.Namespace, Name: lock.Name}
		if lock.Resource == clusterstate.Leases {
			right.Group = "coordination.k8s.io"
		}
		if lacks := lacking(right); lock.Name != "" && len(lacks) > 0 && (p.ours || !e.Held(lock)) {
			missing = append(missing, lacks...)
			f.Commands = append(f.Commands,
				e.kubectl("-n", lock.Namespace, "create", "role", account+":lock", "--verb=get,update", "--resource="+lock.Resource, "--resource-name="+lock.Name),
				e.kubectl("-n", lock.Namespace, "create", "rolebinding", account+":lock", "--role="+account+":lock", "--serviceaccount="+account))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	f.Evidence = say("No RBAC rule lets the service account %s %s.", account, text.Some(missing, ", "))
	return f
}

// rulesFor returns a service account's rules by namespace, with those for the whole cluster under "".
func (e *exam) rulesFor(namespace, account string) map[string][]rbacv1.PolicyRule {
	roles, clusterRoles := clusterstate.ByKey(e.Roles), clusterstate.ByKey(e.ClusterRoles)
	rules := map[string][]rbacv1.PolicyRule{}
	add := func(in string, subjects []rbacv1.Subject, ref rbacv1.RoleRef) {
		if !slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool {
			switch s.Kind {
			case rbacv1.ServiceAccountKind:
				return s.Name == account && cmp.Or(s.Namespace, in) == namespace
			case rbacv1.UserKind:
				return s.Name == "system:serviceaccount:"+namespace+":"+account
			}
			return s.Name == "system:authenticated" || s.Name == "system:serviceaccounts" || s.Name == "system:serviceaccounts:"+namespace
		}) {
			return
		}
		if role := roles[in+"/"+ref.Name]; role != nil && ref.Kind == "Role" {
			rules[in] = append(rules[in], role.Rules...)
		} else if role := clusterRoles[ref.Name]; role != nil && ref.Kind == "ClusterRole" {
			rules[in] = append(rules[in], role.Rules...)
		}
	}
	for _, binding := range e.ClusterRoleBindings {
		add("", binding.Subjects, binding.RoleRef)
	}
	for _, binding := range e.RoleBindings {
		add(binding.Namespace, binding.Subjects, binding.RoleRef)
	}
	return rules
}

func allows(rules []rbacv1.PolicyRule, r manifest.Right) bool {
	covers := func(listed []string, wanted string) bool {
		return slices.Contains(listed, wanted) || slices.Contains(listed, "*")
	}
	resource := strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
		return covers(rule.Verbs, r.Verb) && covers(rule.APIGroups, r.Group) &&
			(covers(rule.Resources, resource) || slices.Contains(rule.Resources, "*/"+r.Subresource)) &&
			(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, r.Name))
	})
}
