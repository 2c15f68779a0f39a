package protocol

import "testing"

func TestIsOlderFollowsTheOrderOfBuilds(t *testing.T) {
	ascending := []string{"", "v0.0.0-dev", "v1.2.3-rc.1", "v1.2.3-rc.1-2-gabc1234", "v1.2.3", "v1.2.3-9-gfff1234", "v1.2.3-10-gabc1234-dirty", "v1.2.4", "v1.10.0"}
	for i, agent := range ascending {
		for j, command := range ascending {
			if command != "" && IsOlder(agent, command) != (i < j) {
				t.Errorf("IsOlder(%q, %q) is %v", agent, command, i >= j)
			}
		}
	}
}

func TestIsOlderIsFalseWhenTheOrderIsUnknown(t *testing.T) {
	for _, pair := range [][2]string{{"nightly", "v1.2.3"}, {"v1.2.3-dirty", "v1.2.3"}, {"v1.2.3+a", "v1.2.3+b"}, {"v1.2.3-4-gaaa", "v1.2.3-4-gbbb"}} {
		if IsOlder(pair[0], pair[1]) || IsOlder(pair[1], pair[0]) {
			t.Errorf("one of %q counts as older", pair)
		}
	}
}
