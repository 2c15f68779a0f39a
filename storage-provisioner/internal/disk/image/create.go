//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// noCopyOnWrite is FS_NOCOW_FL.
const noCopyOnWrite = 0x800000

// Create turns a new directory into an empty volume. The caller syncs the directory's parent.
func (v Volume) Create(access Access) error {
	if v.Size == 0 {
		return v.setAccess(v.Dir, access)
	}
	return withNewImage(v.Dir, newImageFile, func(file *os.File) error {
		err := v.WithRoom(v.Name, v.Reserved(), func() error { return v.extend(file, 0) })
		if v.Step(); err == nil && v.FSType != "" {
			err = v.format(file, access)
		}
		if err == nil {
			err = cmp.Or(v.allocate(file), file.Sync()) // mkfs may have punched holes
		}
		if err != nil {
			return err
		}
		v.Step()
		return errors.Join(v.Dir.Rename(newImageFile, v.Dir, File), v.Dir.File.Sync())
	})
}

// FinishCreate completes an interrupted Create. It fails with fs.ErrExist if the directory holds
// files that are not the volume's, and with ErrIncomplete if the volume has to be created afresh.
func (v Volume) FinishCreate(access Access) error {
	if v.Size == 0 {
		return v.Create(access)
	}
	switch names, err := v.Dir.Names(); {
	case err != nil, slices.Contains(names, File):
		return err
	case slices.ContainsFunc(names, func(name string) bool { return name != newImageFile && name != mountFolder }):
		return fs.ErrExist
	}
	return ErrIncomplete
}

// setAccess prepares the empty directory that pods will get.
func (v Volume) setAccess(dir safefs.Dir, access Access) error {
	if err := dir.CheckEmpty(); err != nil {
		return err
	}
	if access.Mode&unix.S_ISGID != 0 {
		// Without CAP_FSETID, chmod drops the setgid bit from a directory of another group.
		_ = dir.File.Chown(-1, unix.Getegid())
	}
	if err := unix.Fchmod(dir.FD, access.Mode); err != nil {
		return dir.Wrap("chmod", "", err)
	}
	if v.Step(); access.UID != -1 || access.GID != -1 {
		if err := unix.Fchown(dir.FD, access.UID, access.GID); err != nil {
			return dir.Wrap("chown", "", fmt.Errorf("%w: %w", ErrOwner, err))
		}
	}
	v.Step()
	return nil
}

func withNewImage(dir safefs.Dir, name string, act func(*os.File) error) error {
	return dir.WithFile(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, func(file *os.File) error {
		// On btrfs, only such a file is written in the space that was reserved for it. Other filesystems have no such
		// flag.
		if flags, err := unix.IoctlGetUint32(fdOf(file), unix.FS_IOC_GETFLAGS); err == nil {
			_ = unix.IoctlSetPointerInt(fdOf(file), unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
		}
		return act(file)
	})
}

func (v Volume) format(file *os.File, access Access) error {
	dev, err := v.newDevice(file)
	if err != nil {
		return err
	}
	defer dev.Close()
	if err := v.mkfs(v.FSType, dev); err != nil {
		return err
	}
	v.Step()
	if err := v.mount(dev); err != nil {
		return err
	}
	return v.Dir.InAcrossMounts(mountFolder, func(top safefs.Dir) error {
		err := top.InEnsuredParent(dataFolder+"/.", 0o700, func(data safefs.Dir, _ string) error {
			return v.setAccess(data, access)
		})
		return cmp.Or(err, top.SyncFilesystem())
	})
}

// RemoveIfEmpty reverses Create. It fails with ENOTEMPTY if the volume may hold data.
func (v Volume) RemoveIfEmpty() error {
	isEmpty := func() bool { return (v.FSType == "" || v.Attach() == nil) && v.CheckEmpty() == nil }
	if complete, err := v.Dir.Exists(File); err != nil {
		return err
	} else if complete && !isEmpty() {
		return unix.ENOTEMPTY
	} else if err := v.Detach(); err != nil {
		return err
	}
	v.Step()
	return errors.Join(safefs.IgnoreMissing(v.Dir.Unlink(File)), safefs.IgnoreMissing(v.Dir.Unlink(newImageFile)),
		safefs.IgnoreMissing(v.Dir.Rmdir(emptyMark)))
}
