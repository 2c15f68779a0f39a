package cli

import (
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// verb is what a query and an action share. Its flagErrors are the mistakes in its command line.
type verb struct {
	*cobra.Command
	clusterFlags
	flagErrors
	namespace string // as -n gives it
}

func (v *verb) define(cmd *cobra.Command) {
	v.Command = cmd
	v.addTo(cmd.Flags())
}

// connectIfValid fails if the command line has a mistake.
func (v *verb) connectIfValid(out io.Writer) (*cluster.Client, error) {
	if err := v.err(); err != nil {
		return nil, err
	}
	return v.connect(out)
}

// parseClaim accepts NAME, pvc/NAME or NAMESPACE/NAME. The namespace is "" if neither input nor -n gives one.
func (v *verb) parseClaim(input string) (namespace, name string) {
	namespace, name = v.namespace, text.Fold(input)
	switch before, after, found := strings.Cut(name, "/"); {
	case slices.Contains([]string{"pvc", "persistentvolumeclaim", "persistentvolumeclaims"}, before) && found:
		name = after
	case found:
		v.refuseIf(namespace != "" && text.Fold(namespace) != before,
			"%s is not in the namespace that -n gives, or is of a kind that this command does not take; name a claim, and its namespace once",
			text.Quote(input))
		namespace, name = before, after
	}
	v.refuseIf(input != "" && !isObjectName(name),
		"%s cannot be a claim's name; give a name from `kubectl get pvc`", text.Quote(input))
	return namespace, name
}

func (v *verb) parseSelector(input string) labels.Selector {
	selector, err := labels.Parse(input)
	v.refuseIf(err != nil, "--selector %s is not a label selector such as app=db (%v)", text.Quote(input), err)
	return selector
}
