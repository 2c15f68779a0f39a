package text

import (
	"regexp"
	"strings"

	"github.com/hbollon/go-edlib"
)

const (
	maxCompared = 120
	// maxHinted is enough for all the flags of any verb.
	maxHinted = 30
	// shortName is the longest name in which only one typo is forgiven: "zone" is two edits from "mode".
	shortName = 5
	// shortestPart is the fewest letters that can stand for a longer name.
	shortestPart = 3
)

// Nearest returns the choice that the input most likely means, or "" if no choice is near. A choice is
// near if the input is a typo for it, is a part of it, or adds words to it.
func Nearest(input string, choices []string) (nearest string) {
	if len(input) > maxCompared {
		return ""
	}
	best := 0
	for _, choice := range choices {
		cost := distance(input, choice)
		if !Near(input, choice) {
			if !sharesWords(input, choice) {
				continue
			}
			cost += maxCompared
		}
		if nearest == "" || cost < best {
			nearest, best = choice, cost
		}
	}
	return nearest
}

// Hint names the choice that is nearest to the input or, if none is near, lists the choices.
// plural says what the choices are, as in "its claims".
func Hint(input, plural string, choices []string) string {
	if nearest := Nearest(input, choices); nearest != "" {
		return "the nearest is " + nearest
	}
	return plural + " are " + strings.Join(First(choices, maxHinted, "and %d more"), ", ")
}

// Near reports whether the input could be a typo for name. It ignores letter case.
func Near(input, name string) bool {
	allowed := 2
	if len(name) <= shortName {
		allowed = min(1, len(name)/2)
	}
	return len(input) <= maxCompared && distance(input, name) <= allowed
}

// sharesWords holds for "retention" and trashRetention, and for "rootDir" and root, but not for "force" and for.
func sharesWords(input, choice string) bool {
	input, choice = words(input), words(choice)
	return min(len(input), len(choice)) > shortestPart &&
		(strings.Contains(choice, input) || strings.HasPrefix(input, choice+" "))
}

// word matches each word of a name, whether that is in camel case or has separators.
var word = regexp.MustCompile(`[\p{Lu}\d]+\p{Ll}*|\p{Ll}+`)

// words returns the words of a name in lower case, each after a space.
func words(name string) string {
	return " " + strings.ToLower(strings.Join(word.FindAllString(name, -1), " "))
}

// distance counts the edits between two strings, whatever their letter case. Swapping two neighbours is one edit.
func distance(a, b string) int { return edlib.OSADamerauLevenshteinDistance(Fold(a), Fold(b)) }
