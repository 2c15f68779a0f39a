//go:build linux

package roots

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/backend"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

func newRoot(t *testing.T) *Root {
	set := NewSet([]string{t.TempDir() + "/root"}, "n1", backend.Host{}, nil)
	t.Cleanup(set.Close)
	return set.All[0]
}

func TestARootThatIsReplacedIsOpenedAgain(t *testing.T) {
	root := newRoot(t)
	first, err := root.Open()
	if err = errors.Join(err, os.RemoveAll(root.Path), os.WriteFile(root.Path, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if status := root.Check(); status.Problem.Code != volume.CodeRootFailed || status.Fault != status.Problem.Error() || root.IsMissing(root.Path+"/shop/db") {
		t.Errorf("with a file at the root's path, got %+v", status)
	}
	if err := os.Remove(root.Path); err != nil {
		t.Fatal(err)
	}
	if status := root.Check(); status.Fault != "" || root.Store().ID() == first.ID() || !root.IsMissing(root.Path+"/shop/db") {
		t.Errorf("with a new root, got %+v", status)
	}
}

func TestRoomIsRequestedOnlyIfTheTrashWouldMakeIt(t *testing.T) {
	root := newRoot(t)
	noRoom := fmt.Errorf("write: %w", store.NoRoomError{Need: safefs.Usage{Bytes: 500}, Short: safefs.Usage{Bytes: 100}})
	for purgeable, want := range map[int64]bool{99: false, 100: true} {
		root.SetPurgeable(safefs.Usage{Bytes: purgeable})
		if asked, need := root.RequestRoom(noRoom), root.TakeRoomRequest(); asked != want || (need != nil && need.Bytes == 500) != want || root.RequestRoom(unix.EIO) {
			t.Errorf("with %d bytes of trash: asked %v for %v", purgeable, asked, need)
		}
	}
}

func TestExplainGivesACodeAndACure(t *testing.T) {
	root := newRoot(t)
	for err, want := range map[error]volume.Code{unix.EDQUOT: volume.CodeRootFull, unix.EROFS: volume.CodeRootFailed, unix.EIO: volume.CodeRootFailed} {
		if got := volume.AsProblem(root.Explain(err)); got.Code != want || got.Cure == "" || !strings.Contains(got.Cause, "on node n1") {
			t.Errorf("%v: got %#v", err, got)
		}
	}
}
