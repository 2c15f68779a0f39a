package cli

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newVolumesCommand() *cobra.Command {
	q := newQuery(runVolumes, []string{formatText, formatWide, formatJSON, formatYAML}, &cobra.Command{
		Use: "volumes", Short: "List the volumes, trash, orphans and disks, with their usage", Args: noArgs,
		Example: `
		# List the volumes of all namespaces.
		$0 volumes -A
		# Show the paths of one application's volumes.
		$0 volumes -l app=db -o wide`})
	q.addNamespaceFlags()
	q.Flags().StringVarP(&q.selector, "selector", "l", "",
		"list only the volumes whose claims match this label `selector`, such as app=db")
	q.Flags().BoolVar(&q.noHeaders, "no-headers", false,
		"print only the rows of the volumes, without headings and without the other tables")
	return q.Command
}

func runVolumes(q *query) error {
	selector := q.parseSelector(q.selector)
	if err := q.read(report.ListResources...); err != nil {
		return err
	}
	listing := report.List(q.state, q.namespace, selector)
	if err := q.checkSeesClaims(); err != nil && len(listing.Volumes) == 0 {
		return err
	}
	return q.print(listing, func() {
		if q.printVolumes(listing.Volumes); !q.noHeaders {
			q.printOtherTables(listing)
		}
	})
}

// printVolumes prints the first table. Scripts read its columns by position, so a new column goes at the end.
func (q *query) printVolumes(volumes []report.Volume) {
	t := newTable("NAMESPACE", "CLAIM", "NODE", "PATH", "REQUESTED", "USED", "PODS", "AGE", "CLASS", "VOLUME")
	for _, v := range volumes {
		claim, pods := cmp.Or(v.Claim, "-"), text.Some(v.Pods, ",")
		if v.Status != "Bound" {
			claim += " (" + v.Status + ")"
		}
		if v.Pods == nil {
			pods = unknown
		}
		if v.HasPV() {
			t.add(v.Namespace, claim, cmp.Or(v.Place(), unknown), cmp.Or(v.Path, unknown), formatRequest(v.Requested),
				q.usedCell(v), pods, q.state.Age(v.Created), v.Class, v.Volume)
		}
	}
	if q.fitsScreen() {
		t = t.without("PATH", "VOLUME")
	}
	q.printTable(t, "CLASS", "AGE", "PODS")
}

func (q *query) printOtherTables(listing report.Listing) {
	if !slices.ContainsFunc(listing.Volumes, report.Volume.HasPV) {
		q.paragraph("No volume in use was found " + q.scope() + ". -n, -A and -l choose where to look.")
	}
	q.printSnapshots(listing.Volumes)
	q.printTrashAndOrphans(slices.DeleteFunc(listing.Volumes, report.Volume.HasPV))
	q.printDisks(listing.Disks)
	notes := listing.Notes
	if q.shortened {
		notes = append(notes, "Some columns or names were too wide. Add -o wide to see everything.")
	}
	if len(notes)+len(listing.Unseen) > 0 {
		q.line()
	}
	for _, note := range notes {
		q.paragraph(note)
	}
	q.printGaps(listing.Unseen)
}

// printSnapshots has one row for a snapshot of several claims.
func (q *query) printSnapshots(volumes []report.Volume) {
	t, sources := newTable("NAMESPACE", "SNAPSHOT", "SOURCE", "AGE"), map[string][]string{}
	for _, v := range volumes {
		key := v.Namespace + "/" + v.Snapshot
		sources[key] = append(sources[key], v.SnapshotOf)
	}
	for _, v := range volumes {
		if all := sources[v.Namespace+"/"+v.Snapshot]; v.Snapshot != "" && v.SnapshotOf == all[0] {
			t.add(v.Namespace, v.Snapshot, text.Some(all, ","), q.state.Age(v.SnapshotTime))
		}
	}
	q.printTable(t, "SOURCE", "AGE")
}

func (q *query) printTrashAndOrphans(leftovers []report.Volume) {
	t := newTable("NAMESPACE", "CLAIM", "STATUS", "NODE", "REQUESTED", "USED", "DELETED", "EXPIRES", "VOLUME")
	for _, v := range leftovers {
		deleted, expires, request := "", "never", ""
		if !v.Deleted.IsZero() {
			deleted = q.state.Age(v.Deleted) + " ago"
		}
		if !v.Expires.IsZero() {
			expires = "in " + duration.HumanDuration(max(0, v.Expires.Sub(q.state.Now)))
		}
		if v.Held {
			expires = "held"
		} else if v.MayGoEarly {
			expires += " (likely sooner)"
		}
		status := span{v.Status, yellow}
		if v.SupersededBy != "" {
			status.text = "Superseded (" + v.SupersededBy + ")"
		}
		if v.Requested > 0 {
			request = formatRequest(v.Requested)
		}
		t.add(v.Namespace, v.Claim, status, v.Place(), request, q.usedCell(v), deleted, expires, v.Volume)
	}
	if q.fitsScreen() {
		t = t.without("REQUESTED")
	}
	if q.printTable(t, "DELETED", "NODE", "USED"); t.hasRows() {
		q.paragraph(
			span{
				"`" + commandName() + " restore CLAIM` brings a volume back. `discard CLAIM` deletes it for good.",
				faint,
			})
	}
}

func (q *query) printDisks(disks []report.Disk) {
	t := newTable("NODE", "ROOT", "SIZE", "FREE", "USED", "STATE")
	for _, disk := range disks {
		if disk.Shared {
			disk.Node += " (shared)"
		}
		size, free, used := q.spaceCells(disk)
		t.add(disk.Node, disk.Root, size, free, used, stateCell(disk))
	}
	q.printTable(t, "USED")
	for _, disk := range disks {
		if disk.Hangs() && !disk.Stale {
			q.paragraph(span{disk.Fault, red})
		}
	}
}
