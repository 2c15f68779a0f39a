package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/usage"
)

const unknown = "unknown"

func bindVolumes(flags *pflag.FlagSet) action {
	var look lookFlags
	look.bind(flags)
	return func(ctx context.Context, stdout io.Writer) error {
		var f faults
		if look.check(&f); f != nil {
			return f.err()
		}
		s, err := look.take(ctx, usage.Resources...)
		if err != nil {
			return err
		}
		listing := usage.List(s, look.namespace)
		if len(listing.Volumes)+len(s.Claims) == 0 && !s.Sees(clusterstate.Claims, look.namespace) {
			return look.mayNotListClaims()
		}
		p := newPage(stdout)
		if look.output == "json" {
			p.json(listing)
			return p.flush(stdout)
		}
		if live := slices.DeleteFunc(slices.Clone(listing.Volumes), func(v usage.Volume) bool { return !v.HasPV() }); len(live) > 0 {
			printVolumes(p, s, live, look.all)
		} else {
			inUse := ""
			if len(listing.Volumes) > 0 {
				inUse = "in use "
			}
			p.line(span{"There are no volumes " + inUse + look.scope() + ".", plain})
			look.hintAtNamespaces(p, s)
		}
		printLeftovers(p, s, slices.DeleteFunc(listing.Volumes, usage.Volume.HasPV), look.all)
		printDisks(p, listing.Disks)
		if len(listing.Notes)+len(listing.Unseen) > 0 {
			p.line()
		}
		for _, note := range listing.Notes {
			p.line(span{note, plain})
		}
		printGaps(p, listing.Unseen)
		return p.flush(stdout)
	}
}

func printVolumes(p *page, s *clusterstate.State, volumes []usage.Volume, withNamespace bool) {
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
			{cmp.Or(v.Namespace, "-"), plain}, {claim, plain}, {cmp.Or(v.Node, unknown), plain}, {cmp.Or(v.Path, unknown), plain},
			{requested(v.Requested), plain}, used(p, v), {pods, plain}, {s.Age(v.Created), plain},
		})
	}
	p.namespacedTable(withNamespace, []string{"NAMESPACE", "CLAIM", "NODE", "PATH", "REQUESTED", "USED", "PODS", "AGE"}, rows)
}

func printLeftovers(p *page, s *clusterstate.State, leftovers []usage.Volume, withNamespace bool) {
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
		if v.Requested > 0 {
			request = requested(v.Requested)
		}
		rows = append(rows, []span{
			{cmp.Or(v.Namespace, "-"), plain}, {cmp.Or(v.Claim, "-"), plain}, {v.Status, yellow}, {v.Node, plain},
			{request, plain}, used(p, v), {deleted, plain}, {expires, plain}, {v.Volume, plain},
		})
	}
	p.line()
	p.namespacedTable(withNamespace, []string{"NAMESPACE", "CLAIM", "STATUS", "NODE", "REQUESTED", "USED", "DELETED", "EXPIRES", "VOLUME"}, rows)
	p.line(span{"`" + calledAs() + " restore` brings one back, and `discard` purges it.", faint})
}

// namespacedTable leaves out the first column unless withNamespace is set.
func (p *page) namespacedTable(withNamespace bool, headings []string, rows [][]span) {
	if !withNamespace {
		headings = headings[1:]
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	p.table(headings, rows)
}

// requested gives back the spelling that the claim most likely had.
func requested(bytes int64) string {
	binary, decimal := resource.NewQuantity(bytes, resource.BinarySI).String(), resource.NewQuantity(bytes, resource.DecimalSI).String()
	if len(decimal) < len(binary) {
		return decimal
	}
	return binary
}

func used(p *page, v usage.Volume) span {
	if v.Used == nil {
		return span{cmp.Or(v.Problem, unknown), yellow}
	}
	figure, colour := text.Bytes(*v.Used), plain
	if v.Problem == nodeapi.Partial {
		figure = ">" + figure
	}
	if !v.HasPV() {
		return span{figure, plain}
	}
	if *v.Used > v.Requested {
		colour = red
	}
	return span{p.withBar(figure, float64(*v.Used)/float64(max(v.Requested, 1))), colour}
}

func printDisks(p *page, disks []usage.Disk) {
	if len(disks) == 0 {
		return
	}
	var rows [][]span
	for _, disk := range disks {
		var remarks []string
		for _, remark := range []struct {
			holds bool
			text  string
		}{{disk.Full, "nearly full"}, {disk.Volatile != "", "not durable (" + disk.Volatile + ")"}, {disk.Fault != "", "takes no new volume"}, {disk.Stale, "agent not running"}} {
			if remark.holds {
				remarks = append(remarks, remark.text)
			}
		}
		state := span{"ok", green}
		if len(remarks) > 0 {
			state = span{strings.Join(remarks, ", "), red}
		}
		rows = append(rows, []span{
			{disk.Node, plain}, {disk.Root, plain}, {text.Bytes(disk.Size), plain}, {text.Bytes(disk.Free), plain},
			{p.withBar(fmt.Sprintf("%.0f%%", 100*disk.Fullness()), disk.Fullness()), plain}, state,
		})
	}
	p.line()
	p.table([]string{"NODE", "ROOT", "SIZE", "FREE", "USED", "STATE"}, rows)
}
