//go:build linux

// Loop devices belong to the whole machine, and other programs use them while the tests run. The path
// of a backing file does not tell whose it is, since all nodes have the same paths. Its inode does.

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type fileID struct{ device, inode uint64 }

// loopDevice is one attachment of a file to a loop device.
type loopDevice struct {
	name     string // such as loop3
	number   uint64
	sequence string // which the kernel never gives to another attachment
	file     fileID
	path     string // of the file, as sysfs shows it
}

func (l loopDevice) String() string { return fmt.Sprintf("/dev/%s (%s)", l.name, l.path) }

func (l loopDevice) attribute(name string) string {
	value, _ := os.ReadFile(filepath.Join("/sys/block", l.name, name))
	return strings.TrimSpace(string(value))
}

func (l loopDevice) attached() bool {
	return l.attribute("loop/backing_file") != "" && l.attribute("diskseq") == l.sequence
}

// detach frees the device when its last user has gone. While it is open here, nobody can attach another file to it.
func (l loopDevice) detach() error {
	device, err := os.Open("/dev/" + l.name)
	if errors.Is(err, unix.ENXIO) { // it is being freed
		return nil
	} else if err != nil {
		return err
	}
	if l.attached() {
		err = unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0)
	}
	return errors.Join(err, device.Close())
}

func (l *loopDevice) readStatus() error {
	device, err := os.Open("/dev/" + l.name)
	if err != nil {
		return err
	}
	defer func() { _ = device.Close() }()
	status, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	err = unix.Fstat(int(device.Fd()), &stat)
	l.number, l.file = stat.Rdev, fileID{status.Device, status.Inode}
	l.sequence, l.path = l.attribute("diskseq"), l.attribute("loop/backing_file")
	return err
}

func (f *fixture) machineLoops() (loops []loopDevice) {
	f.Helper()
	attached, err := filepath.Glob("/sys/block/loop*/loop")
	f.must(err)
	for _, dir := range attached {
		loop := loopDevice{name: filepath.Base(filepath.Dir(dir))}
		if err := loop.readStatus(); err == nil {
			loops = append(loops, loop)
		} else if loop.attribute("loop/backing_file") != "" && !errors.Is(err, unix.ENXIO) {
			f.Fatalf("%s: %v", loop.name, err)
		}
	}
	return loops
}

func idOf(path string) fileID {
	var stat syscall.Stat_t
	_ = syscall.Lstat(path, &stat)
	return fileID{stat.Dev, stat.Ino}
}

// loops lists the devices whose files are in the node's folder, in its /dev, or on another of its loop devices.
func (n *simulatedNode) loops() (ours []loopDevice) {
	n.c.Helper()
	// The devices are read first: a file that is attached keeps its inode number, also when it is deleted.
	others := n.c.machineLoops()
	files := map[fileID]bool{idOf(cmp.Or(n.disk, n.folder)): true}
	_ = filepath.WalkDir(n.folder, func(path string, _ fs.DirEntry, _ error) error {
		files[idOf(path)] = true
		return nil
	})
	filesystems := map[uint64]bool{idOf(n.path("/dev")).device: true}
	for {
		i := slices.IndexFunc(others, func(l loopDevice) bool { return files[l.file] || filesystems[l.file.device] })
		if i < 0 {
			return ours
		}
		ours, filesystems[others[i].number] = append(ours, others[i]), true
		others = slices.Delete(others, i, i+1)
	}
}

// volumeLoops is loops without the node's own disk.
func (n *simulatedNode) volumeLoops() []loopDevice {
	n.c.Helper()
	return slices.DeleteFunc(n.loops(), func(l loopDevice) bool { return slices.Contains(n.loopsAtBoot, l) })
}

// loopsOfDeletedImages finds what loops cannot: a deleted file is in no folder. It is the test's if it is named for one of its claims.
func (c *addon) loopsOfDeletedImages() []loopDevice {
	c.Helper()
	if len(c.nodes) == 0 {
		return nil
	}
	return slices.DeleteFunc(c.machineLoops(), func(l loopDevice) bool {
		ours := false
		for uid := range c.claimUIDs.Range {
			ours = ours || strings.Contains(l.path, uid.(string))
		}
		return !ours || !strings.HasSuffix(l.path, " (deleted)")
	})
}

func (f *fixture) watchClaimUIDs() *sync.Map {
	f.Helper()
	// With no version, the watch waits for the API server's cache to be fresh, and may fail.
	claims, err := admin.CoreV1().PersistentVolumeClaims("").Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	f.must(err)
	f.Cleanup(claims.Stop)
	uids := &sync.Map{}
	go func() {
		for event := range claims.ResultChan() {
			if claim, ok := event.Object.(*pvc); ok {
				uids.Store(string(claim.UID), true)
			}
		}
	}()
	return uids
}
