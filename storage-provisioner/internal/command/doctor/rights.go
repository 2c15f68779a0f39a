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
// because asking the API server would take one request for each right. holder is the lock's holder, or nil.
func (p *provisioner) checkRights(holder *v1.Pod) findings {
	for _, resource := range []string{
		cluster.Roles, cluster.RoleBindings, cluster.ClusterRoles, cluster.ClusterRoleBindings,
	} {
		if p.pods == nil || !p.Sees(resource, "") {
			return nil
		}
	}
	pod := cmp.Or(holder, p.pods[0])
	account := pod.Namespace + ":" + cmp.Or(pod.Spec.ServiceAccountName, "default")
	rules := p.rulesFor(pod.Namespace, account)
	missing := filter(p.neededRights(pod), func(r protocol.Right) bool {
		return !allows(slices.Concat(rules[""], rules[r.Namespace]), r)
	})
	if missing == nil {
		return nil
	}
	found := problem("provisioner-rights", "%s lacks a permission that it needs.", p).
		evidence("No RBAC rule lets the service account %s %s.",
			account, text.Some(protocol.DescribeRights(missing), ", "))
	if p.addon {
		return found.cure("Install again. That restores the permissions and keeps all other settings.").
			run(p.ownCommand("install", "--image", pod.Spec.Containers[0].Image))
	} else if slices.Contains(minimumRights, missing[0]) {
		found = found.run(p.kubectl("create", "clusterrolebinding", account+":provisions",
			"--clusterrole=system:persistent-volume-provisioner", "--serviceaccount="+account))
	}
	return found.cure(
		"Grant the missing permission to the service account, for example by applying the provisioner's manifest again.")
}

func (p *provisioner) neededRights(pod *v1.Pod) []protocol.Right {
	if p.addon {
		args := pod.Spec.Containers[0].Args
		return p.Namespaces.Rights(volume.Setup{VolumeSnapshots: slices.Contains(args, "--volume-snapshots")},
			p.name == volume.SizedProvisioner && slices.Contains(args, "--sized-volumes"))
	}
	lock := p.lock
	if lock.Name == "" || !p.ours && p.Held(lock) {
		return minimumRights
	}
	renew := protocol.Right{Verb: "update", Resource: lock.Resource, Namespace: lock.Namespace, Name: lock.Name}
	if lock.Resource == cluster.Leases {
		renew.Group = "coordination.k8s.io"
	}
	return append(slices.Clone(minimumRights), renew)
}

// rulesFor returns the rules of the service account NAMESPACE:NAME by namespace, with those for the whole cluster under
// "".
func (d *diagnosis) rulesFor(namespace, account string) map[string][]rbacv1.PolicyRule {
	const userPrefix = "system:serviceaccount:"
	identities := []string{
		userPrefix + account, "system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace,
	}
	roles, clusterRoles := cluster.ByKey(d.Roles), cluster.ByKey(d.ClusterRoles)
	rules := map[string][]rbacv1.PolicyRule{}
	add := func(in string, subjects []rbacv1.Subject, ref rbacv1.RoleRef) {
		if !slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool {
			if s.Kind == rbacv1.ServiceAccountKind {
				s.Name = userPrefix + cmp.Or(s.Namespace, in) + ":" + s.Name
			}
			return slices.Contains(identities, s.Name)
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
	// A right that names no object is covered only by a rule that names none, because no rule has the name "".
	wanted := rbacv1.PolicyRule{
		Verbs: []string{r.Verb}, APIGroups: []string{r.Group},
		Resources: []string{path.Join(r.Resource, r.Subresource)}, ResourceNames: []string{r.Name},
	}
	covered, _ := rbacvalidation.Covers(rules, []rbacv1.PolicyRule{wanted})
	return covered
}
