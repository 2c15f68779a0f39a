//go:build linux

package scripts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// standIn answers the version checks of scripts/tools.
func standIn(version string) []byte {
	return fmt.Appendf(nil, "#!/bin/sh\necho 'Client Version: %s'\n", version)
}

// releases serves stand-ins in the layout of Kubernetes', etcd's and Helm's official releases.
func releases(t *testing.T, tampered string) string {
	folder, helm := "etcd-v3.6.5-linux-"+runtime.GOARCH, "helm-v4.2.0-linux-"+runtime.GOARCH+".tar.gz"
	program := standIn("v1.34.3")
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for _, name := range []string{folder + "/etcd", "linux-" + runtime.GOARCH + "/helm"} {
		must(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(program))}))
		_, err := archive.Write(program)
		must(t, err)
	}
	must(t, errors.Join(archive.Close(), zipper.Close()))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := program
		switch file := path.Base(r.URL.Path); {
		case file == tampered:
			body = []byte("tampered")
		case file == "SHA256SUMS":
			body = fmt.Appendf(nil, "0000  other.zip\n%x  %s.tar.gz\n", sha256.Sum256(packed.Bytes()), folder)
		case file == folder+".tar.gz", file == helm:
			body = packed.Bytes()
		case file == helm+".sha256sum":
			body = fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(packed.Bytes()), helm)
		case path.Ext(file) == ".sha256":
			body = fmt.Appendf(nil, "%x", sha256.Sum256(program))
		}
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestToolsComeFromPathThenFromVerifiedReleases(t *testing.T) {
	onPath, tools := t.TempDir(), t.TempDir()
	for _, name := range strings.Fields("bash uname mkdir ln realpath curl sha256sum awk tar gzip mv rm chmod") {
		found, err := exec.LookPath(name)
		must(t, err)
		must(t, os.Symlink(found, filepath.Join(onPath, name)))
	}
	must(t, os.WriteFile(filepath.Join(onPath, "kubectl"), standIn("v1.34.9"), 0o755))
	must(t, os.WriteFile(filepath.Join(onPath, "kube-apiserver"), standIn("v1.30.0"), 0o755))
	must(t, os.WriteFile(filepath.Join(onPath, "helm"), []byte("#!/bin/sh\necho v3.19.0\n"), 0o755))
	fetch := func(tampered string) (string, error) {
		url := releases(t, tampered)
		cmd := exec.Command("./tools", "cluster", "helm")
		cmd.Env = []string{
			"PATH=" + onPath, "TOOLS_DIR=" + tools, "KUBERNETES_RELEASES=" + url, "ETCD_RELEASES=" + url,
			"HELM_RELEASES=" + url,
		}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}

	for file, program := range map[string]string{"SHA256SUMS": "etcd", "kube-scheduler": "kube-scheduler"} {
		must(t, os.RemoveAll(tools))
		out, err := fetch(file)
		if _, absent := os.Lstat(filepath.Join(tools, "bin", program)); err == nil ||
			!strings.Contains(out, "checksum") || absent == nil {
			t.Fatalf("with %s tampered: %v: %s", file, err, out)
		}
	}
	if out, err := fetch(""); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for name, want := range map[string]string{
		"kubectl": "v1.34.9", "kube-apiserver": "v1.34.3", "kube-scheduler": "v1.34.3", "etcd": "v1.34.3",
		"helm": "v1.34.3",
	} {
		if out, err := exec.Command(filepath.Join(tools, "bin", name)).Output(); err != nil ||
			!strings.Contains(string(out), want) {
			t.Errorf("%s: got %q (%v), want %s", name, out, err, want)
		}
	}
}
