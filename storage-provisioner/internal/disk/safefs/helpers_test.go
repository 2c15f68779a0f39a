//go:build linux

package safefs

import (
	"errors"
	"os"
	"path/filepath"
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

// withVolume returns an open folder, and the path of its subdirectory "a", which holds one file.
func withVolume(t *testing.T) (Dir, string) {
	parent, err := OpenRoot(t.TempDir())
	must(t, err)
	t.Cleanup(parent.Close)
	write(t, parent.Path("a/data"), "pv")
	return parent, parent.Path("a")
}
