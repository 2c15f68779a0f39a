//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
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

func wantUsage(t *testing.T, s *Store, want Usage) {
	t.Helper()
	if got, err := s.Measure("ns/a", unpaced); err != nil || got != want {
		t.Fatalf("got %+v (%v), want %+v", got, err, want)
	}
}

func withVolume(t *testing.T) (*Store, string) {
	s, root := fresh(t)
	filled(t, s, "pv", "ns/a")
	return s, filepath.Join(root, "ns/a")
}

func TestMeasureAgreesWithDu(t *testing.T) {
	s, dir := withVolume(t)
	outside := filepath.Join(s.path, "ns/outside")
	write(t, outside+"/large", strings.Repeat("x", 1<<20))
	write(t, dir+"/sub/file", strings.Repeat("x", 100_000))
	must(t, errors.Join(
		os.Link(dir+"/sub/file", dir+"/again"), os.Link(dir+"/sub/file", dir+"/sub/thrice"), os.Link(dir+"/data", outside+"/backup"),
		os.Truncate(dir+"/data", 1<<40), os.Symlink(outside, dir+"/link"), os.Symlink(".", dir+"/loop"), syscall.Mkfifo(dir+"/pipe", 0o600)))
	want := du(t, dir)
	if wantUsage(t, s, want); want.Bytes > 200_000 {
		t.Fatalf("du itself counts %d bytes", want.Bytes)
	}
}

func TestMeasureCountsMoreHardLinksThanItRemembers(t *testing.T) {
	s, dir := withVolume(t)
	for i := range maxLinkedFiles + 300 {
		name := fmt.Sprint(dir, "/", i)
		must(t, os.WriteFile(name, make([]byte, max(0, 1-i%50)), 0o644))
		for j := range 1 + i%2 {
			must(t, os.Link(name, fmt.Sprint(name, "-", j)))
		}
	}
	wantUsage(t, s, du(t, dir))
}

func TestMeasureSaysWhenATreeIsTooDeep(t *testing.T) {
	s, dir := withVolume(t)
	deepest := dir + strings.Repeat("/d", maxMeasuredDepth-1)
	write(t, deepest+"/file", "x")
	want := du(t, dir)
	wantUsage(t, s, want)
	write(t, deepest+"/d/file", "x")
	want.Partial = true
	wantUsage(t, s, want)
}

func TestMeasureStopsWhenToldAndOutlastsChanges(t *testing.T) {
	s, dir := withVolume(t)
	write(t, dir+"/sub/one", "x")
	write(t, dir+"/sub/two", "x")
	for stopAt := range 4 {
		calls := 0
		_, err := s.Measure("ns/a", func() error {
			if calls++; calls > stopAt {
				return fs.ErrClosed
			}
			return nil
		})
		if wantError(t, err, fs.ErrClosed); calls != stopAt+1 {
			t.Fatalf("told to stop at entry %d, it went on to %d", stopAt, calls)
		}
	}
	if got, err := s.Measure("ns/a", func() error { return os.RemoveAll(dir + "/sub") }); err != nil || got.Partial || got.Inodes != 2 {
		t.Fatalf("got %+v (%v)", got, err)
	}
	must(t, os.Symlink(dir, dir+"-link"))
	for path, want := range map[string]error{"ns/gone": fs.ErrNotExist, "ns/a-link": errNotDirectory} {
		_, err := s.Measure(path, unpaced)
		wantError(t, err, want)
	}
}

func TestMeasureCrossesNoMount(t *testing.T) {
	if outsideSandbox(t, 0) {
		return
	}
	s, dir := withVolume(t)
	want := du(t, dir)
	mount(t, "tmpfs", dir+"/mounted", "tmpfs", 0, "size=1m")
	write(t, dir+"/mounted/file", "x")
	wantUsage(t, s, want)

	if found, err := FilesystemAt(dir + "/mounted"); err != nil || !found.InMemory || found.Size != 1<<20 || found.Used == 0 || found.Used+found.Free != found.Size {
		t.Fatalf("got %+v (%v)", found, err)
	}
	if OnTopMount(dir+"/mounted") || !OnTopMount("/etc") {
		t.Fatal("the mounts are mistaken")
	}
}
