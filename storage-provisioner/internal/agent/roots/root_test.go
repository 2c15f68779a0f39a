//go:build linux

package roots

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func newRoot(t *testing.T) *Root {
	set := NewSet([]string{t.TempDir() + "/root"}, "n1", image.Host{}, "", nil)
	t.Cleanup(set.Close)
	return set.All[0]
}

func TestARootThatIsReplacedIsOpenedAgain(t *testing.T) {
	root := newRoot(t)
	first, err := root.Open()
	if err = errors.Join(err, os.RemoveAll(root.Path), os.WriteFile(root.Path, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if status := root.Check(); status.Code != volume.CodeRootFailed || root.IsMissing(root.Path+"/shop/db") {
		t.Errorf("with a file at the root's path, got %+v", status)
	}
	if err := os.Remove(root.Path); err != nil {
		t.Fatal(err)
	}
	if status := root.Check(); status.Code != "" || root.Store().ID == first.ID ||
		!root.IsMissing(root.Path+"/shop/db") {
		t.Errorf("with a new root, got %+v", status)
	}
}

func TestExplainGivesACodeAndACure(t *testing.T) {
	root := newRoot(t)
	for err, want := range map[error]volume.Code{
		unix.EDQUOT: volume.CodeRootFull, unix.EROFS: volume.CodeRootFailed, unix.EIO: volume.CodeRootFailed,
	} {
		if got := volume.AsProblem(root.Explain(err)); got.Code != want || got.Cure == "" ||
			!strings.Contains(got.Cause, "on node n1") {
			t.Errorf("%v: got %#v", err, got)
		}
	}
}

// Close releases the locks of all roots.
func (s *Set) Close() {
	for _, opened := range s.Stores() {
		opened.Close()
	}
}
