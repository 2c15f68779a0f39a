// Package text formats values for messages, and finds the valid name nearest to a mistyped name.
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

// Quote quotes untrusted text, escapes its control characters and limits its length.
func Quote(text string) string { return fmt.Sprintf("%.120q", text) }

// OneLine replaces control characters with spaces, so that untrusted text cannot control the terminal.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if IsTerminalControl(r) {
			return ' '
		}
		return r
	}, text)
}

// IsTerminalControl reports whether r is a control character, a line break or a change of text direction.
func IsTerminalControl(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Bytes formats a size in Kubernetes' binary units, to one decimal place.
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

// Count returns a number and a noun, such as "2 claims". The noun's plural must end in a plain s.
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

// Fold trims surrounding spaces and converts the input to lower case.
func Fold(input string) string { return strings.ToLower(strings.TrimSpace(input)) }

// Nearest returns the choice with the smallest edit distance from the input, ignoring letter case.
func Nearest(input string, choices []string) string {
	input = Fold(input)
	input = input[:min(len(input), maxCompared)]
	// A substring counts as near: "path" means pathPattern, although "root" is fewer edits away.
	cost := func(choice string) int {
		if choice = Fold(choice); len(input) > 2 && (strings.Contains(choice, input) || strings.Contains(input, choice)) {
			return min(distance(input, choice), 2)*2 - 1
		}
		return distance(input, choice) * 2
	}
	return slices.MinFunc(choices, func(a, b string) int { return cost(a) - cost(b) })
}

// Near reports whether the input could be a typo for name.
func Near(input, name string) bool {
	return len(input) <= maxCompared && distance(Fold(input), Fold(name)) <= min(2, len(name)/2)
}

// distance returns the Levenshtein distance between two strings, counted in bytes.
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
