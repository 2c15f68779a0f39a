package cli

import (
	"strings"
	"testing"
)

func TestChoicesAreListedWhenNoneIsNear(t *testing.T) {
	for line, want := range map[string]string{
		"frobnicate":               "the commands are run, status, doctor",
		"discard --everything":     "the flags are --",
		"discard -z":               "the flags are --",
		"doctor -o custom-columns": "must be one of text, json",
	} {
		if code, _, stderr := invoke(t, strings.Fields(line)...); code != 2 || !strings.Contains(stderr, want) || strings.Contains(stderr, "nearest") {
			t.Errorf("%s: exit %d: %s", line, code, stderr)
		}
	}
}
