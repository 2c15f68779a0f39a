//go:build linux

package safefs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

// outsideSandbox runs the test again as uid in new user and mount namespaces, and reports true.
// In that second run it reports false. Its mounts end with it, and it needs no privilege.
func outsideSandbox(t *testing.T, uid int) bool {
	if os.Getenv("STORE_TEST_SANDBOX") != "" {
		return false
	}
	flags := []string{"--user", fmt.Sprint("--map-user=", uid), fmt.Sprint("--map-group=", uid)}
	if err := exec.Command("unshare", append(flags, "--mount", "true")...).Run(); err != nil {
		lacks(t, fmt.Sprintf("user namespaces, and unshare from util-linux 2.35 or later (%v)", err))
	}
	runAgain(t, false, flags...)
	return true
}

// runAgain runs a test in a new mount namespace. That is left to unshare, since an emulator cannot make one.
func runAgain(t testing.TB, maySkip bool, flags ...string) {
	self, err := os.Executable()
	must(t, err)
	args := append([]string{"--mount"}, flags...)
	if emulator := os.Getenv("STORE_TEST_EMULATOR"); emulator != "" {
		args = append(args, emulator)
	}
	cmd := exec.Command("unshare", append(args, self, "-test.v", "-test.run", "^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), "STORE_TEST_SANDBOX=1")
	out, err := cmd.CombinedOutput()
	if maySkip && strings.Contains(string(out), "--- SKIP") {
		t.Skipf("%s", out)
	} else if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, out)
	}
}

func mount(t *testing.T, source, target, kind string, flags uintptr, options string) {
	t.Helper()
	must(t, os.MkdirAll(target, 0o755))
	must(t, syscall.Mount(source, target, kind, flags, options))
	t.Cleanup(func() { _ = syscall.Unmount(target, syscall.MNT_DETACH) })
}

func lacks(t testing.TB, what string) {
	if os.Getenv("CI") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// withVolume returns an open folder, and the path of its subdirectory "a", which holds one file.
func withVolume(t *testing.T) (Dir, string) {
	parent, err := OpenRoot(t.TempDir())
	must(t, err)
	t.Cleanup(parent.Close)
	write(t, parent.Path("a/data"), "pv")
	return parent, parent.Path("a")
}
