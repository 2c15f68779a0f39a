// Package text helps messages to speak of what a user typed.
package text

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	maxListed   = 5
	maxCompared = 120
)

// Quote keeps a user's text short and free of control characters.
func Quote(text string) string { return fmt.Sprintf("%.120q", text) }

// OneLine keeps text that came from a user, a file or a cluster from steering the terminal.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if Steers(r) {
			return ' '
		}
		return r
	}, text)
}

// Steers reports whether a terminal would act on r: a control, a line break or a change of direction.
func Steers(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Bytes writes a size in Kubernetes' binary units, to one decimal.
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprint(n)
	}
	size, units := float64(n)/1024, "KMGTPE"
	for size >= 1023.95 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f%ci", size, units[0])
}

// Count puts a number before a noun that takes a plain s.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some joins the first few items, and says how many more there are.
func Some(items []string, separator string) string {
	if more := len(items) - maxListed; more > 0 {
		items = append(items[:maxListed:maxListed], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(items, separator)
}

// Fold forgives letter case and stray spaces.
func Fold(typed string) string { return strings.ToLower(strings.TrimSpace(typed)) }

// Nearest returns the choice that takes the fewest edits to reach, whatever the letter case.
func Nearest(typed string, choices []string) string {
	typed = Fold(typed)
	typed = typed[:min(len(typed), maxCompared)]
	// A part of a name is near it: "path" means pathPattern, though root is fewer edits away.
	cost := func(choice string) int {
		if choice = Fold(choice); len(typed) > 2 && (strings.Contains(choice, typed) || strings.Contains(typed, choice)) {
			return min(distance(typed, choice), 2)*2 - 1
		}
		return distance(typed, choice) * 2
	}
	return slices.MinFunc(choices, func(a, b string) int { return cost(a) - cost(b) })
}

// Near reports whether typed could be a slip for name.
func Near(typed, name string) bool {
	return len(typed) <= maxCompared && distance(Fold(typed), Fold(name)) <= min(2, len(name)/2)
}

// distance is Levenshtein's, over bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
