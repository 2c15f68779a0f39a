package doctor

import (
	"cmp"
	"path"
	"slices"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	rbacvalidation "k8s.io/component-helpers/auth/rbac/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// minimumRights are the rights that every provisioner needs.
var minimumRights = []protocol.Right{
	{Verb: "list", Resource: cluster.Claims}, {Verb: "watch", Resource: cluster.Claims},
	{Verb: "list", Resource: cluster.Volumes}, {Verb: "watch", Resource: cluster.Volumes},
	{Verb: "create", Resource: cluster.Volumes}, {Verb: "delete", Resource: cluster.Volumes},
	{Verb: "list", Group: "storage.k8s.io", Resource: cluster.Classes},
}

// checkRights reports the rights that a provisioner's service account lacks. It evaluates the RBAC objects itself,
// because asking the API server would take one request for each right.
func (d *diagnosis) checkRights(p *provisioner, pod *v1.Pod, lock cluster.Lock) *Finding {
	for _, resource := range []string{cluster.Roles, cluster.RoleBindings, cluster.ClusterRoles, cluster.ClusterRoleBindings} {
		if !d.Sees(resource, "") {
			return nil
		}
	}
	name := cmp.Or(pod.Spec.ServiceAccountName, "default")
	account, rules := pod.Namespace+":"+name, d.rulesFor(pod.Namespace, name)
	describeMissing := func(rights ...protocol.Right) []string {
		return protocol.DescribeRights(slices.DeleteFunc(slices.Clone(rights), func(r protocol.Right) bool { return allows(rules[""], r) || allows(rules[r.Namespace], r) }))
	}
	f := &Finding{ID: "provisioner-rights", Cause: p.displayName() + " lacks a permission that it needs.", Cure: "Grant the missing permission to the service account."}
	var missing []string
	if p.addon {
		if missing = describeMissing(d.Namespaces.Rights()...); p.name == volume.SizedProvisioner && slices.Contains(pod.Spec.Containers[0].Args, "--sized-volumes") {
			missing = append(missing, describeMissing(d.Namespaces.SizedRights()...)...)
		}
		f.Cure, f.Commands = "Install again. That restores the permissions and keeps all other settings.", []string{d.ownCommand("install", "--image", pod.Spec.Containers[0].Image)}
	} else {
		if missing = describeMissing(minimumRights...); len(missing) > 0 {
			f.Commands = []string{d.kubectl("create", "clusterrolebinding", account+":provisions", "--clusterrole=system:persistent-volume-provisioner", "--serviceaccount="+account)}
		}
		if p.ours {
			lock.Resource, lock.Namespace, lock.Name = cluster.Endpoints, protocol.LockNamespace, protocol.EndpointsName
		}
		right := protocol.Right{Verb: "update", Resource: lock.Resource, Namespace: lock.Namespace, Name: lock.Name}
		if lock.Resource == cluster.Leases {
			right.Group = "coordination.k8s.io"
		}
		if lacks := describeMissing(right); lock.Name != "" && len(lacks) > 0 && (p.ours || !d.Held(lock)) {
			missing = append(missing, lacks...)
			f.Commands = append(f.Commands,
				d.kubectl("-n", lock.Namespace, "create", "role", account+":lock", "--verb=get,update", "--resource="+lock.Resource, "--resource-name="+lock.Name),
				d.kubectl("-n", lock.Namespace, "create", "rolebinding", account+":lock", "--role="+account+":lock", "--serviceaccount="+account))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	f.Evidence = evidencef("No RBAC rule lets the service account %s %s.", account, text.Some(missing, ", "))
	return f
}

// rulesFor returns a service account's rules by namespace, with those for the whole cluster under "".
func (d *diagnosis) rulesFor(namespace, account string) map[string][]rbacv1.PolicyRule {
	roles, clusterRoles := cluster.ByKey(d.Roles), cluster.ByKey(d.ClusterRoles)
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
	for _, binding := range d.ClusterRoleBindings {
		add("", binding.Subjects, binding.RoleRef)
	}
	for _, binding := range d.RoleBindings {
		add(binding.Namespace, binding.Subjects, binding.RoleRef)
	}
	return rules
}

func allows(rules []rbacv1.PolicyRule, r protocol.Right) bool {
	wanted := rbacv1.PolicyRule{Verbs: []string{r.Verb}, APIGroups: []string{r.Group}, Resources: []string{path.Join(r.Resource, r.Subresource)}}
	if r.Name != "" {
		wanted.ResourceNames = []string{r.Name}
	}
	covered, _ := rbacvalidation.Covers(rules, []rbacv1.PolicyRule{wanted})
	return covered
}
