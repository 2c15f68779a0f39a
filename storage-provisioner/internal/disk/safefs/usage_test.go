//go:build linux

package safefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

func unpaced() error { return nil }

func du(t *testing.T, dir string) (u Usage) {
	t.Helper()
	for flag, total := range map[string]*int64{"-B1": &u.Bytes, "--inodes": &u.Inodes} {
		out, err := exec.Command("du", "-s", flag, dir).Output()
		must(t, err)
		_, err = fmt.Sscan(string(out), total)
		must(t, err)
	}
	return u
}

func wantUsage(t *testing.T, parent Dir, want Usage) {
	t.Helper()
	if got, err := parent.Measure("a", unpaced); err != nil || got != want {
		t.Fatalf("got %+v (%v), want %+v", got, err, want)
	}
}

func TestMeasureAgreesWithDu(t *testing.T) {
	parent, dir := withVolume(t)
	outside := parent.Path("outside")
	write(t, outside+"/large", strings.Repeat("x", 1<<20))
	write(t, dir+"/sub/file", strings.Repeat("x", 100_000))
	must(t, errors.Join(
		os.Link(dir+"/sub/file", dir+"/again"), os.Link(dir+"/sub/file", dir+"/sub/thrice"),
		os.Link(dir+"/data", outside+"/backup"),
		os.Truncate(dir+"/data", 1<<40), os.Symlink(outside, dir+"/link"), os.Symlink(".", dir+"/loop"),
		syscall.Mkfifo(dir+"/pipe", 0o600)))
	want := du(t, dir)
	if wantUsage(t, parent, want); want.Bytes > 200_000 {
		t.Fatalf("du itself counts %d bytes", want.Bytes)
	}
}

func TestMeasureCountsMoreHardLinksThanItRemembers(t *testing.T) {
	parent, dir := withVolume(t)
	for i := range maxLinkedFiles + 300 {
		name := fmt.Sprint(dir, "/", i)
		must(t, os.WriteFile(name, make([]byte, max(0, 1-i%50)), 0o644))
		for j := range 1 + i%2 {
			must(t, os.Link(name, fmt.Sprint(name, "-", j)))
		}
	}
	wantUsage(t, parent, du(t, dir))
}

func TestMeasureSaysWhenATreeIsTooDeep(t *testing.T) {
	parent, dir := withVolume(t)
	deepest := dir + strings.Repeat("/d", maxMeasuredDepth-1)
	write(t, deepest+"/file", "x")
	want := du(t, dir)
	wantUsage(t, parent, want)
	write(t, deepest+"/d/file", "x")
	want.Partial = true
	wantUsage(t, parent, want)
}

func TestMeasureStopsWhenToldAndOutlastsChanges(t *testing.T) {
	parent, dir := withVolume(t)
	write(t, dir+"/sub/one", "x")
	write(t, dir+"/sub/two", "x")
	for stopAt := range 4 {
		calls := 0
		_, err := parent.Measure("a", func() error {
			if calls++; calls > stopAt {
				return fs.ErrClosed
			}
			return nil
		})
		if wantError(t, err, fs.ErrClosed); calls != stopAt+1 {
			t.Fatalf("told to stop at entry %d, it went on to %d", stopAt, calls)
		}
	}
	if got, err := parent.Measure("a", func() error { return os.RemoveAll(dir + "/sub") }); err != nil || got.Partial ||
		got.Inodes != 2 {
		t.Fatalf("got %+v (%v)", got, err)
	}
	must(t, os.Symlink(dir, dir+"-link"))
	for path, want := range map[string]error{"gone": fs.ErrNotExist, "a-link": ErrNotDirectory} {
		_, err := parent.Measure(path, unpaced)
		wantError(t, err, want)
	}
}

func TestMeasureCrossesNoMount(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	parent, dir := withVolume(t)
	want := du(t, dir)
	sandboxtest.Mount(t, "tmpfs", dir+"/mounted", "tmpfs", 0, "size=1m")
	write(t, dir+"/mounted/file", "x")
	wantUsage(t, parent, want)

	if found, err := FilesystemAt(dir + "/mounted"); err != nil || !found.InMemory || found.Size != 1<<20 ||
		found.Used == 0 || found.Used+found.Free != found.Size {
		t.Fatalf("got %+v (%v)", found, err)
	}
	if OnTopMount(dir+"/mounted") || !OnTopMount("/etc") {
		t.Fatal("the mounts are mistaken")
	}
}
