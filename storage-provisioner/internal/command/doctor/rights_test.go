package doctor

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

func TestRulesCoverARight(t *testing.T) {
	rule := func(verb, group, resource string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{
			Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names,
		}
	}
	status := protocol.Right{Verb: "patch", Resource: "persistentvolumeclaims", Subresource: "status"}
	lock := protocol.Right{Verb: "update", Resource: "endpoints", Name: "lock"}
	for name, c := range map[string]struct {
		rule  rbacv1.PolicyRule
		right protocol.Right
		want  bool
	}{
		"wildcards":                {rule("*", "*", "*"), status, true},
		"the subresource":          {rule("patch", "", "persistentvolumeclaims/status"), status, true},
		"every resource's status":  {rule("patch", "", "*/status"), status, true},
		"only the parent resource": {rule("patch", "", "persistentvolumeclaims"), status, false},
		"another group":            {rule("update", "apps", "endpoints"), lock, false},
		"any name":                 {rule("update", "", "endpoints"), lock, true},
		"the name":                 {rule("update", "", "endpoints", "lock"), lock, true},
		"another name":             {rule("update", "", "endpoints", "other"), lock, false},
		"a name when all are needed": {rule("update", "", "endpoints", "lock"),
			protocol.Right{Verb: "update", Resource: "endpoints"}, false},
	} {
		if got := allows([]rbacv1.PolicyRule{c.rule}, c.right); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
