package protocol

import (
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"

	semantic "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-base/version"
)

// Version prefers the version that make passes to the linker. A binary from `go install` has only its module's version.
func Version() string {
	linked := version.Get().GitVersion
	if !strings.HasPrefix(linked, "v0.0.0-master") {
		return linked
	}
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		return build.Main.Version
	}
	return "v0.0.0-dev"
}

// IsOlder reports whether an agent's version is known to be older than that of a command. An agent of the first release
// reports no version.
func IsOlder(agent, command string) bool {
	theirs, theirCommits := parseVersion(agent)
	ours, ourCommits := parseVersion(command)
	if theirs == nil || ours == nil {
		return agent == ""
	}
	return theirs.LessThan(ours) || theirs.EqualTo(ours) && theirCommits < ourCommits
}

// described splits the output of `git describe`. Its v1.2.3-4-gabcdef comes four commits after v1.2.3, but as a
// semantic version it would come before.
var described = regexp.MustCompile(`(?s)^(.*?)(?:-(\d+)-g[0-9a-f]+)?(?:-dirty)?$`)

// parse returns a version's tag, or nil, and the number of commits since that tag.
func parseVersion(text string) (tag *semantic.Version, commits int) {
	parts := described.FindStringSubmatch(text)
	tag, _ = semantic.ParseSemantic(parts[1])
	commits, _ = strconv.Atoi(parts[2])
	return tag, commits
}

// Describe returns an agent's version for a message.
func DescribeVersion(agent string) string {
	if agent == "" {
		return "the first release"
	}
	return agent
}
