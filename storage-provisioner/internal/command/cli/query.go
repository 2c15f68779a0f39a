package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// withoutClientLogs keeps client-go from logging the errors that it also returns.
func withoutClientLogs(ctx context.Context) context.Context {
	return klog.NewContext(ctx, klog.Logger{})
}

// queryFlags are the flags of doctor and volumes, which only read the cluster.
type queryFlags struct {
	namespaceFlags
	outputFlag
	all bool
}

func (q *queryFlags) addTo(flags *pflag.FlagSet, formats []string) {
	q.namespaceFlags.addTo(flags, "namespace to look in (default: the current context's namespace)")
	flags.BoolVarP(&q.all, "all-namespaces", "A", false, "look in every namespace")
	q.outputFlag.addTo(flags, formats)
}

func (q *queryFlags) validate(f *flagErrors) {
	q.outputFlag.validate(f)
	if f.validateNamespace(&q.namespace); q.namespace != "" && q.all {
		f.add("give -n or -A, not both")
	}
}

// readCluster reads the named resources, or all of them. It also sets q.namespace to the namespace to report on, or to
// "" for all namespaces.
func (q *queryFlags) readCluster(ctx context.Context, only ...string) (*cluster.State, error) {
	client, err := q.connect(io.Discard)
	if err != nil {
		return nil, err
	}
	q.namespace = q.namespaceOrDefault()
	s, err := client.Read(withoutClientLogs(ctx), q.namespace, only...)
	if q.all {
		q.namespace = ""
	}
	return s, err
}

func (q *queryFlags) scope() string {
	if q.namespace == "" {
		return "in the cluster"
	}
	return "in namespace " + q.namespace
}

// suggestNamespaces names the namespaces that have claims, if the chosen namespace has none.
func (q *queryFlags) suggestNamespaces(p *printer, s *cluster.State) {
	others := map[string]bool{}
	for _, claim := range s.Claims {
		others[claim.Namespace] = true
	}
	if len(others) > 0 && q.namespace != "" && !others[q.namespace] {
		p.paragraph(span{"There are claims in " + text.Some(slices.Sorted(maps.Keys(others)), ", ") + "; use -n or -A.", plain})
	}
}

func printGaps(p *printer, gaps []cluster.Gap) {
	var reasons []string
	resources := map[string][]string{}
	for _, gap := range gaps {
		if resources[gap.Reason] == nil {
			reasons = append(reasons, gap.Reason)
		}
		if gap.Except != "" {
			gap.Resource += " outside " + gap.Except
		}
		resources[gap.Reason] = append(resources[gap.Reason], gap.Resource)
	}
	for _, reason := range reasons {
		p.paragraph(span{"Could not see ", yellow}, span{strings.Join(resources[reason], ", ") + " (" + reason + ").", plain})
	}
}

func (q *queryFlags) errClaimsForbidden() error {
	return fmt.Errorf("you may not list the claims %s; choose a namespace of yours with -n, or ask an administrator for that permission", q.scope())
}
