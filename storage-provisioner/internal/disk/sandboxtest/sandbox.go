//go:build linux

// Package sandboxtest runs a test in namespaces of its own, so that its mounts end with it.
package sandboxtest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// Inside reports whether the test already has its own mount namespace.
func Inside() bool { return os.Getenv("STORE_TEST_SANDBOX") != "" }

// RanAs runs the test again as uid in new user and mount namespaces, and reports true.
// In that second run it reports false. It needs no privilege.
func RanAs(t *testing.T, uid int) bool {
	if Inside() {
		return false
	}
	flags := []string{"--user", fmt.Sprint("--map-user=", uid), fmt.Sprint("--map-group=", uid)}
	if err := exec.Command("unshare", append(flags, "--mount", "true")...).Run(); err != nil {
		Lacks(t, fmt.Sprintf("user namespaces, and unshare from util-linux 2.35 or later (%v)", err))
	}
	RunAgain(t, false, flags...)
	return true
}

// RunAgain runs a test in a new mount namespace. That is left to unshare, since an emulator cannot make one.
func RunAgain(t testing.TB, maySkip bool, flags ...string) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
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

// Mount makes the directory target and mounts source on it until the test ends.
func Mount(t *testing.T, source, target, kind string, flags uintptr, options string) {
	t.Helper()
	if err := os.MkdirAll(target, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mount(source, target, kind, flags, options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(target, syscall.MNT_DETACH) })
}

// Lacks skips a test that needs something this machine does not have. Under CI it fails the test.
func Lacks(t testing.TB, what string) {
	if os.Getenv("CI") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}
