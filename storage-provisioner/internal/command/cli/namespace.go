package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// namespaceFlags are the flags of a verb that works in a namespace.
type namespaceFlags struct {
	clusterFlags
	namespace string
}

func (n *namespaceFlags) addTo(flags *pflag.FlagSet, usage string) {
	n.clusterFlags.addTo(flags)
	flags.StringVarP(&n.namespace, "namespace", "n", "", usage)
}

func (f *flagErrors) validateNamespace(namespace *string) {
	input := *namespace
	if *namespace = text.Fold(input); input != "" && len(validation.IsDNS1123Label(*namespace)) > 0 {
		f.add("%s cannot be a namespace; give -n a name from `kubectl get namespaces`", text.Quote(input))
	}
}

// parseClaimName accepts NAME, pvc/NAME or NAMESPACE/NAME, and returns NAME. The last form also sets the namespace.
func (n *namespaceFlags) parseClaimName(f *flagErrors, input string) string {
	name := text.Fold(input)
	switch before, after, found := strings.Cut(name, "/"); {
	case !found:
	case slices.Contains([]string{"pvc", "persistentvolumeclaim", "persistentvolumeclaims"}, before):
		name = after
	case n.namespace == "" || text.Fold(n.namespace) == before:
		n.namespace, name = before, after
	default:
		f.add("%s is not in the namespace that -n gives; leave one of them out", text.Quote(input))
		return ""
	}
	if input != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		f.add("%s cannot be a claim's name; give a name from `kubectl get pvc`", text.Quote(input))
	}
	return name
}

func (n *namespaceFlags) namespaceOrDefault() string {
	defaultValue, _, _ := n.loader().Namespace()
	return cmp.Or(n.namespace, defaultValue, "default")
}
