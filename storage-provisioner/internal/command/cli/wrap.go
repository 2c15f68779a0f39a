package cli

import (
	"strings"
	"unicode/utf8"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// paragraph prints sentences on one line, which on a terminal is wrapped between words.
func (p *printer) paragraph(parts ...any) { p.hanging(span{}, parts...) }

// hanging is paragraph with a label before the first line. The other lines are indented as far, so
// that untrusted text cannot forge a label.
func (p *printer) hanging(label span, parts ...any) {
	p.buffer.WriteString(p.render(label))
	indent := len(label.text)
	column := indent
	for _, part := range parts {
		s, line := spanOf(part), ""
		for word := range strings.SplitAfterSeq(text.OneLine(s.text), " ") {
			if p.terminal && column > indent && column+utf8.RuneCountInString(strings.TrimSuffix(word, " ")) > p.width {
				p.line(span{strings.TrimSuffix(line, " "), s.style})
				p.buffer.WriteString(strings.Repeat(" ", indent))
				line, column = "", indent
			}
			line, column = line+word, column+utf8.RuneCountInString(word)
		}
		p.buffer.WriteString(p.render(span{line, s.style}))
	}
	p.line()
}
