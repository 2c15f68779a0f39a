package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// quietly keeps client-go from logging the errors that it also returns.
func quietly(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

// lookFlags are those of a verb that only reads a cluster.
type lookFlags struct {
	namespaceFlags
	output string
	all    bool
}

func (l *lookFlags) bind(flags *pflag.FlagSet) {
	l.namespaceFlags.bind(flags, "namespace to look in (default: the context's)")
	flags.BoolVarP(&l.all, "all-namespaces", "A", false, "look in every namespace")
	flags.StringVarP(&l.output, "output", "o", "text", "`format`: text or json")
}

func (l *lookFlags) check(f *faults) {
	f.oneOf("--output", &l.output, "text", "json")
	if l.checkNamespace(f); l.namespace != "" && l.all {
		f.add("give -n or -A, not both")
	}
}

// take leaves in l.namespace the one to report on, or "" for all.
func (l *lookFlags) take(ctx context.Context, only ...string) (*clusterstate.State, error) {
	config, err := l.config()
	if err != nil {
		return nil, err
	}
	l.namespace = l.namespaceOrUsual()
	s, err := clusterstate.Read(quietly(ctx), config, l.namespace, only...)
	if l.all {
		l.namespace = ""
	}
	return s, err
}

func (l *lookFlags) scope() string {
	if l.namespace == "" {
		return "in the cluster"
	}
	return "in namespace " + l.namespace
}

// hintAtNamespaces helps someone who has looked in one that has no claims.
func (l *lookFlags) hintAtNamespaces(p *page, s *clusterstate.State) {
	others := map[string]bool{}
	for _, claim := range s.Claims {
		others[claim.Namespace] = true
	}
	if len(others) > 0 && l.namespace != "" && !others[l.namespace] {
		p.line(span{"There are claims in " + text.Some(slices.Sorted(maps.Keys(others)), ", ") + "; use -n or -A.", plain})
	}
}

func printGaps(p *page, gaps []clusterstate.Gap) {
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
		p.line(span{"Could not see ", yellow}, span{strings.Join(resources[reason], ", ") + " (" + reason + ").", plain})
	}
}

func (l *lookFlags) mayNotListClaims() error {
	return fmt.Errorf("you may not list the claims %s; choose a namespace of yours with -n, or ask for that right", l.scope())
}
