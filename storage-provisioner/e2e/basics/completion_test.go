//go:build linux

package basics

import (
	"fmt"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestCompletionInBashAndThroughKubectl(t *testing.T) {
	f := NewFixture(t)
	f.Claim("data", InClass(""))
	f.Claim("data-before", InClass(""), Annotated("storage-provisioner/snapshot-of", "data"))
	// The function stands in for the package bash-completion, which only splits the line into words.
	setUp := fmt.Sprintf(`set +eu; mkdir -p bin; PATH=$PWD/bin:%q/.tools/bin:$PATH
		for name in storage-provisioner kubectl-storage_provisioner kubectl_complete-storage_provisioner; do
			ln -sf %q bin/$name
		done
		_init_completion() { words=("${COMP_WORDS[@]}") cword=$COMP_CWORD cur=${COMP_WORDS[-1]}; }
		source <(storage-provisioner completion bash)
		`, Checkout, Binary)
	for line, want := range map[string]string{
		"stat":                                 "status",
		"export -n " + f.NS + " ''":            "data data-before",
		"rollback data -n " + f.NS + " --to d": "data-before",
		"move data --to n":                     "node1 node2",
		"import data --class ''":               "standard",
	} {
		for through, script := range map[string]string{
			"bash":    `COMP_WORDS=(storage-provisioner %s); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); __start_storage-provisioner 2>/dev/null; echo "${COMPREPLY[@]}"`,
			"kubectl": `KUBERC=off kubectl __complete storage-provisioner %s 2>/dev/null | grep -v ^: | cut -f1 | xargs`,
		} {
			if got := f.Sh(setUp + fmt.Sprintf(script, line)); got != want {
				t.Errorf("%s completes %q to %q, want %q", through, line, got, want)
			}
		}
	}
}
