package cli

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const unknown = "unknown"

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

func usedCell(p *printer, v report.Volume) span {
	if v.Used == nil {
		return span{cmp.Or(v.Problem, unknown), yellow}
	}
	amount, colour := text.Bytes(*v.Used), plain
	if v.Problem == protocol.Partial {
		amount = ">" + amount
	}
	switch {
	case v.Kind == report.Block:
		return span{amount + " (raw block, on disk)", plain} // only its pod knows how much of it is in use
	case !v.HasPV(), v.Kind == report.Sized && v.Limit == 0:
		return span{amount, plain}
	case v.Kind == report.Sized:
		return fullnessCell(p, v, amount)
	}
	if *v.Used > v.Requested {
		colour = red
	}
	return span{p.withBar(amount, float64(*v.Used)/float64(max(v.Requested, 1))), colour}
}

// fullnessCell compares the use of a sized volume with what its filesystem can hold, which is less than its request.
func fullnessCell(p *printer, v report.Volume, amount string) span {
	fraction, remark, colour := float64(*v.Used)/float64(v.Limit), "", plain
	if v.Full {
		remark, colour = ", nearly full", red
	}
	return span{fmt.Sprintf("%s (%.0f%% of %s%s)", p.withBar(amount, fraction), 100*fraction, text.Bytes(v.Limit), remark), colour}
}

// diskCells returns a disk's size, free space, fullness and state.
func diskCells(p *printer, disk report.Disk) (size, free, used, state span) {
	var remarks []string
	if disk.Full {
		remarks = append(remarks, "nearly full")
	}
	if disk.Volatile != "" {
		remarks = append(remarks, "not durable ("+disk.Volatile+")")
	}
	if disk.Hangs() {
		remarks = append(remarks, "does not respond")
	} else if disk.Problem.Code != "" {
		remarks = append(remarks, "takes no new volume")
	}
	if disk.Stale {
		remarks = append(remarks, "agent not running")
	}
	state = span{"ok", green}
	if len(remarks) > 0 {
		state = span{strings.Join(remarks, ", "), red}
	}
	if disk.Size == 0 {
		return span{unknown, plain}, span{unknown, plain}, span{unknown, plain}, state
	}
	fullness := p.withBar(fmt.Sprintf("%.0f%%", 100*disk.Fullness()), disk.Fullness())
	return span{text.Bytes(disk.Size), plain}, span{text.Bytes(disk.Free), plain}, span{fullness, plain}, state
}
