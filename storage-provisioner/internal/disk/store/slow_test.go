//go:build linux

package store

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// The clock is synctest's, so that each step can take longer than the watchdog allows.
func TestSlowWorkOnAnImageDoesNotMarkTheRootAsHung(t *testing.T) {
	if !inImageSandbox(t, smallExt4) {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		s, root := fresh(t)
		slowly := func(name string, operation func() error) {
			var steps int
			s.step = func() {
				// Only the steps of image.Volume stand for mkfs, mounting and unmounting.
				if caller, _, _, _ := runtime.Caller(1); !strings.Contains(runtime.FuncForPC(caller).Name(),
					"/image.") {
					return
				}
				steps++
				time.Sleep(2 * timers.Unresponsive)
				if err := s.Check(); err != nil {
					t.Errorf("%s: %v", name, err)
				}
				if info, err := os.Stat(filepath.Join(root, metaFolder)); err != nil ||
					time.Since(info.ModTime()).Abs() > timers.Unresponsive {
					t.Errorf("%s: nothing has tried whether the disk still takes a write (%v)", name, err)
				}
			}
			if must(t, operation()); steps == 0 {
				t.Errorf("%s did nothing to the image", name)
			}
			s.step = func() {}
		}
		createVolume := func() error { _, err := create(s, "pv", "ns/a"); return err }
		slowly("Create", createVolume)
		slowly("RollBack", func() error { return s.RollBack("pv") })
		must(t, createVolume())
		reboot(t)
		slowly("a second Create", createVolume)
		slowly("Trash", func() error { return s.Trash("pv", "ns/a") })
		must(t, restore(t, s, "new", "pv", "ns/a"))
		slowly("PreparePV", func() error { return preparePV(s, "new") })
		must(t, s.Commit("new"))
		slowly("Discard", func() error { return s.Discard(*leftover(s, "new")) })
		must(t, createVolume())
		slowly("DropRecord", func() error { return s.DropRecord("pv") })
	})
}

func TestAShortStepThatHangsMarksTheRoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := fresh(t)
		s.step = func() {
			time.Sleep(2 * timers.Unresponsive)
			wantError(t, s.Check(), timers.ErrUnresponsive)
		}
		filled(t, s, "pv", "ns/a")
		must(t, errors.Join(s.Trash("pv", "ns/a"), s.Check()))
	})
}
