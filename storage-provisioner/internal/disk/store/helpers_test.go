//go:build linux

package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// failer is what *testing.T and *rapid.T share.
type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t failer, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func open(t *testing.T, root string) *Store {
	t.Helper()
	s, err := Open(root, nil)
	must(t, err)
	t.Cleanup(s.Close)
	s.Host = testHost
	return s
}

func fresh(t *testing.T) (*Store, string) {
	t.Helper()
	root := filepath.Join(t.TempDir(), "root")
	return open(t, root), root
}

// freshOnTmpfs is for a test that runs in the sandbox.
func freshOnTmpfs(t *testing.T, options string) (*Store, string) {
	t.Helper()
	root := t.TempDir()
	sandboxtest.Mount(t, "tmpfs", root, "tmpfs", 0, options)
	return open(t, root), root
}

func reopen(t *testing.T, s *Store) *Store {
	t.Helper()
	s.Close()
	return open(t, s.Path)
}

var anyone = image.Access{Mode: 0o777, UID: -1, GID: -1}

func create(s *Store, volume string, paths ...string) (string, error) {
	return s.Create(volume, claimAt(paths[0]), paths, anyone, testImage)
}

func claimAt(path string) Claim {
	namespace, name, _ := strings.Cut(path, "/")
	return Claim{Namespace: namespace, Name: name}
}

// filled makes a committed volume whose file "data" holds its name.
func filled(t failer, s *Store, volume, path string) {
	t.Helper()
	_, err := create(s, volume, path)
	must(t, err)
	must(t, s.Commit(volume))
	inData(t, filepath.Join(s.Path, path), testImage, func(path string) {
		if isDirectory(path) {
			write(t, path+"/data", volume)
		}
	})
}

func trashUnrecorded(s *Store, path string) error {
	return s.TrashUnrecorded(path, "old", time.Now(), claimAt(path))
}

// emptyTrash is what happens once all of it has expired.
func emptyTrash(ctx context.Context, s *Store) error {
	var err error
	for _, left := range s.Trashed() {
		err = errors.Join(err, s.Discard(left))
	}
	return errors.Join(err, s.Purge(ctx))
}

// linkTo makes a relative link, since the guard against mounts would stop an absolute one anyway.
func linkTo(target, link string) error {
	relative, err := filepath.Rel(filepath.Dir(link), target)
	return errors.Join(err, os.Symlink(relative, link))
}

// leftover finds what a PV has left, in the trash or not. It returns nil if there is nothing.
func leftover(s *Store, volume string) *Leftover {
	if found := s.Leftovers(volume); len(found) > 0 {
		return &found[0]
	}
	return nil
}

// clone does what an agent does, also after a crash.
func clone(ctx context.Context, s *Store, volume, source string, paths ...string) error {
	_, err := s.PreparePV(volume)
	if errors.Is(err, ErrNoRecord) {
		if err := s.BeginClone(volume, claimAt(paths[0]), paths, source, testImage); err != nil {
			return err
		}
	} else if !errors.Is(err, ErrFilling) {
		return err
	}
	record, err := s.Record(source)
	if err != nil {
		return err
	}
	return s.Copy(ctx, volume, s, record.Path, Live, &safefs.Progress{})
}

// restore, too, does what an agent does.
func restore(t failer, s *Store, volume, source string, paths ...string) error {
	if record, err := s.PreparePV(volume); err == nil && record.Origin.Kind == "" {
		// The claim has asked for data only since its empty volume was created.
		must(t, s.RollBack(volume))
	} else if !errors.Is(err, ErrNoRecord) {
		return err
	}
	left := leftover(s, source)
	if left == nil {
		return ErrGone
	}
	return s.Restore(volume, claimAt(paths[0]), paths, *left)
}

func preparePV(s *Store, volume string) error {
	_, err := s.PreparePV(volume)
	return err
}

func hasRecord(s *Store, volume string) bool { return s.Phase(volume) != NoRecord }

func reuse(s *Store, volume, path string) error {
	if hasRecord(s, volume) {
		_, err := create(s, volume, path)
		return err
	}
	left, err := s.LeftoverAt(path, claimAt(path).Namespace)
	if err != nil {
		return err
	}
	return s.Reuse(volume, claimAt(path), left)
}

func write(t failer, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func wantFile(t failer, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

// wantTree compares everything in the root but the fixed parts of the layout, whose prefix is shown as "@".
func wantTree(t failer, root string, want ...string) {
	t.Helper()
	var got []string
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error {
		path = strings.Replace(path, metaFolder, "@", 1)
		if !slices.Contains([]string{".", "@", "@/root.json", "@/pending", "@/volumes", "@/trash"}, path) &&
			!slices.Contains(reserveFiles, strings.TrimPrefix(path, "@/")) {
			got = append(got, path)
		}
		return err
	}))
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Fatalf("the root holds %q, want %q", got, want)
	}
}

// crashAt runs operation and stops it dead at its nth step. It reports whether it got that far.
func crashAt(s *Store, n int, operation func()) (crashed bool) {
	type crash struct{}
	s.step = func() {
		if n--; n < 0 {
			panic(crash{})
		}
	}
	defer func() {
		s.step = func() {}
		if r := recover(); r != nil {
			if _, crashed = r.(crash); !crashed {
				panic(r)
			}
		}
	}()
	operation()
	return false
}
