package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/usage"
)

const unknown = "unknown"

func newVolumesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "volumes", Short: "List the volumes, the trash, orphans and disks, with the space in use", Args: noArgs}
	var query queryFlags
	query.addTo(cmd.Flags())
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		if query.validate(&f); f != nil {
			return f.err()
		}
		s, err := query.readCluster(cmd.Context(), usage.Resources...)
		if err != nil {
			return err
		}
		listing := usage.List(s, query.namespace)
		if len(listing.Volumes)+len(s.Claims) == 0 && !s.Sees(clusterstate.Claims, query.namespace) {
			return query.errClaimsForbidden()
		}
		p := newPrinter(cmd.OutOrStdout())
		if query.output == "json" {
			p.json(listing)
			return p.flush()
		}
		if live := slices.DeleteFunc(slices.Clone(listing.Volumes), func(v usage.Volume) bool { return !v.HasPV() }); len(live) > 0 {
			printVolumes(p, s, live, query.all)
		} else {
			inUse := ""
			if len(listing.Volumes) > 0 {
				inUse = "in use "
			}
			p.line(span{"There are no volumes " + inUse + query.scope() + ".", plain})
			query.suggestNamespaces(p, s)
		}
		printSnapshots(p, s, listing.Volumes, query.all)
		printTrashAndOrphans(p, s, slices.DeleteFunc(listing.Volumes, usage.Volume.HasPV), query.all)
		printDisks(p, listing.Disks)
		if len(listing.Notes)+len(listing.Unseen) > 0 {
			p.line()
		}
		for _, note := range listing.Notes {
			p.line(span{note, plain})
		}
		printGaps(p, listing.Unseen)
		return p.flush()
	}
	return cmd
}

func printVolumes(p *printer, s *clusterstate.State, volumes []usage.Volume, withNamespace bool) {
	var rows [][]span
	for _, v := range volumes {
		claim, pods := cmp.Or(v.Claim, "-"), cmp.Or(text.Some(v.Pods, ","), "-")
		if v.Status != "Bound" {
			claim += " (" + v.Status + ")"
		}
		if v.Pods == nil {
			pods = unknown
		}
		rows = append(rows, []span{
			{cmp.Or(v.Namespace, "-"), plain}, {claim, plain}, {cmp.Or(v.Place(), unknown), plain}, {cmp.Or(v.Path, unknown), plain},
			{formatRequest(v.Requested), plain}, usedCell(p, v), {pods, plain}, {s.Age(v.Created), plain},
		})
	}
	p.namespacedTable(withNamespace, []string{"NAMESPACE", "CLAIM", "NODE", "PATH", "REQUESTED", "USED", "PODS", "AGE"}, rows)
}

// printSnapshots adds a table, so that the columns of the first table stay as they are.
func printSnapshots(p *printer, s *clusterstate.State, volumes []usage.Volume, withNamespace bool) {
	var rows [][]span
	for _, v := range volumes {
		if v.SnapshotOf != "" {
			rows = append(rows, []span{{v.Namespace, plain}, {v.Claim, plain}, {v.SnapshotOf, plain}, {s.Age(v.SnapshotTime), plain}})
		}
	}
	if rows != nil {
		p.line()
		p.namespacedTable(withNamespace, []string{"NAMESPACE", "SNAPSHOT", "SOURCE", "AGE"}, rows)
	}
}

