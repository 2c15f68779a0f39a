package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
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

// spanOf takes a span, or a string that has no style.
func spanOf(part any) span {
	if s, isSpan := part.(span); isSpan {
		return s
	}
	return span{text: fmt.Sprint(part)}
}

// printer buffers a verb's output. It is the only place that removes control characters and adds colour.
type printer struct {
	buffer           bytes.Buffer
	terminal, colour bool
	width            int // of the terminal
	noHeaders        bool
	shortened        bool // fit has left out more than the bar charts
}

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func (p *printer) render(s span) string {
	safe := text.OneLine(s.text)
	if p.colour && s.style != plain && safe != "" {
		return fmt.Sprintf("\x1b[%sm%s\x1b[0m", s.style, safe)
	}
	return safe
}

// line prints spans and strings.
func (p *printer) line(parts ...any) {
	for _, part := range parts {
		p.buffer.WriteString(p.render(spanOf(part)))
	}
	p.buffer.WriteByte('\n')
}

// defaultWidth is that of the help, and of a terminal that does not know its own.
const defaultWidth = 80

// writeTo adapts the output to the stream that will get it.
func (p *printer) writeTo(stream any) {
	p.terminal, p.width = isTerminal(stream), defaultWidth
	p.colour = p.terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	if p.terminal {
		width, _, _ := term.GetSize(int(stream.(*os.File).Fd()))
		p.width = cmp.Or(width, defaultWidth)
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

// data prints a value as JSON or YAML. It also escapes the control characters that encoding/json leaves as they are.
func (p *printer) data(format string, value any) {
	var raw strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // encoding our own types cannot fail
	var encoded []byte
	for _, r := range raw.String() {
		if needsEscape(r) {
			encoded = fmt.Appendf(encoded, `\u%04x`, r)
		} else {
			encoded = utf8.AppendRune(encoded, r)
		}
	}
	if format == formatYAML {
		// The YAML encoder leaves a few control characters as they are. JSON can escape them all, and is valid YAML
		// too.
		if document, err := yaml.JSONToYAML(encoded); err == nil && !bytes.ContainsFunc(document, needsEscape) {
			encoded = document
		}
	}
	p.buffer.Write(encoded)
}

func needsEscape(r rune) bool { return r != '\n' && text.IsTerminalControl(r) }
