package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newVolumesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "volumes", Short: "List the volumes, the trash, orphans and disks, with the space in use", Args: noArgs, Example: `
		# List the volumes of all namespaces.
		$0 volumes -A
		# Show the paths of one application's volumes.
		$0 volumes -l app=db -o wide`}
	flags := cmd.Flags()
	var query queryFlags
	query.addTo(flags, volumesFormats)
	selectorText := flags.StringP("selector", "l", "", "list only the volumes whose claims match this label `selector`, such as app=db")
	noHeaders := flags.Bool("no-headers", false, "print only the rows of the volumes, without headings and without the other tables")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		selector, err := labels.Parse(*selectorText)
		if err != nil {
			f.add("--selector %s is not a label selector such as app=db (%v)", text.Quote(*selectorText), err)
		}
		if query.validate(&f); f != nil {
			return f.err()
		}
		s, err := query.readCluster(cmd.Context(), report.ListResources...)
		if err != nil {
			return err
		}
		listing := report.List(s, query.namespace, selector)
		if len(listing.Volumes)+len(s.Claims) == 0 && !s.Sees(cluster.Claims, query.namespace) {
			return query.errClaimsForbidden()
		}
		p := &volumesPrinter{printer: newPrinter(cmd.OutOrStdout()), state: s, query: &query, filtered: !selector.Empty()}
		switch {
		case query.isData():
			p.data(query.output, listing)
		case *noHeaders:
			p.noHeaders = true
			p.printVolumes(listing.Volumes)
		default:
			p.printAll(listing)
		}
		return p.flush()
	}
	return cmd
}