func printTrashAndOrphans(p *printer, s *clusterstate.State, leftovers []usage.Volume, withNamespace bool) {
	if len(leftovers) == 0 {
		return
	}
	var rows [][]span
	for _, v := range leftovers {
		deleted, expires, request := "-", "never", "-"
		if !v.Deleted.IsZero() {
			deleted = s.Age(v.Deleted) + " ago"
		}
		if !v.Expires.IsZero() {
			expires = "in " + duration.HumanDuration(max(0, v.Expires.Sub(s.Now)))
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
		rows = append(rows, []span{
			{cmp.Or(v.Namespace, "-"), plain}, {cmp.Or(v.Claim, "-"), plain}, {v.Status, yellow}, {v.Place(), plain},
			{request, plain}, usedCell(p, v), {deleted, plain}, {expires, plain}, {v.Volume, plain},
		})
	}
	p.line()
	p.namespacedTable(withNamespace, []string{"NAMESPACE", "CLAIM", "STATUS", "NODE", "REQUESTED", "USED", "DELETED", "EXPIRES", "VOLUME"}, rows)
	p.line(span{"`" + commandName() + " restore` brings one back, and `discard` purges it.", faint})
}

// namespacedTable leaves out the first column unless withNamespace is set.
func (p *printer) namespacedTable(withNamespace bool, headings []string, rows [][]span) {
	if !withNamespace {
		headings = headings[1:]
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	p.table(headings, rows)
}

// formatRequest writes a size in binary or decimal units, whichever is shorter, since the claim most likely used those.
func formatRequest(bytes int64) string {
	if bytes == math.MaxInt64 {
		return ">=8Ei" // volume.Bytes stops there
	}
	binary, decimal := resource.NewQuantity(bytes, resource.BinarySI).String(), resource.NewQuantity(bytes, resource.DecimalSI).String()
	if len(decimal) < len(binary) {
		return decimal
	}
	return binary
}

func usedCell(p *printer, v usage.Volume) span {
	if v.Used == nil {
		return span{cmp.Or(v.Problem, unknown), yellow}
	}
	amount, colour := text.Bytes(*v.Used), plain
	if v.Problem == nodeapi.Partial {
		amount = ">" + amount
	}
	switch {
	case v.Kind == usage.Block:
		return span{amount + " (raw block, on disk)", plain} // only its pod knows how much of it is in use
	case !v.HasPV(), v.Kind == usage.Sized && v.Limit == 0:
		return span{amount, plain}
	case v.Kind == usage.Sized:
		return fullnessCell(p, v, amount)
	}
	if *v.Used > v.Requested {
		colour = red
	}
	return span{p.withBar(amount, float64(*v.Used)/float64(max(v.Requested, 1))), colour}
}

// fullnessCell compares the use of a sized volume with what its filesystem can hold, which is less than its request.
func fullnessCell(p *printer, v usage.Volume, amount string) span {
	fraction, remark, colour := float64(*v.Used)/float64(v.Limit), "", plain
	if v.Full {
		remark, colour = ", nearly full", red
	}
	return span{fmt.Sprintf("%s (%.0f%% of %s%s)", p.withBar(amount, fraction), 100*fraction, text.Bytes(v.Limit), remark), colour}
}

func printDisks(p *printer, disks []usage.Disk) {
	if len(disks) == 0 {
		return
	}
	var rows [][]span
	for _, disk := range disks {
		var remarks []string
		if disk.Full {
			remarks = append(remarks, "nearly full")
		}
		if disk.Volatile != "" {
			remarks = append(remarks, "not durable ("+disk.Volatile+")")
		}
		if disk.Hangs() {
			remarks = append(remarks, "does not respond")
		} else if disk.Fault != "" {
			remarks = append(remarks, "takes no new volume")
		}
		if disk.Stale {
			remarks = append(remarks, "agent not running")
		}
		state := span{"ok", green}
		if len(remarks) > 0 {
			state = span{strings.Join(remarks, ", "), red}
		}
		size, free, used := text.Bytes(disk.Size), text.Bytes(disk.Free), p.withBar(fmt.Sprintf("%.0f%%", 100*disk.Fullness()), disk.Fullness())
		if disk.Size == 0 {
			size, free, used = unknown, unknown, unknown
		}
		if disk.Shared {
			disk.Node += " (shared)"
		}
		rows = append(rows, []span{{disk.Node, plain}, {disk.Root, plain}, {size, plain}, {free, plain}, {used, plain}, state})
	}
	p.line()
	p.table([]string{"NODE", "ROOT", "SIZE", "FREE", "USED", "STATE"}, rows)
	for _, disk := range disks {
		if disk.Hangs() && !disk.Stale {
			p.line(span{disk.Fault, red})
		}
	}
}
