package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// style is an SGR code.
type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

// span is a piece of a line, or a cell. Its text may come from anyone who can write to the cluster.
type span struct {
	text  string
	style style
}

// page gathers output, and is the one place where text is made harmless and colour is added.
type page struct {
	buffer           bytes.Buffer
	terminal, colour bool
}

func newPage(out io.Writer) *page {
	file, isFile := out.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd()))
	return &page{terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func (p *page) put(s span) {
	if safe := text.OneLine(s.text); p.colour && s.style != plain && safe != "" {
		fmt.Fprintf(&p.buffer, "\x1b[%sm%s\x1b[0m", s.style, safe)
	} else {
		p.buffer.WriteString(safe)
	}
}

func (p *page) line(spans ...span) {
	for _, s := range spans {
		p.put(s)
	}
	p.buffer.WriteByte('\n')
}

// table is aligned on a terminal. Elsewhere a tab parts its cells, since they may hold spaces.
func (p *page) table(headings []string, rows [][]span) {
	var head []span
	for _, heading := range headings {
		head = append(head, span{heading, bold})
	}
	rows = append([][]span{head}, rows...)
	widths := make([]int, len(headings))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell.text))
		}
	}
	for _, row := range rows {
		for i, cell := range row {
			switch p.put(cell); {
			case i == len(row)-1:
				p.buffer.WriteByte('\n')
			case p.terminal:
				p.buffer.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell.text)+2))
			default:
				p.buffer.WriteByte('\t')
			}
		}
	}
}

const barWidth = 8

// withBar puts a bar after a figure, on a terminal. It shows something for anything above zero.
func (p *page) withBar(figure string, fraction float64) string {
	if !p.terminal {
		return figure
	}
	filled := int(math.Ceil(max(0, min(fraction, 1)) * barWidth))
	return fmt.Sprintf("%-8s %s%s", figure, strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled))
}

// json escapes the control characters that the encoder lets through.
func (p *page) json(value any) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // our own types cannot fail
	for _, r := range encoded.String() {
		if r != '\n' && text.Steers(r) {
			fmt.Fprintf(&p.buffer, `\u%04x`, r)
		} else {
			p.buffer.WriteRune(r)
		}
	}
}

func (p *page) flush(out io.Writer) error {
	_, err := p.buffer.WriteTo(out)
	return err
}
