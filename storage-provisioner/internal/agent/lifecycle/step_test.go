//go:build linux

package lifecycle

import (
	"os"
	"regexp"
)

// String names a step in the messages of failed tests.
func (s Step) String() string {
	source, _ := os.ReadFile("step.go")
	return string(regexp.MustCompile(`(?m)^\t(\w+)`).FindAllSubmatch(source, -1)[s][1])
}
