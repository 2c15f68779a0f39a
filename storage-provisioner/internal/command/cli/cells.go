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
	binary, decimal := resource.NewQuantity(bytes, resource.BinarySI).String(),
		resource.NewQuantity(bytes, resource.DecimalSI).String()
	if len(decimal) < len(binary) {
		return decimal
	}
	return binary
}

func (p *printer) usedCell(v report.Volume) span {
	if v.Used == nil {
		return span{cmp.Or(v.Problem, unknown), yellow}
	}
	used, cell := *v.Used, span{text: text.Bytes(*v.Used)}
	if v.Problem == protocol.Partial {
		cell.text = ">" + cell.text
	}
	switch {
	case v.Kind == report.Block:
		cell.text += " (raw block, on disk)" // only its pod knows how much of it is in use
	case !v.HasPV():
	case v.Kind != report.Sized:
		if cell.text = p.withBar(cell.text, float64(used)/float64(max(v.Requested, 1))); used > v.Requested {
			cell.style = red
		}
	case v.Limit > 0: // the filesystem of a sized volume holds less than its request
		fraction, remark := float64(used)/float64(v.Limit), ""
		if v.Full {
			remark, cell.style = ", nearly full", red
		}
		cell.text = fmt.Sprintf("%s (%.0f%% of %s%s)", p.withBar(cell.text, fraction), 100*fraction,
			text.Bytes(v.Limit), remark)
	}
	return cell
}

func (p *printer) spaceCells(disk report.Disk) (size, free, used string) {
	if disk.Size == 0 {
		return unknown, unknown, unknown
	}
	return text.Bytes(disk.Size), text.Bytes(disk.Free), p.withBar(fmt.Sprintf("%.0f%%", 100*disk.Fullness()),
		disk.Fullness())
}

func stateCell(disk report.Disk) span {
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
	if remarks == nil {
		return span{"ok", green}
	}
	return span{strings.Join(remarks, ", "), red}
}
