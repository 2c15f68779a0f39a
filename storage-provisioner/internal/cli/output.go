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

// style is the parameter of an ANSI colour escape sequence.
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

// span is part of a line, or a table cell. Its text is untrusted, since it may come from any object in the cluster.
type span struct {
	text  string
	style style
}

// printer buffers a verb's output. It is the only place that removes control characters and adds colour.
type printer struct {
	out              io.Writer
	buffer           bytes.Buffer
	terminal, colour bool
}

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func newPrinter(out io.Writer) *printer {
	terminal := isTerminal(out)
	return &printer{out: out, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func (p *printer) write(s span) {
	if safe := text.OneLine(s.text); p.colour && s.style != plain && safe != "" {
		fmt.Fprintf(&p.buffer, "\x1b[%sm%s\x1b[0m", s.style, safe)
	} else {
		p.buffer.WriteString(safe)
	}
}

func (p *printer) line(spans ...span) {
	for _, s := range spans {
		p.write(s)
	}
	p.buffer.WriteByte('\n')
}

// table aligns the columns on a terminal. Elsewhere it separates the cells with tabs, since a cell may contain spaces.
func (p *printer) table(headings []string, rows [][]span) {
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
			switch p.write(cell); {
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

// withBar appends a bar chart to an amount, if the output is a terminal. Any fraction above zero fills at least one
// block.
func (p *printer) withBar(amount string, fraction float64) string {
	if !p.terminal {
		return amount
	}
	filled := int(math.Ceil(max(0, min(fraction, 1)) * barWidth))
	return fmt.Sprintf("%-8s %s%s", amount, strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled))
}

// json prints a value as JSON, and also escapes the control characters that encoding/json leaves as they are.
func (p *printer) json(value any) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // encoding our own types cannot fail
	for _, r := range encoded.String() {
		if r != '\n' && text.IsTerminalControl(r) {
			fmt.Fprintf(&p.buffer, `\u%04x`, r)
		} else {
			p.buffer.WriteRune(r)
		}
	}
}

func (p *printer) flush() error {
	_, err := p.buffer.WriteTo(p.out)
	return err
}
