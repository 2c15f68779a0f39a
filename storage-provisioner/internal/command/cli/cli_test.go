package cli

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// invoke runs a command line where no cluster can be found.
func invoke(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("NODE_NAME", "")
	var out, errs strings.Builder
	code = Run(t.Context(), unstarted{}, args, &out, &errs)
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
		{[]string{"--context", "prod"}, 2, []string{"name a command: run, status"}},
		{[]string{"--root", "/data"}, 2, []string{"name a command"}},
		{[]string{"rnu"}, 2, []string{`unknown command "rnu"`, "nearest is run"}},
		{[]string{"xyzzy"}, 2, []string{"the commands are run, status, doctor,", "manifests, completion, version"}},
		{[]string{"doctor", "-a"}, 2, []string{"the flags are", "--all-namespaces"}},
		{[]string{"docter", "-A"}, 2, []string{"nearest is doctor"}},
		{[]string{"doctor", "--namspace=a"}, 2, []string{"nearest is --namespace", "doctor --help"}},
		{[]string{"doctor", "-o", "wide", "-n", "a b", "Not a name"}, 2,
			[]string{"text, json, yaml", "cannot be a namespace", "cannot be a claim's name"}},
		{[]string{"doctor", "a", "b"}, 2, []string{"at most one CLAIM"}},
		{[]string{"doctor", "a", "-A"}, 2, []string{"not -A"}},
		{[]string{"doctor", "a/b", "-n", "c"}, 2, []string{"not in the namespace"}},
		{[]string{"doctor", " PVC/Data\r\n", "-ojson"}, 2, []string{"no cluster is set"}},
		{[]string{"volumes", "-n", "a", "-A"}, 2, []string{"not both"}},
		{[]string{"restore"}, 2, []string{"name a claim or a PV", "--all"}},
		{[]string{"restore", ""}, 2, []string{"name a claim or a PV"}},
		{[]string{"restore", "db", "--all"}, 2, []string{"neither a claim's name nor --name"}},
		{[]string{"restore", "db", "--name", "other/db", "--include-trash"}, 2,
			[]string{"with no namespace", "goes with --all"}},
		{[]string{"restore", "db", "--name="}, 2, []string{"must be a name"}},
		{[]string{"restore", " PV/pvc-1\r\n", "--name", " New "}, 1, []string{"no cluster is set"}},
		{[]string{"discard", "--yes"}, 2, []string{"name a claim or a PV"}},
		{[]string{"discard", "../db", "--timeout", "0"}, 2, []string{"cannot be a namespace", "above zero"}},
		{[]string{"discard", "--all"}, 2, []string{"either -n or -A"}},
		{[]string{"discard", "a", "--all", "-A"}, 2, []string{"takes no names"}},
		{[]string{"discard", "a/b", "c/d"}, 1, []string{"no cluster is set"}},
		{[]string{"restore", "db", "--as", "a", "--as-group", "team", "--name", "b"}, 1, []string{"no cluster is set"}},
		{[]string{"discard", "pv/"}, 2, []string{"cannot be a claim's name"}},
		{[]string{"restore", "db", "--restart-pods"}, 2, []string{"goes with --replace"}},
		{[]string{"restore", "--all", "--replace"}, 2, []string{"neither --all"}},
		{[]string{"export", "db"}, 2, []string{"name a file with -f"}},
		{[]string{"export", "-f", "db.tar"}, 2, []string{"-l or --all"}},
		{[]string{"import", "db", "-f", "backup/"}, 2, []string{"is a directory"}},
		{[]string{"export", "sts/db", "-f", "db.tar"}, 2, []string{"names a directory"}},
		{[]string{"export", "a/db", "b/db", "-f", "backup/"}, 2, []string{"in one namespace"}},
		{[]string{"export", "-A", "-n", "shop", "-f", "backup/", "--keep", "0"}, 2,
			[]string{"-A takes no -n", "1 or more"}},
		{[]string{"export", "--all", "-f", "backup/", "--keep", "7"}, 2, []string{"go with -A"}},
		{[]string{"export", "-A", "-f", "backup/", "--exclude", "db"}, 2, []string{"NAMESPACE/CLAIM"}},
		{[]string{"import", "-A", "db", "-f", "backup/"}, 2, []string{"no claim's name"}},
		{[]string{"import", "db", "-f", "db.tar", "--partial"}, 2, []string{"goes with --replace"}},
		{[]string{"restore", "a", "b"}, 2, []string{"only with --replace"}},
		{[]string{"export", "db", "-f", "db.tar.XZ"}, 2, []string{"only .tar, .tar.gz and .tar.zst"}},
		{[]string{"export", "--all", "-f", "s3://bucket/x"}, 2, []string{"is a URL"}},
		{[]string{"export", "--all", "-f", "s3:bucket/x"}, 2, []string{"is a URL"}},
		{[]string{"export", "db", "-f", "remote:db.tar.gz"}, 2, []string{"is a URL", "./"}},
		{[]string{"export", "db", "-f", "me@10.0.0.1:db.tar"}, 2, []string{"is a URL"}},
		{[]string{"export", "--all", "-f", "nas:/backup"}, 2, []string{"is a URL"}},
		{[]string{"export", "db", "-f", "me@nas:db.tar"}, 2, []string{"is a URL"}},
		{[]string{"import", "db", "-f", "https://example.com/db.tar"}, 2, []string{"is a URL"}},
		{[]string{"import", "--all", "-f", "file:///backup/"}, 2, []string{"is a URL"}},
		{[]string{"export", "db", "-f", "db-2027-01-01T11:00.tar"}, 1, []string{"no cluster is set"}},
		{[]string{"export", "db", "-f", "C:/db.tar"}, 1, []string{"no cluster is set"}},
		{[]string{"export", "--all", "-f", "-"}, 2, []string{"names a directory"}},
		{[]string{"import", "db", "-f", "x", "--size", "5", "--class", "a b", "--restart-pods"}, 2,
			[]string{"with a unit", "--class", "goes with --replace"}},
		{[]string{"import", "db", "-f", "x", "--size", "5GB"}, 2, []string{"such as 500Mi"}},
		{[]string{"import", "", "-f", "x"}, 2, []string{"name is empty"}},
		{[]string{"export", "--all", "-f", "all.tar.gz"}, 2, []string{"names a directory"}},
		{[]string{"rollback", "db", "-l", "app in"}, 2, []string{"either -l or --all", "not a label selector"}},
		{[]string{"move"}, 2, []string{"either a claim, or a node"}},
		{[]string{"move", "--from="}, 2, []string{"must be a name"}},
		{[]string{"move", "db", "--to="}, 2, []string{"must be a name"}},
		{[]string{"move", "--from", "node/A", "--to", " a "}, 2, []string{"the same node"}},
		{[]string{"move", "--from", "a", "--to-root", "/b"}, 2, []string{"the same node", "--from-root"}},
		{[]string{"move", "--from", "a", "--from-root", "/b/", "--to-root", "//b"}, 2, []string{"the same node"}},
		{[]string{"move", "db", "--from-root", "/a"}, 2, []string{"a node in --from"}},
		{[]string{"move", "--from", "a", "--from-root", ""}, 2, []string{"--from-root", "absolute path"}},
		{[]string{"move", "db", "--to-root", "mnt/b"}, 2, []string{"--to-root", "absolute path"}},
		{[]string{"snapshot", "--name", "Not a name"}, 2, []string{"name claims", "must be a name"}},
		{[]string{"rollback", "db", "--to=", "--timeout", "0"}, 2, []string{"must be a name", "above zero"}},
		{[]string{"rollback", "shop/db", "--to", "shop/Seeded"}, 1, []string{"no cluster is set"}},
		{[]string{"run", "--trash-retention="}, 2, []string{"with its unit"}},
		{[]string{"run", "--trash-retention", "30"}, 2, []string{"with its unit"}},
		{[]string{"install", "--image", "a", "--trash-retention=-1h"}, 2, []string{"with its unit"}},
		{[]string{"volumes", "data"}, 2, []string{"takes only flags"}},
		{[]string{"-n", "doctor", "volumes"}, 1, []string{"no cluster is set"}},
		{[]string{"run", "--listen", "9810"}, 2, []string{"such as :9810"}},
		{[]string{"manifests", "--image", "a", "--listen", "http://localhost:1"}, 2, []string{"such as :9810"}},
		{[]string{"install", "--image", "a", "--listen", ":99999"}, 2, []string{"such as :9810"}},
		{[]string{"run", "--rot\x1b[2J\n"}, 2, []string{"unknown flag: --rot", "--help"}},
		{[]string{"-v", "2", "rnu"}, 2, []string{`unknown command "rnu"`}},
		{[]string{"run", "--root", "~/data", "--node-name", "a b"}, 2, []string{"absolute path", "kubectl get nodes"}},
		{[]string{"run", "--root="}, 2, []string{"absolute path"}},
		{[]string{"run", "--root", "/data/.."}, 2, []string{"of its own"}},
		{[]string{"run", "--root", "/data\r"}, 2, []string{`"/data\r"`}},
		{[]string{"run", "--root", "/a/b", "--root", "/a/"}, 2, []string{"overlaps", `"/a/b"`}},
		{[]string{"run", "--root", "/a", "--root", "/a"}, 2, []string{"overlaps"}},
		{[]string{"install"}, 1, []string{"no cluster is set"}},
		{[]string{"install", "--image="}, 2, []string{"--image is required", "install --help"}},
		{[]string{"status", "n1"}, 2, []string{"takes only flags"}},
		{[]string{"status", "-o", "yml"}, 2, []string{"text, json, yaml"}},
		{[]string{"volumes", "-l", "app: db", "-o", "name"}, 2, []string{"such as app=db", "text, wide, json, yaml"}},
		{[]string{"volumes", "-l", " app = db\r\n", "-o", " WIDE\r\n", "--request-timeout", " 5\r\n"}, 1,
			[]string{"no cluster is set"}},
		{[]string{"volumes", "--request-timeout", "5 minutes"}, 2, []string{"such as 30s"}},
		{[]string{"volumes", "--request-timeout=-1s"}, 2, []string{"such as 30s"}},
		{[]string{"run", "--as", "alice"}, 2, []string{"unknown flag: --as"}},
		{[]string{"completion"}, 2, []string{"bash, zsh, fish"}},
		{[]string{"completion", "powershell"}, 2, []string{"bash, zsh, fish"}},
		{[]string{"install", "--image", "My Image", "--default-class", "locl", "--timeout=-1s"}, 2,
			[]string{"not an image", "auto, standard, local", "--timeout"}},
		{[]string{"install", "--image", "out/image.tar"}, 2, []string{"looks like a file"}},
		{[]string{"install", "--image", " a/b:1\r\n", "--default-class", " Local "}, 1, []string{"no cluster is set"}},
		{[]string{"install", "--image", "a", "--root", "/storage-provisioner", "--root", "/var"}, 2,
			[]string{`"/storage-provisioner" would cover`, `"/var" would cover`}},
		{[]string{"manifests", "--image", "a", "--default-class", " Sized"}, 2, []string{"add --sized-volumes"}},
		{[]string{"manifests", "--image", "a", "--sized-volumes", "--root", "/host/data/"}, 2,
			[]string{`"/host/data" collides with /host`, "another --root"}},
		{[]string{"install", "--image", "a", "--sized-volumes", "--root", "/dev/shm"}, 2,
			[]string{`"/dev/shm" would cover`}},
		{[]string{"install", "--image", "a", "--take-over", "localpath"}, 2, []string{"one of local-path"}},
		{[]string{"install", "--image", "a", "--take-over", " Rancher.io/local-path"}, 1,
			[]string{"no cluster is set"}},
		{
			[]string{
				"install", "--image", "a", "--shared-root", "nfs:/export", "--also-serve", "a b", "--class-root",
				"/opt",
			}, 2, []string{"--shared-root", "absolute path", "one external provisioner", "a name and a directory"},
		},
		{[]string{"manifests", "--image", "a", "--shared-root", "/var/lib/storage-provisioner/nfs"}, 2,
			[]string{"--shared-root", "overlaps"}},
		{[]string{"manifests", "--image", "a", "--default-class", "shared"}, 2, []string{"add --shared-root"}},
		{[]string{"run", "--class-root", "fast=/ssd"}, 2, []string{"must also be given as a --root"}},
		{[]string{"run", "--also-serve", "local.storage-provisioner"}, 2, []string{"served anyway"}},
		{[]string{"install", "--image", "a", "--sized"}, 2, []string{"nearest is --sized-volumes"}},
		{[]string{"install", "--image", "a", "--sized-volumes=off"}, 2, []string{`"off"`, "--sized-volumes"}},
		{[]string{"run", "--root", "/a,/b"}, 2, []string{"repeat --root"}},
		{[]string{"uninstall", "--dry-run=maybe"}, 2, []string{"no value"}},
		{[]string{"uninstall", "--dry-run=server"}, 1, []string{"no cluster is set"}},
		{[]string{"manifests", "--image", "a", "--for", "kop"}, 2, []string{"--for must be one of"}},
		{[]string{"manifests", "--image", "a\nkind: Pod"}, 2, []string{"not an image"}},
		{[]string{"manifests", "--image", "a", "--output-dir", broken}, 1, []string{"--output-dir"}},
		{[]string{"run", "--logging-format", "xml"}, 2, []string{`"text" or "json"`}},
		{[]string{"run", "--logging-format", "json", "--vmodule", "a=1"}, 2, []string{"vmodule"}},
		{[]string{"run", "--log-flush-frequency", "0"}, 2, []string{"above zero"}},
		{[]string{"run", "--node-name", " Node1\r\n"}, 1, []string{"no cluster is set", "--kubeconfig"}},
		{[]string{"run", "--kubeconfig", broken + "-not"}, 1, []string{"broken-not", "no such file"}},
		{[]string{"run", "--kubeconfig", broken}, 1, []string{broken}},
		{[]string{"run", "--context", "prod"}, 1, []string{"prod", "--context"}},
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
		if code, stdout, _ := invoke(t, arg); code != 0 ||
			!regexp.MustCompile(`^storage-provisioner v\d+\.\d+\.\d+\S* \(go`).MatchString(stdout) {
			t.Errorf("%s: exit %d, %q", arg, code, stdout)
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
		if got := readToken(&rest.Config{BearerToken: text}).Node.Name; got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestVerbIsFoundAmongFlags(t *testing.T) {
	for line, want := range map[string]string{
		"-A doctor":             "no cluster is set",
		"-Ao json volumes":      "no cluster is set",
		"--image= install":      "--image is required",
		"--dry-run uninstall":   "no cluster is set",
		"--context doctor":      "name a command",
		"--check-ready=false":   "name a command",
		"--help --bogus":        "Commands:",
		"--bogus doctor":        "doctor --help",
		"doctor --help --bogus": "Flags of doctor",
		"help restore":          "Flags of restore",
		"help docter":           "nearest is doctor",
		"--node-name n run":     "no cluster is set",
		"":                      "Commands:",
	} {
		if _, stdout, stderr := invoke(t, strings.Fields(line)...); !strings.Contains(stdout+stderr, want) {
			t.Errorf("%q: %q lacks %q", line, stdout+stderr, want)
		}
	}
}

// unstarted is the agent of the command lines that fail before it would run.
type unstarted struct{ Agent }

func (unstarted) DefaultRoots() []string { return []string{volume.AddonRoot} }

func TestChoicesAreListedWhenNoneIsNear(t *testing.T) {
	for line, want := range map[string]string{
		"frobnicate":               "the commands are run, status, doctor",
		"discard --everything":     "the flags are --",
		"discard -z":               "the flags are --",
		"doctor -o custom-columns": "must be one of text, json",
	} {
		if code, _, stderr := invoke(t, strings.Fields(line)...); code != 2 || !strings.Contains(stderr, want) ||
			strings.Contains(stderr, "nearest") {
			t.Errorf("%s: exit %d: %s", line, code, stderr)
		}
	}
}
