package cli

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	screenWidth = 100
	columnGap   = 2
)

// table is a list of headings, and rows with a cell for each heading.
type table struct {
	headings []string
	rows     [][]span
}

func (t *table) add(row ...span) { t.rows = append(t.rows, row) }

// remove ignores the headings that the table does not have.
func (t *table) remove(headings ...string) {
	for _, heading := range headings {
		if column := slices.Index(t.headings, heading); column >= 0 {
			t.headings = slices.Delete(t.headings, column, column+1)
			for i, row := range t.rows {
				t.rows[i] = slices.Delete(row, column, column+1)
			}
		}
	}
}

// removeIfUnknown removes each of the columns in which no cell has a value.
func (t *table) removeIfUnknown(headings ...string) {
	for _, heading := range headings {
		column := slices.Index(t.headings, heading)
		if !slices.ContainsFunc(t.rows, func(row []span) bool { return row[column].text != unknown }) {
			t.remove(heading)
		}
	}
}

// fit brings the table within screenWidth. It removes the bar charts, then the optional columns in their order, and
// then shortens the widest cells. It reports whether it left out more than the bar charts.
func (t *table) fit(optional ...string) (changed bool) {
	if excess(t.widths()) > 0 {
		t.removeBars()
	}
	changed = excess(t.widths()) > 0
	for _, heading := range optional {
		if excess(t.widths()) > 0 {
			t.remove(heading)
		}
	}
	t.shorten()
	return changed
}

var barChart = regexp.MustCompile(` +[█░]+`)

func (t *table) removeBars() {
	if column := slices.Index(t.headings, "USED"); column >= 0 {
		for _, row := range t.rows {
			row[column].text = barChart.ReplaceAllString(row[column].text, "")
		}
	}
}

// shorten spares the column VOLUME, because commands take its values, and USED, because half a figure would mislead.
func (t *table) shorten() {
	widths := t.widths()
	over := excess(widths)
	for i, heading := range t.headings {
		if heading == "VOLUME" || heading == "USED" {
			widths[i] = 0
		}
	}
	for ; over > 0 && slices.Max(widths) > len("NAMESPACE"); over-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	for _, row := range t.rows {
		for i, cell := range row {
			if runes := []rune(cell.text); widths[i] > 0 && len(runes) > widths[i] {
				// Generated names differ at their ends, as in data-db-0 and data-db-1.
				row[i].text = string(runes[:widths[i]/2]) + "…" + string(runes[len(runes)-(widths[i]-1)/2:])
			}
		}
	}
}

func (t *table) widths() []int {
	widths := make([]int, len(t.headings))
	for i, heading := range t.headings {
		widths[i] = len(heading)
		for _, row := range t.rows {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i].text))
		}
	}
	return widths
}

// excess returns by how much a line with columns of these widths is too long.
func excess(widths []int) int {
	total := -columnGap
	for _, width := range widths {
		total += width + columnGap
	}
	return total - screenWidth
}

// table aligns the columns on a terminal. Elsewhere it separates the cells with tabs, since a cell may contain spaces.
func (p *printer) table(headings []string, rows [][]span) {
	widths := (&table{headings, rows}).widths()
	if !p.noHeaders {
		var head []span
		for _, heading := range headings {
			head = append(head, span{heading, bold})
		}
		rows = append([][]span{head}, rows...)
	}
	for _, row := range rows {
		for i, cell := range row {
			switch p.write(cell); {
			case i == len(row)-1:
				p.buffer.WriteByte('\n')
			case p.terminal:
				p.buffer.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell.text)+columnGap))
			default:
				p.buffer.WriteByte('\t')
			}
		}
	}
}
