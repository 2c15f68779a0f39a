package cli

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const columnGap = 2

// column is a heading and the cells below it.
type column []span

func (c column) heading() string { return c[0].text }

func (c column) width() (width int) {
	for _, cell := range c {
		width = max(width, utf8.RuneCountInString(cell.text))
	}
	return width
}

// narrow makes the column narrower by one character, unless a heading might then be cut.
func (c column) narrow() {
	width := max(c.width()-1, len("NAMESPACE"))
	for i, cell := range c {
		if runes := []rune(cell.text); len(runes) > width {
			// Generated names differ at their ends, as in data-db-0 and data-db-1.
			c[i].text = string(runes[:width/2]) + "…" + string(runes[len(runes)-(width-1)/2:])
		}
	}
}

type table []column

func newTable(headings ...string) (t table) {
	for _, heading := range headings {
		t = append(t, column{{heading, bold}})
	}
	return t
}

// add takes a span or a string for each column. An empty cell shows a dash.
func (t table) add(row ...any) {
	for i, part := range row {
		cell := spanOf(part)
		t[i] = append(t[i], span{cmp.Or(cell.text, "-"), cell.style})
	}
}

func (t table) hasRows() bool { return len(t[0]) > 1 }

func (t table) without(headings ...string) table {
	return slices.DeleteFunc(slices.Clone(t), func(c column) bool { return slices.Contains(headings, c.heading()) })
}

// excess returns by how much a table is wider than the screen.
func (p *printer) excess(t table) int {
	total := -columnGap
	for _, c := range t {
		total += c.width() + columnGap
	}
	return total - p.width
}

var barChart = regexp.MustCompile(` +[█░]+`)

// fit brings a table within the screen. It removes the bar charts, moves a last column of names that users copy below
// the rows, removes the optional columns in their order, and then shortens the widest cells.
func (p *printer) fit(t table, optional ...string) (_ table, below column) {
	for _, c := range t {
		if c.heading() == "USED" && p.excess(t) > 0 {
			for i, cell := range c {
				c[i].text = barChart.ReplaceAllString(cell.text, "")
			}
		}
	}
	if last := t[len(t)-1]; p.excess(t) > 0 && slices.Contains([]string{"VOLUME", "SERVED BY"}, last.heading()) {
		t, below = t[:len(t)-1], last
	}
	p.shortened = p.shortened || p.excess(t) > 0
	for _, heading := range optional {
		if p.excess(t) > 0 {
			t = t.without(heading)
		}
	}
	names := t.without("USED") // half a figure would mislead
	for range p.excess(t) {
		slices.MaxFunc(names, func(a, b column) int { return a.width() - b.width() }).narrow()
	}
	return t, below
}

// table aligns the columns on a terminal. Elsewhere it separates the cells with tabs, since a cell may contain spaces.
// text/tabwriter would count the colours' escape sequences as text.
func (p *printer) table(t table, below column) {
	lines := make([]string, len(t[0]))
	for i, c := range t {
		width := c.width()
		for row, cell := range c {
			end := "\t"
			if i == len(t)-1 {
				end = "\n"
			} else if p.terminal {
				end = strings.Repeat(" ", width-utf8.RuneCountInString(cell.text)+columnGap)
			}
			lines[row] += p.render(cell) + end
		}
	}
	for row, line := range lines {
		if row == 0 && p.noHeaders {
			continue
		}
		if p.buffer.WriteString(line); below != nil && row > 0 {
			p.hanging(span{"  " + strings.ToLower(below.heading()) + " ", faint}, below[row])
		}
	}
}
