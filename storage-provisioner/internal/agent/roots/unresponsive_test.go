//go:build linux

package roots

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

func hang(root *Root) (respond func()) {
	ended := make(chan struct{})
	go func() { _ = root.watched(func() error { <-ended; return nil }) }()
	time.Sleep(timers.Unresponsive + time.Second)
	return func() {
		close(ended)
		synctest.Wait()
	}
}

func TestARootThatHangsIsNotTakenToBeEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := NewSet([]string{t.TempDir()}, "n1", image.Host{}, "", nil)
		defer set.Close()
		root := set.All[0]
		for _, listed := range []bool{false, true} {
			respond := hang(root)
			if err := set.CheckListed(t.Context()); (err == nil) != listed || !root.Disk().Hangs() ||
				root.Problem().Code != volume.CodeRootUnresponsive {
				t.Errorf("listed before %v: got %v and %+v", listed, err, root.Disk())
			}
			respond()
			if err := set.CheckListed(t.Context()); err != nil || set.AnyHangs() || root.Check().Code != "" {
				t.Errorf("after it responds: got %v and %+v", err, root.Problem())
			}
		}
	})
}

func TestOnlyAnEmptyRootIsMadePrivate(t *testing.T) {
	for content, want := range map[string]os.FileMode{
		"": 0o700, "lost+found": 0o700, "shop": 0o755, ".storage-provisioner": 0o755,
	} {
		root := newRoot(t)
		err := errors.Join(os.MkdirAll(filepath.Join(root.Path, content), 0o700), os.Chmod(root.Path, 0o755))
		_ = root.Check()
		if info, statErr := os.Stat(root.Path); errors.Join(err, statErr) != nil || info.Mode().Perm() != want ||
			root.Disk().OpenToAll != (want == 0o755) {
			t.Errorf("with %q: got %v, %v, %+v", content, info.Mode(), err, root.Disk())
		}
	}
}

func TestACloneSourceIsHeldUntilItsLastRelease(t *testing.T) {
	set := NewSet(nil, "n1", image.Host{}, "", nil)
	for _, release := range []func(){set.PinSource(nil, "pv"), set.PinSource(nil, "pv")} {
		if !set.IsCloneSource("pv") || set.IsCloneSource("other") {
			t.Error("the wrong PV is held")
		}
		release()
	}
	if set.IsCloneSource("pv") {
		t.Error("the PV is still held")
	}
}
