package cli

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// volumesPrinter prints the tables of the command volumes. Scripts read the default output from a pipe, so its columns
// never change. Only a terminal gets tables that are fitted to screenWidth.
type volumesPrinter struct {
	*printer
	state     *cluster.State
	query     *queryFlags
	filtered  bool // by a label selector
	shortened bool
}

func (p *volumesPrinter) fitsScreen() bool { return p.terminal && p.query.output != formatWide }

// print leaves out the optional columns that do not fit.
func (p *volumesPrinter) print(t table, optional ...string) {
	if !p.query.all {
		t.remove("NAMESPACE")
	}
	if p.fitsScreen() && t.fit(optional...) {
		p.shortened = true
	}
	p.table(t.headings, t.rows)
}

func (p *volumesPrinter) printAll(listing report.Listing) {
	if slices.ContainsFunc(listing.Volumes, report.Volume.HasPV) {
		p.printVolumes(listing.Volumes)
	} else {
		which := ""
		if p.filtered {
			which = "with those labels "
		} else if len(listing.Volumes) > 0 {
			which = "in use "
		}
		p.paragraph(span{"There are no volumes " + which + p.query.scope() + ".", plain})
		p.query.suggestNamespaces(p.printer, p.state)
	}
	p.printSnapshots(listing.Volumes)
	p.printTrashAndOrphans(slices.DeleteFunc(listing.Volumes, report.Volume.HasPV))
	p.printDisks(listing.Disks)
	if p.shortened {
		listing.Notes = append(listing.Notes, "Some columns or names were too wide. Add -o wide to see everything.")
	}
	if len(listing.Notes)+len(listing.Unseen) > 0 {
		p.line()
	}
	for _, note := range listing.Notes {
		p.paragraph(span{note, plain})
	}
	printGaps(p.printer, listing.Unseen)
}

func (p *volumesPrinter) printVolumes(volumes []report.Volume) {
	t := table{headings: []string{"NAMESPACE", "CLAIM", "NODE", "PATH", "REQUESTED", "USED", "PODS", "AGE", "CLASS", "VOLUME"}}
	for _, v := range volumes {
		if !v.HasPV() {
			continue
		}
		claim, pods := cmp.Or(v.Claim, "-"), cmp.Or(text.Some(v.Pods, ","), "-")
		if v.Status != "Bound" {
			claim += " (" + v.Status + ")"
		}
		if v.Pods == nil {
			pods = unknown
		}
		t.add(span{cmp.Or(v.Namespace, "-"), plain}, span{claim, plain}, span{cmp.Or(v.Place(), unknown), plain}, span{cmp.Or(v.Path, unknown), plain},
			span{formatRequest(v.Requested), plain}, usedCell(p.printer, v), span{pods, plain}, span{p.state.Age(v.Created), plain},
			span{cmp.Or(v.Class, "-"), plain}, span{v.Volume, plain})
	}
	if p.fitsScreen() {
		t.remove("PATH", "VOLUME")
		t.removeIfUnknown("NODE", "USED", "PODS")
	} else if p.query.output != formatWide {
		t.remove("CLASS", "VOLUME")
	}
	p.print(t, "CLASS", "AGE", "PODS")
}

// printSnapshots adds a table, so that the columns of the first table stay as they are.
func (p *volumesPrinter) printSnapshots(volumes []report.Volume) {
	t := table{headings: []string{"NAMESPACE", "SNAPSHOT", "SOURCE", "AGE"}}
	for _, v := range volumes {
		if v.SnapshotOf != "" {
			t.add(span{v.Namespace, plain}, span{v.Claim, plain}, span{v.SnapshotOf, plain}, span{p.state.Age(v.SnapshotTime), plain})
		}
	}
	if t.rows != nil {
		p.line()
		p.print(t)
	}
}

func (p *volumesPrinter) printTrashAndOrphans(leftovers []report.Volume) {
	if len(leftovers) == 0 {
		return
	}
	t := table{headings: []string{"NAMESPACE", "CLAIM", "STATUS", "NODE", "REQUESTED", "USED", "DELETED", "EXPIRES", "VOLUME"}}
	for _, v := range leftovers {
		deleted, expires, request := "-", "never", "-"
		if !v.Deleted.IsZero() {
			deleted = p.state.Age(v.Deleted) + " ago"
		}
		if !v.Expires.IsZero() {
			expires = "in " + duration.HumanDuration(max(0, v.Expires.Sub(p.state.Now)))
		}
		if v.Held {
			expires = "held"
		} else if v.MayGoEarly {
			expires += " (likely sooner)"
		}
		if v.SupersededBy != "" {
			v.Status = "Superseded (" + v.SupersededBy + ")"
		}
		if v.Requested > 0 {
			request = formatRequest(v.Requested)
		}
		t.add(span{cmp.Or(v.Namespace, "-"), plain}, span{cmp.Or(v.Claim, "-"), plain}, span{v.Status, yellow}, span{v.Place(), plain},
			span{request, plain}, usedCell(p.printer, v), span{deleted, plain}, span{expires, plain}, span{v.Volume, plain})
	}
	if p.fitsScreen() {
		t.remove("REQUESTED")
	}
	p.line()
	p.print(t, "DELETED", "NODE", "USED")
	p.paragraph(span{"`" + commandName() + " restore CLAIM` brings a volume back. `discard CLAIM` deletes it for good.", faint})
}

func (p *volumesPrinter) printDisks(disks []report.Disk) {
	if len(disks) == 0 {
		return
	}
	t := table{headings: []string{"NODE", "ROOT", "SIZE", "FREE", "USED", "STATE"}}
	for _, disk := range disks {
		if disk.Shared {
			disk.Node += " (shared)"
		}
		size, free, used, state := diskCells(p.printer, disk)
		t.add(span{disk.Node, plain}, span{disk.Root, plain}, size, free, used, state)
	}
	p.line()
	p.print(t, "USED")
	for _, disk := range disks {
		if disk.Hangs() && !disk.Stale {
			p.paragraph(span{disk.Problem.Error(), red})
		}
	}
}
