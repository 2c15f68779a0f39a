package cli

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

// invoke runs a command line where no cluster can be found.
func invoke(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("NODE_NAME", "")
	var out, errs strings.Builder
	code = Run(t.Context(), args, &out, &errs)
	return code, out.String(), errs.String()
}

func TestBadInputGetsOneClearLine(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "broken")
	if err := os.WriteFile(broken, []byte("clusters: [\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args []string
		code int
		want []string
	}{
		{[]string{"rnu"}, 2, []string{`unknown verb "rnu"`, "run, version"}},
		{[]string{"--rot\x1b[2J\n"}, 2, []string{"unknown flag: --rot", "--help"}},
		{[]string{"-v", "2", "run"}, 2, []string{`unexpected argument "run"`}},
		{[]string{"--root", "~/data", "--node-name", "a b"}, 2, []string{"absolute path", "kubectl get nodes"}},
		{[]string{"--root="}, 2, []string{"absolute path"}},
		{[]string{"--root", "/data/.."}, 2, []string{"of its own"}},
		{[]string{"--root", "/data\r"}, 2, []string{`"/data\r"`}},
		{[]string{"--root", "/a", "--root", "/b"}, 2, []string{"only once"}},
		{[]string{"--logging-format", "xml"}, 2, []string{`"text" or "json"`}},
		{[]string{"--logging-format", "json", "--vmodule", "a=1"}, 2, []string{"vmodule"}},
		{[]string{"--log-flush-frequency", "0"}, 2, []string{"above zero"}},
		{[]string{"--node-name", " Node1\r\n"}, 1, []string{"no cluster is set", "--kubeconfig"}},
		{[]string{"--kubeconfig", broken + "-not"}, 1, []string{"broken-not", "no such file"}},
		{[]string{"--kubeconfig", broken}, 1, []string{broken}},
		{[]string{"--context", "prod"}, 1, []string{"prod", "--context"}},
	} {
		code, stdout, stderr := invoke(t, c.args...)
		if code != c.code || stdout != "" || strings.Count(stderr, "\n") != 1 || strings.Contains(stderr, "\x1b") {
			t.Errorf("%q: exit %d, stdout %q, stderr %q", c.args, code, stdout, stderr)
		}
		for _, part := range c.want {
			if !strings.Contains(stderr, part) {
				t.Errorf("%q: %q lacks %q", c.args, stderr, part)
			}
		}
	}
}

func TestVersion(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		if code, stdout, _ := invoke(t, arg); code != 0 || !regexp.MustCompile(`^storage-provisioner v\d+\.\d+\.\d+\S* \(go`).MatchString(stdout) {
			t.Errorf("%s: exit %d, %q", arg, code, stdout)
		}
	}
}

func TestReferenceListsTheFlagsOfHelp(t *testing.T) {
	reference, err := os.ReadFile("../../../docs/reference.md")
	if err != nil {
		t.Fatal(err)
	}
	code, help, _ := invoke(t, "help")
	flags := regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+) `).FindAllStringSubmatch(help, -1)
	rows := regexp.MustCompile("(?m)^\\| `--").FindAll(reference, -1)
	if code != 0 || len(flags) == 0 || len(flags) != len(rows) {
		t.Fatalf("exit %d; the reference has %d flags and the help %d:\n%s", code, len(rows), len(flags), help)
	}
	for _, flag := range flags {
		if !strings.Contains(string(reference), "\n| `"+flag[1]+"`") {
			t.Errorf("the reference lacks %s", flag[1])
		}
	}
}

func TestNodeInToken(t *testing.T) {
	token := func(payload string) string {
		return "h." + base64.RawURLEncoding.EncodeToString([]byte(payload)) + ".s"
	}
	for text, want := range map[string]string{
		token(`{"kubernetes.io":{"node":{"name":"minikube"}}}`): "minikube",
		token(`{"kubernetes.io":{"pod":{"name":"p"}}}`):         "",
		token(`[`): "",
		"a.!.c":    "",
		"opaque":   "",
	} {
		if got := nodeInToken(&rest.Config{BearerToken: text}); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
