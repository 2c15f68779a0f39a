//go:build linux

package store

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// mountFUSE is for a test that has a mount namespace of its own. Like NFS, bindfs has neither renameat2's flags nor
// reflinks.
func mountFUSE(t *testing.T, options ...string) string {
	if _, err := os.Stat("/dev/fuse"); err != nil {
		sandboxtest.Lacks(t, "/dev/fuse")
	}
	backing, target := t.TempDir(), t.TempDir()
	server := exec.Command(tool(t, "bindfs"), append(options, "-f", "--xattr-none", backing, target)...)
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, server.Start())
	t.Cleanup(func() {
		_ = unix.Unmount(target, unix.MNT_DETACH)
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		var stat unix.Statfs_t
		if must(t, unix.Statfs(target, &stat)); stat.Type == unix.FUSE_SUPER_MAGIC {
			return target
		} else if time.Now().After(deadline) {
			t.Fatal("bindfs has mounted nothing")
		}
	}
}

// notOnFUSE matches the tests of sized volumes, which a shared root refuses, those that mount a filesystem
// of their own, and those that need extended attributes or every change to show in a file's times.
const notOnFUSE = "FUSE|Sized|Block|Image|Growth|LimitIs|VolumesMade|AKill|LinkNever|CloneConverts|Mkfs|MountFolder|Unmounted|Trim|CloneAsks|InterruptedCreate|" +
	"Reflinked|Promised|NoInodes|Btrfs|Tmpfs|KeepsEverything|KeepsWhatAClone|SnapshotNotices|SharedRootIsProbed|Fuzz|" +
	"NowAndThen|PassesFollow|LaterPass|Referee"

func TestTheStoreWorksOnFUSE(t *testing.T) {
	if os.Getenv("STORE_TEST_EMULATOR") != "" {
		t.Skip("it runs the other tests again, which is enough on one architecture")
	} else if t.Parallel(); outsideMountNamespace(t) {
		return
	}
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self, "-test.v", "-test.skip", notOnFUSE, "-rapid.seed", "1", "-rapid.checks", "10")
	cmd.Env = append(os.Environ(), "STORE_TEST_SANDBOX=", "TMPDIR="+mountFUSE(t))
	if out, err := cmd.CombinedOutput(); err != nil ||
		!strings.Contains(string(out), "--- PASS: TestDataRulesHoldAfterACrashAtEveryStep") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestFUSEWithoutOwnersOrModesIsProbedAndWorks(t *testing.T) {
	if outsideMountNamespace(t) {
		return
	}
	s := openShared(t, mountFUSE(t, "--chown-deny", "--chmod-ignore"), func() error { return nil })
	if want := []string{
		safefs.Reflinks, safefs.Xattrs, safefs.Modes, safefs.Owners, safefs.Exchange, safefs.Coherence,
	}; !slices.Equal(s.Lacks, want) {
		t.Fatalf("it lacks %q, want %q", s.Lacks, want)
	}
	filled(t, s, "pv", "ns/a")
	_, err := s.Create("owned", claimAt("ns/b"), []string{"ns/b"}, image.Access{Mode: 0o777, UID: 1000, GID: -1},
		image.Image{})
	wantError(t, err, image.ErrOwner)
	must(t, errors.Join(s.Fence("pv"), s.Unfence("pv"), s.Trash("pv", "ns/a")))
	must(t, restore(t, s, "again", "pv", "ns/c"))
	wantFile(t, s.Path+"/ns/c/data", "pv")
}
