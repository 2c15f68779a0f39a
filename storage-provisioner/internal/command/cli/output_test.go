package cli

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestYAMLHasTheSameDataAsJSON(t *testing.T) {
	kubeconfig := serve(t, shop(""), "")
	for name, line := range map[string]string{"status": "nodes:\n", "volumes": "volumes:\n", "doctor": "findings:"} {
		_, asJSON, _ := invoke(t, name, "-o", "json", kubeconfig)
		_, asYAML, _ := invoke(t, name, "-o", "yaml", kubeconfig)
		var want, got any
		if json.Unmarshal([]byte(asJSON), &want) != nil || yaml.Unmarshal([]byte(asYAML), &got) != nil ||
			!reflect.DeepEqual(got, want) {
			t.Errorf("%s: got\n%s\nand\n%s", name, asJSON, asYAML)
		}
		wantText(t, asYAML, line)
	}
}

func TestDataKeepsControlCharactersFromTheTerminalAndLosesNone(t *testing.T) {
	for _, format := range []string{formatJSON, formatYAML} {
		for _, value := range []string{
			"a\x1b[2Jb", "a\x7fb", "a\u009bb", "a\u0085b", "a\u202eb", "a\nb\u2028", "a\tb", "größe 📦",
		} {
			var p printer
			p.data(format, map[string]string{"path": value})
			var got map[string]string
			if err := yaml.Unmarshal(p.buffer.Bytes(), &got); err != nil || got["path"] != value ||
				strings.ContainsFunc(p.buffer.String(), needsEscape) {
				t.Errorf("%q as %s: got %q (%v)", value, format, p.buffer.String(), err)
			}
		}
	}
}
