//go:build linux

package store

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// mkfs finds the program that makes a kind of filesystem, also among the project's tools.
func mkfs(t testing.TB, kind string) string { return tool(t, "mkfs."+kind) }

func tool(t testing.TB, program string) string {
	for _, name := range []string{"../../../../.tools/bin/" + program, program} {
		if found, err := exec.LookPath(name); err == nil {
			return found
		}
	}
	sandboxtest.Lacks(t, program)
	return ""
}

// outsideMountNamespace is sandboxtest.RanAs for loop devices, which take the real root. They too go with the second
// run.
func outsideMountNamespace(t testing.TB) bool {
	if sandboxtest.Inside() {
		return false
	}
	if _, err := os.Stat("/dev/loop-control"); err != nil || os.Getuid() != 0 {
		t.Skip("needs root and loop devices")
	}
	sandboxtest.RunAgain(t, true)
	return true
}

// mountImage returns where a new filesystem is mounted.
func mountImage(t testing.TB, kind string, size int64, options ...string) string {
	dir := filepath.Join(t.TempDir(), "disk")
	image := imageMountedOn(dir)
	must(t, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size), os.Mkdir(dir, 0o755)))
	run(t, mkfs(t, kind), append(options, "-q", image)...)
	run(t, "mount", "-o", "loop", image, dir)
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return dir
}

func imageMountedOn(dir string) string { return dir + ".img" }

func run(t testing.TB, name string, args ...string) {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v: %s", name, args, err, out)
	}
}

func TestShortfallCountsWhatRootTookFromItsReserve(t *testing.T) {
	if outsideMountNamespace(t) {
		return
	}
	root := mountImage(t, "ext4", 64<<20, "-m", "20")
	s := open(t, root)
	must(t, s.CheckRoom())
	if os.WriteFile(root+"/hog", make([]byte, 64<<20), 0o600) == nil {
		t.Fatal("the disk did not fill")
	}
	noRoom, _ := errors.AsType[NoRoomError](s.CheckRoom())
	hog, err := os.Stat(root + "/hog")
	must(t, errors.Join(err, os.Truncate(root+"/hog", hog.Size()-noRoom.Short.Bytes+minFreeBytes/4), s.Flush()))
	wantError(t, s.CheckRoom(), syscall.ENOSPC)
	must(t,
		errors.Join(os.Truncate(root+"/hog", hog.Size()-noRoom.Short.Bytes-minFreeBytes/4), s.Flush(), s.CheckRoom()))
}
