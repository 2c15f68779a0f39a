package cli

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	formatText = "text"
	formatWide = "wide"
	formatJSON = "json"
	formatYAML = "yaml"
)

var outputFormats = []string{formatText, formatJSON, formatYAML}

// query is a verb that only reads the cluster, and prints a report.
type query struct {
	verb
	printer
	output   string
	all      bool   // --all-namespaces
	selector string // only the verb volumes has one

	state *cluster.State
}

// newQuery returns a verb that calls run. formats are the values of --output.
func newQuery(run func(*query) error, formats []string, cmd *cobra.Command) *query {
	q := &query{}
	q.define(cmd)
	cmd.Flags().StringVarP(&q.output, "output", "o", formatText, "`format`: "+strings.Join(formats, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", choices(formats...))
	cmd.RunE = func(*cobra.Command, []string) error {
		q.validateChoice("--output", &q.output, formats...)
		return run(q)
	}
	return q
}

func (q *query) addNamespaceFlags() {
	q.Flags().StringVarP(&q.namespace, "namespace", "n", "",
		"namespace to look in (default: the current context's namespace)")
	q.Flags().BoolVarP(&q.all, "all-namespaces", "A", false, "look in every namespace")
}

// read reads the named resources, or all of them. It also sets q.namespace to the namespace to report on, or to "" for
// all namespaces.
func (q *query) read(resources ...string) error {
	q.validateNamespace(&q.namespace)
	q.refuseIf(q.namespace != "" && q.all, "give -n or -A, not both")
	client, err := q.connectIfValid(io.Discard)
	if err != nil {
		return err
	}
	q.namespace = q.orDefaultNamespace(q.namespace)
	q.state, err = client.Read(q.Context(), q.namespace, resources...)
	if q.all {
		q.namespace = ""
	}
	return err
}

// print prints a report as JSON or YAML, or else calls printText.
func (q *query) print(report any, printText func()) error {
	q.writeTo(q.OutOrStdout())
	if q.output == formatJSON || q.output == formatYAML {
		q.data(q.output, report)
	} else {
		printText()
	}
	_, err := q.buffer.WriteTo(q.OutOrStdout())
	return err
}

// fitsScreen is false for a pipe, which gets the same columns as -o wide.
func (q *query) fitsScreen() bool { return q.terminal && q.output != formatWide }

// printTable prints a table that has rows. It leaves out the optional columns that do not fit.
func (q *query) printTable(t table, optional ...string) {
	if !t.hasRows() {
		return
	}
	if !q.all {
		t = t.without("NAMESPACE")
	}
	var below column
	if q.fitsScreen() {
		t, below = q.fit(t, optional...)
	}
	if q.buffer.Len() > 0 && !bytes.HasSuffix(q.buffer.Bytes(), []byte("\n\n")) {
		q.line()
	}
	q.table(t, below)
}

func (q *query) scope() string {
	if q.all {
		return "in the cluster"
	}
	return "in namespace " + q.namespace
}

func (q *query) printGaps(gaps []cluster.Gap) {
	byReason := map[string][]string{}
	for _, gap := range gaps {
		if gap.Except != "" {
			gap.Resource += " outside " + gap.Except
		}
		byReason[gap.Reason] = append(byReason[gap.Reason], gap.Resource)
	}
	for reason, resources := range text.InOrder(byReason) {
		q.paragraph(span{"Could not see ", yellow}, strings.Join(resources, ", ")+" ("+reason+").")
	}
	if slices.ContainsFunc(byReason[cluster.Forbidden], func(resource string) bool {
		return resource == cluster.Reports || resource == cluster.Volumes
	}) {
		q.paragraph(
			"To see more, ask an administrator for the ClusterRole and the Role named " + protocol.ViewRole + ".")
	}
}

// checkSeesClaims fails if the user may list no claims, because a report on nothing would mislead.
func (q *query) checkSeesClaims() error {
	if len(q.state.Claims) > 0 || q.state.Sees(cluster.Claims, q.namespace) {
		return nil
	}
	return fmt.Errorf(
		"you may not list the claims %s; choose a namespace of yours with -n, or ask an administrator for that permission",
		q.scope())
}
