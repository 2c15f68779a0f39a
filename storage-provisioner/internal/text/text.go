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
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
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
