//go:build linux

package install

import (
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// person is a user who starts with no permissions. The user's calls pass a proxy, which shows the refusals that a
// command does not report.
type person struct {
	c          *Addon
	client     *kubernetes.Clientset
	proxy      *Proxy
	kubeconfig string // the flag
}

func newPerson(c *Addon) person {
	c.Kubectl("-n", c.NS, "create", "serviceaccount", "person")
	config := rest.CopyConfig(AdminConfig)
	config.BearerToken = c.Kubectl("-n", c.NS, "create", "token", "person")
	p := person{c: c, client: kubernetes.NewForConfigOrDie(config), proxy: c.NewProxyFor(config)}
	p.proxy.Apply(PassAll)
	p.kubeconfig = "--kubeconfig=" + c.Kubeconfig(p.proxy.Config)
	return p
}

// rulesIn returns what the API server says that the user may do in a namespace.
func (p person) rulesIn(namespace string) []authorizationv1.ResourceRule {
	review, err := p.client.AuthorizationV1().SelfSubjectRulesReviews().Create(Ctx,
		&authorizationv1.SelfSubjectRulesReview{
			Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace},
		}, Create)
	p.c.Must(err)
	return review.Status.ResourceRules
}

// bind binds the Role of that name in a namespace, or with "" the ClusterRole, and waits until the binding is in force.
func (p person) bind(role, namespace string) {
	kind, roleFlag, scope := "rolebinding", "--role", namespace
	if namespace == "" {
		kind, roleFlag, scope = "clusterrolebinding", "--clusterrole", "default"
	}
	before, name := len(p.rulesIn(scope)), p.c.NS+"-"+role
	p.c.Kubectl("create", kind, name, "-n", scope, roleFlag, "storage-provisioner-"+role, "--serviceaccount",
		p.c.NS+":person")
	p.c.Cleanup(func() { p.c.Kubectl("delete", kind, name, "-n", scope, "--wait=false") })
	p.c.Await(name+" is in force", func() bool { return len(p.rulesIn(scope)) > before })
}

// may runs a command, which must succeed without any call being forbidden.
func (p person) may(line string) string {
	p.c.Helper()
	before := len(p.proxy.CallsWith(" 403"))
	out := p.c.CLI(append(strings.Fields(line), p.kubeconfig)...)
	if refused := p.proxy.CallsWith(" 403")[before:]; len(refused) > 0 {
		p.c.Fatalf("%s: these calls were forbidden: %q", line, refused)
	}
	return out
}

func (p person) mayNot(line, message string) {
	p.c.Helper()
	p.c.Refused(append(strings.Fields(line), p.kubeconfig), message)
}

func TestAddonRolesForPeopleAllowTheirCommands(t *testing.T) {
	c := Installed(t, Node("a"), Node("b"))
	db := c.FilledOn("a", c.Claim("db", InClass("local"), SentTo("a")))
	for _, name := range []string{"wanted", "unwanted"} {
		c.Deleted(c.FilledOn("a", c.Claim(name, InClass("local"), SentTo("a"))))
	}
	c.AwaitListed("unwanted", "Trashed")
	c.AwaitDisks(2)
	user, in, archive := newPerson(c), " -n "+c.NS, " -f "+c.Scratch+"/db.tar"

	user.bind("view", "")
	user.bind("view", "kube-node-lease")
	for _, line := range []string{"doctor" + in, "volumes -A", "status"} {
		c.WantText(user.may(line+" -o json"), `"unseen": []`)
	}
	c.WantText(c.CLI("__complete", "volumes", user.kubeconfig, "-n", ""), c.NS)
	for _, namespace := range []string{c.NS, "kube-system", "kube-node-lease"} {
		for _, rule := range user.rulesIn(namespace) {
			writes := slices.ContainsFunc(rule.Verbs, func(verb string) bool { return verb != "get" && verb != "list" })
			// Every user may ask about their own permissions.
			if writes && !strings.HasPrefix(rule.Resources[0], "selfsubject") {
				t.Errorf("the view roles allow %+v in %s", rule, namespace)
			}
		}
	}
	user.mayNot("discard unwanted --yes"+in, "forbidden")

	user.bind("operate", "")
	user.mayNot("discard unwanted --yes"+in, "you may not exec")
	user.may("restore wanted --name again" + in)
	c.WantData(c.Dir(c.PVOf("again")), "wanted")
	user.may("snapshot db" + in)
	user.mayNot("export db"+archive+in, "you may not exec")

	user.bind("exec", "kube-system")
	user.may("discard unwanted --yes" + in)
	user.may("export db" + archive + in)
	c.Write(c.Dir(db), "changed")
	c.Pod("app", "db", "", Pinned("a"), InStatefulSet, func(pod *v1.Pod) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(0))
	})
	c.WantText(user.may("rollback db --restart-pods"+in), "Deleting pod")
	c.WantData(c.Dir(db), "db")
	user.may("move db --to b" + in)
	c.WantData(c.Hosts["b"]+DirOf(c.PVOf("db")), "db")
	c.WantText(user.may("import copy --node a"+archive+in+"-new"), "Created namespace")
	c.Kubectl("delete", "pvc", "copy", "-n", c.NS+"-new", "--wait=false")
}
