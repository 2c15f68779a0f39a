//go:build linux

package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const openDirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

var (
	errMount        = errors.New("is a mount point")
	errNotDirectory = errors.New("is a link or a file, not a directory")
)

// dir is an open directory. Its methods take one path element and follow no link, so nothing
// that is swapped in after a check can lead outside it. os.Root will not do: it follows links
// that stay inside the root, such as into another namespace, and it crosses mounts.
type dir struct {
	file *os.File
	fd   int
}

// openRoot follows links, since the administrator chose this path.
func openRoot(path string) (dir, error) {
	fd, err := unix.Open(path, openDirFlags, 0)
	if err != nil {
		return dir{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return dir{os.NewFile(uintptr(fd), path), fd}, nil
}

func (d dir) close() { _ = d.file.Close() }

func (d dir) sync() error { return d.file.Sync() }

func (d dir) path(name string) string { return filepath.Join(d.file.Name(), name) }

func (d dir) wrap(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: d.path(name), Err: err}
}

// open refuses a link and a mount point.
func (d dir) open(name string) (dir, error) {
	fd, err := d.openEntry(name, openDirFlags)
	return d.opened(name, fd, err)
}

// openAcrossMounts refuses only a link. It is for looking at a directory, never for walking it.
func (d dir) openAcrossMounts(name string) (dir, error) {
	fd, err := unix.Openat(d.fd, name, openDirFlags|unix.O_NOFOLLOW, 0)
	return d.opened(name, fd, err)
}

func (d dir) opened(name string, fd int, err error) (dir, error) {
	if err == nil {
		return dir{os.NewFile(uintptr(fd), d.path(name)), fd}, nil
	}
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		err = errNotDirectory
	}
	return dir{}, d.wrap("open", name, err)
}

// openEntry opens a file of any type, but no link and no mount point.
func (d dir) openEntry(name string, flags int) (int, error) {
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat2(d.fd, name, &unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_NO_XDEV})
	// Kernels before 5.6 lack openat2, and older seccomp profiles forbid it.
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		fd, err = openOnSameDevice(d.fd, name, flags)
	}
	if errors.Is(err, unix.EXDEV) {
		err = errMount
	}
	return fd, err
}

func openOnSameDevice(parent int, name string, flags int) (int, error) {
	fd, err := unix.Openat(parent, name, flags, 0)
	if err != nil {
		return -1, err
	}
	var above, below unix.Stat_t
	if err = errors.Join(unix.Fstat(parent, &above), unix.Fstat(fd, &below)); err == nil && above.Dev != below.Dev {
		err = unix.EXDEV
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// ensure opens a subdirectory. If it is missing, it is made durably, with mode whatever the umask.
func (d dir) ensure(name string, mode uint32) (dir, error) {
	sub, err := d.open(name)
	if !errors.Is(err, fs.ErrNotExist) {
		return sub, err
	}
	if err := d.mkdir(name, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return dir{}, err
	}
	if err := errors.Join(d.chmod(name, mode), d.sync()); err != nil {
		return dir{}, err
	}
	return d.open(name)
}

// descend opens the directory that holds the last element of path, going down by step.
func (d dir) descend(path string, step func(dir, string) (dir, error)) (parent dir, name string, err error) {
	elements := strings.Split(path, "/")
	if parent, err = d.open("."); err != nil {
		return dir{}, "", err
	}
	for _, element := range elements[:len(elements)-1] {
		next, err := step(parent, element)
		parent.close()
		if err != nil {
			return dir{}, "", err
		}
		parent = next
	}
	return parent, elements[len(elements)-1], nil
}

// inParent calls act on the directory that holds the last element of path.
func (d dir) inParent(path string, act func(parent dir, name string) error) error {
	parent, name, err := d.descend(path, dir.open)
	if err != nil {
		return err
	}
	defer parent.close()
	return act(parent, name)
}

// names lists the directory from its start.
func (d dir) names() ([]string, error) {
	again, err := d.open(".")
	if err != nil {
		return nil, err
	}
	defer again.close()
	return again.file.Readdirnames(0)
}

func (d dir) exists(path string) (bool, error) {
	err := d.inParent(path, func(parent dir, name string) error {
		return parent.wrap("stat", name, unix.Fstatat(parent.fd, name, &unix.Stat_t{}, unix.AT_SYMLINK_NOFOLLOW))
	})
	return err == nil, ignoreMissing(err)
}

func (d dir) mkdir(name string, mode uint32) error {
	return d.wrap("mkdir", name, unix.Mkdirat(d.fd, name, mode))
}

func (d dir) rmdir(name string) error {
	return d.wrap("remove", name, unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR))
}

func (d dir) unlink(name string) error {
	return d.wrap("remove", name, unix.Unlinkat(d.fd, name, 0))
}

func (d dir) rename(name string, to dir, newName string) error {
	return d.wrap("move", name, unix.Renameat(d.fd, name, to.fd, newName))
}

func (d dir) chmod(name string, mode uint32) error {
	sub, err := d.open(name)
	if errors.Is(err, unix.EACCES) {
		return d.chmodUnreadable(name, mode)
	}
	if err != nil {
		return err
	}
	defer sub.close()
	return d.wrap("chmod", name, unix.Fchmod(sub.fd, mode))
}

// chmodUnreadable goes through /proc, because before Linux 6.6 fchmodat always follows links.
func (d dir) chmodUnreadable(name string, mode uint32) error {
	fd, err := unix.Openat(d.fd, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return d.wrap("open", name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	return d.wrap("chmod", name, unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), mode))
}

// moveDirectory is rename for a directory that may be read-only: a move rewrites its ".." entry,
// which an agent that is not root may do only with write permission.
func (d dir) moveDirectory(name string, to dir, newName string) error {
	err := d.rename(name, to, newName)
	if errors.Is(err, unix.EACCES) && unix.Faccessat(d.fd, ".", unix.W_OK, 0) == nil && d.chmod(name, privateMode) == nil {
		return d.rename(name, to, newName)
	}
	return err
}

func (d dir) isEmpty(name string) (bool, error) {
	sub, err := d.open(name)
	if err != nil {
		return false, err
	}
	defer sub.close()
	if _, err = sub.file.Readdirnames(1); errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
