//go:build linux

package store

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

var (
	smallExt4  = image.Image{Size: 16 << 20, FSType: "ext4"}
	smallXFS   = image.Image{Size: 300 << 20, FSType: "xfs"}
	smallBlock = image.Image{Size: 1 << 20}
)

// A test of sized volumes has a process of its own, in which it sets these for all the helpers.
var (
	testHost  image.Host
	testImage image.Image // what create and clone make
	testTemp  string      // holds all of the test's roots
)

// inImageSandbox reports false after it has run the test again in a mount namespace. In that second run
// it makes the helpers create images, and checks at the end that no mount, device or link is left.
func inImageSandbox(t *testing.T, img image.Image) bool {
	if os.Getenv("STORE_TEST_EMULATOR") != "" {
		t.Skip("the emulator does not pass on the ioctls that sized volumes need")
	} else if outsideMountNamespace(t) {
		return false
	}
	links := t.TempDir()
	testImage, testTemp, testHost = img, filepath.Dir(links), image.Host{Root: "/", Links: image.Links(links)}
	must(t, os.Setenv("TMPDIR", testTemp)) // for the roots of subtests
	t.Cleanup(func() {
		if left := attached(t); len(left) > 0 {
			reboot(t)
			t.Errorf("the test has left %q", left)
		}
	})
	return true
}

// withXFS makes mkfs.xfs one of the node's programs.
func withXFS(t *testing.T) {
	if testHost.Check("xfs") != nil {
		program, err := filepath.Abs(mkfs(t, "xfs"))
		must(t, err)
		sandboxtest.Mount(t, "tmpfs", "/usr/local/sbin", "tmpfs", 0, "")
		must(t, os.Symlink(program, "/usr/local/sbin/mkfs.xfs"))
	}
}

// attached lists the mounts, the loop devices and the links of the test's sized volumes.
func attached(t failer) (found []string) {
	mounts, err := os.ReadFile("/proc/self/mounts")
	must(t, err)
	for line := range strings.Lines(string(mounts)) {
		if path := strings.Fields(line)[1]; strings.HasPrefix(path, testTemp) && strings.HasSuffix(path, "/mount") {
			found = append(found, path)
		}
	}
	links, _ := filepath.Glob(string(testHost.Links) + "/*")
	return slices.Concat(found, links, devices())
}

func devices() (found []string) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if path, _ := os.ReadFile(file); bytes.HasPrefix(path, []byte(testTemp)) &&
			bytes.Contains(path, []byte("/image")) {
			found = append(found, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return found
}

// reboot takes away all that attached lists, without the store's help.
func reboot(t failer) {
	for _, path := range attached(t) {
		if strings.HasSuffix(path, "/mount") {
			must(t, syscall.Unmount(path, 0))
		} else if strings.HasPrefix(path, testTemp) {
			must(t, os.Remove(path))
		}
	}
	for left := devices(); len(left) > 0; left = devices() {
		// An open device keeps its file, so no device that has gone to another program meanwhile is detached.
		if file, err := os.Open(left[0]); err == nil {
			if slices.Contains(devices(), left[0]) {
				must(t, unix.IoctlSetInt(int(file.Fd()), unix.LOOP_CLR_FD, 0))
			}
			must(t, file.Close())
		}
	}
}

// releaseAll detaches the volumes of a store, and fails if anything else was attached.
func releaseAll(t failer, s *Store) {
	t.Helper()
	if testTemp == "" {
		return
	}
	for _, volume := range s.SizedVolumes() {
		must(t, s.Detach(volume))
	}
	if left := attached(t); len(left) > 0 {
		t.Fatalf("no volume accounts for %q", left)
	}
}

// inData calls act with the directory or the device that a pod would get of the volume at dir.
// A sized volume that has no mount or link is attached only for that time.
func inData(t failer, dir string, img image.Image, act func(path string)) {
	t.Helper()
	if img.Size == 0 {
		act(dir)
		return
	}
	opened, err := safefs.OpenRoot(dir)
	must(t, err)
	defer opened.Close()
	sized, path := image.Volume{Image: img, Dir: opened, Host: testHost, Name: "test", Step: func() {}}, dir+
		"/mount/data"
	if img.FSType == "" {
		path = dir + "/image" // the device has direct I/O, and nothing in these tests leaves data in its cache
	} else if _, err := os.Stat(path); err != nil {
		must(t, sized.Attach())
		defer func() { must(t, sized.Detach()) }()
	}
	act(path)
}

func writeAt(t failer, path string, offset int64, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte(text), offset)
	must(t, errors.Join(err, file.Sync(), file.Close()))
}

func output(t failer, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v: %s", name, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// lockThreadWithout keeps the calling goroutine on a thread that lacks a capability.
func lockThreadWithout(t *testing.T, capability int) {
	runtime.LockOSThread()
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	must(t, unix.Capget(&header, &sets[0]))
	sets[0].Effective &^= 1 << capability
	must(t, unix.Capset(&header, &sets[0]))
}
