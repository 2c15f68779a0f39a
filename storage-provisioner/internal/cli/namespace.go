package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// namespaceFlags are those of a verb that works in a namespace.
type namespaceFlags struct {
	clusterFlags
	namespace string
}

func (n *namespaceFlags) bind(flags *pflag.FlagSet, usage string) {
	n.clusterFlags.bind(flags)
	flags.StringVarP(&n.namespace, "namespace", "n", "", usage)
}

func (n *namespaceFlags) checkNamespace(f *faults) {
	typed := n.namespace
	if n.namespace = text.Fold(typed); typed != "" && len(validation.IsDNS1123Label(n.namespace)) > 0 {
		f.add("%s cannot be a namespace; give -n one from `kubectl get namespaces`", text.Quote(typed))
	}
}

// checkClaim takes a name as kubectl or doctor prints it.
func (n *namespaceFlags) checkClaim(f *faults, typed string) string {
	name := text.Fold(typed)
	switch before, after, found := strings.Cut(name, "/"); {
	case !found:
	case slices.Contains([]string{"pvc", "persistentvolumeclaim", "persistentvolumeclaims"}, before):
		name = after
	case n.namespace == "" || text.Fold(n.namespace) == before:
		n.namespace, name = before, after
	default:
		f.add("%s is not in the namespace that -n gives; leave one of them out", text.Quote(typed))
		return ""
	}
	if typed != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		f.add("%s cannot be a claim's name; give one from `kubectl get pvc`", text.Quote(typed))
	}
	return name
}

func (n *namespaceFlags) namespaceOrUsual() string {
	usual, _, _ := n.loader().Namespace()
	return cmp.Or(n.namespace, usual, "default")
}
