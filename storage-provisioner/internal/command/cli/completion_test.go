package cli

import (
	"slices"
	"strings"
	"testing"
)

func TestEachShellGetsItsScript(t *testing.T) {
	for shell, want := range map[string]string{
		"bash": "complete -o default", "Zsh": "#compdef " + program, "/usr/bin/fish": "complete -c " + program,
	} {
		wantText(t, succeed(t, "completion", shell), want)
	}
}

func TestCompletionOffersNamesFromTheCluster(t *testing.T) {
	cluster := shop("")
	cluster["/api/v1/namespaces/shop/persistentvolumeclaims"] = cluster[allClaims]
	cluster["/api/v1/namespaces/blog/persistentvolumeclaims"] = `{metadata: {name: posts}}`
	cluster["/api/v1/namespaces/secret/persistentvolumeclaims"] = forbidden
	cluster["/api/v1/namespaces"] = `{metadata: {name: shop}}, {metadata: {name: blog}}`
	cluster[allReports] += reportOf("n2", "serving",
		`"leftovers":[{"volume":"orphan","namespace":"shop","claim":"my *files"}]`)
	kubeconfig := serve(t, cluster, "")
	// The last word of each line is the one that is being typed. :4 tells the shell to offer no files, and :0 to offer
	// files.
	for line, want := range map[string]string{
		"doctor ":                  "db seed :4",
		"export s":                 "seed :4",
		"export -n Blog ":          "posts :4",
		"export -n secret ":        ":4",
		"export db -f ":            ":0",
		"volumes -n ":              "blog shop :4",
		"volumes -o ":              "text wide json yaml :4",
		"status -o ":               "text json yaml :4",
		"status --context ":        "test :4",
		"move --from ":             "n1 :4",
		"move db --to ":            "n1 :4",
		"import db --class ":       "local :4",
		"rollback db --to ":        "seed :4",
		"restore --as other ":      "old :4",
		"discard another-claim ol": "old :4",
	} {
		args := slices.Insert(strings.Split("__complete "+line, " "), 2, kubeconfig)
		if got := strings.Join(strings.Fields(succeed(t, args...)), " "); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
