// Package text formats values for messages, and finds the valid name nearest to a mistyped name.
package text

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"

	"al.essio.dev/pkg/shellescape"
)

// MaxListed is how many items Some names.
const MaxListed = 5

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
	return strings.Join(First(items, MaxListed, "and %d more"), separator)
}

// First replaces the items beyond a limit with one remark, a format that gets their number.
func First(items []string, limit int, remark string) []string {
	if more := len(items) - limit; more > 0 {
		return append(items[:limit:limit], fmt.Sprintf(remark, more))
	}
	return items
}

// Fold trims surrounding spaces and converts the input to lower case.
func Fold(input string) string { return strings.ToLower(strings.TrimSpace(input)) }

// ShellQuote joins words for a POSIX shell. The words are untrusted, since some come from objects in the cluster.
func ShellQuote(words ...string) string { return shellescape.QuoteCommand(words) }

// InOrder yields a map's entries in the order of their keys, so that a text made from them is the same each time.
func InOrder[K ~string, V any](entries map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !yield(key, entries[key]) {
				return
			}
		}
	}
}
