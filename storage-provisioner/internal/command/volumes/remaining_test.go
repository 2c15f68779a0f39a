package volumes

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatStaysOnARetiredNodeIsListed(t *testing.T) {
	old := node("old", 1, "")
	leaving := func(fields string) string {
		const trashed = `"leftovers":[{"volume":"pv","namespace":"ns","deleted":"2026-01-01T00:00:00Z",%s}],"volumes"`
		return strings.Replace(old, `"volumes"`, fmt.Sprintf(trashed, fields), 1)
	}
	handMade := func(source, key string) string {
		return fmt.Sprintf(`volumes: [{metadata: {name: pv}, spec: {%s, nodeAffinity: {required: {nodeSelectorTerms:
			[{matchExpressions: [{key: %s, operator: In, values: [old]}]}]}}}}]`, source, key)
	}
	const (
		disk, hostname = "local: {path: /mnt}", "kubernetes.io/hostname"
		user           = `claims: [{metadata: {namespace: ns, name: db}, spec: {volumeName: pv}}]`
		restoring      = `claims: [{metadata: {namespace: ns, name: db, annotations: {storage-provisioner/restore-from: db}}}]`
		needed         = "claim ns/db needs it"
	)
	labelled := strings.Replace(old, "labels: {", "labels: {rack: old, ", 1)
	drain := MoveOptions{From: "old"}
	oneNamespace := MoveOptions{From: "old", Target: Target{Namespace: "other", Chosen: true}}
	inRoot, inOtherRoot := MoveOptions{From: "old", FromRoot: "/r"}, MoveOptions{From: "old", FromRoot: "/m"}
	for name, c := range map[string]struct {
		options MoveOptions
		cluster []string
		listed  string // "" if nothing stays
		fails   bool
	}{
		"nothing":                 {drain, []string{old, claim("a", "new")}, "", false},
		"a claim that did not go": {drain, []string{old, claim("a", "old")}, "claim ns/a needs it", true},

		"another namespace":       {oneNamespace, []string{old, claim("a", "old")}, "claim ns/a needs it", false},
		"an unused hand-made PV":  {drain, []string{old, handMade(disk, hostname)}, "PV pv stays on node old.", false},
		"a hand-made PV in use":   {drain, []string{old, handMade(disk, hostname), user}, needed, true},
		"a PV with another label": {drain, []string{labelled, handMade(disk, "rack"), user}, needed, true},
		"a cloud's disk in a zone": {drain, []string{labelled, handMade("csi: {driver: cloud}", "rack"), user}, "",
			false},
		"trash": {drain, []string{leaving(`"claim":"db"`)}, "data of claim ns/db in pv stays",
			false},
		"trash of a Lost claim":   {drain, []string{leaving(`"lostClaim":"db"`), user}, needed, true},
		"trash that is asked for": {drain, []string{leaving(`"claim":"db"`), restoring}, needed, true},
		"a held old copy": {drain, []string{leaving(`"heldFor":"a"`), claim("a", "new")},
			"claim ns/a needs it", true},
		"trash in the first root": {inRoot, []string{leaving(`"lostClaim":"db"`), user}, "stays on the root /r", true},
		"trash in another root":   {inRoot, []string{leaving(`"lostClaim":"db","root":"/m"`), user}, "", false},
		"a PV in the root": {inRoot, []string{old, handMade("local: {path: /r/a}", hostname), user}, needed,
			true},
		"a PV beside the root": {inOtherRoot, []string{old, handMade(disk, hostname), user}, "", false},
		"a stopped agent":      {drain, []string{strings.Replace(old, "serving", "stopped", 1)}, "", true},
	} {
		lines, err := stateOf(t, c.cluster...).whatStays(c.options, nil)
		if said := strings.Join(lines, " "); (err != nil) != c.fails || !strings.Contains(said, c.listed) ||
			c.listed == "" && said != "" {
			t.Errorf("%s: got %q, %v", name, said, err)
		}
	}
}

func TestADryRunLeavesOutOnlyTheClaimsThatWouldGo(t *testing.T) {
	s := stateOf(t, node("old", 1, ""), claim("a", "old"), claim("b", "old"))
	lines, err := s.whatStays(MoveOptions{From: "old"}, s.movable()[:1])
	if len(lines) != 2 || !strings.HasPrefix(lines[0], "PV b stays") || err == nil {
		t.Errorf("got %q, %v", lines, err)
	}
	if lines, err := s.whatStays(MoveOptions{From: "old"}, s.movable()); lines != nil || err != nil {
		t.Errorf("got %q, %v", lines, err)
	}
}
