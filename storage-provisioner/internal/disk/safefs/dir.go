//go:build linux

// Package safefs walks, measures, copies and removes directory trees whose contents are untrusted.
// It follows no symbolic link and crosses no mount point.
package safefs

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

const (
	// TempSuffix ends the name of a file that WriteFile has not finished.
	TempSuffix   = ".tmp"
	openDirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC
	privateMode  = 0o700
	nameBatch    = 512
)

// These errors say why a directory was not entered.
var (
	ErrMount        = errors.New("is a mount point")
	ErrNotDirectory = errors.New("is a link or a file, not a directory")
)

// Dir is an open directory. Its methods follow no link, so a link that is swapped in after a check
// cannot lead outside the directory. A name is one path element. os.Root is not enough: it follows
// links that stay inside the root, such as into another namespace, and it crosses mounts.
type Dir struct {
	File *os.File
	FD   int
	// Guard, unless it is nil, is asked before an entry is changed or a file is opened, and can refuse that.
	// The directories that are opened through this one have the same Guard.
	Guard func() error
}

// change makes one change to an entry, if the Guard allows that.
func (d Dir) change(op, name string, call func() error) error {
	if d.Guard != nil {
		if err := d.Guard(); err != nil {
			return d.Wrap(op, name, err)
		}
	}
	return d.Wrap(op, name, call())
}

// OpenRoot opens a path that the administrator chose, and therefore follows links.
func OpenRoot(path string) (Dir, error) {
	file, err := os.OpenFile(path, openDirFlags, 0)
	return Dir{File: file, FD: int(file.Fd())}, err
}

// InRoot calls act on the result of OpenRoot.
func InRoot(path string, act func(Dir) error) error {
	root, err := OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	return act(root)
}

// Close closes the directory. It does nothing to the zero Dir.
func (d Dir) Close() { _ = d.File.Close() }

// Path returns the full path of an entry, for messages.
func (d Dir) Path(name string) string { return filepath.Join(d.File.Name(), name) }

// ProcPath is for the calls that take no directory's descriptor. The path goes through the open directory, so a
// link that is swapped in above the entry is not followed.
func (d Dir) ProcPath(name string) string { return filepath.Join(procPath(d.FD), name) }

// procPath leads to an open file itself, even if that is a link.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Wrap adds the operation and the full path of an entry to err, unless err is nil.
func (d Dir) Wrap(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: d.Path(name), Err: err}
}

// Open opens a subdirectory. It refuses a link and a mount point.
func (d Dir) Open(name string) (Dir, error) {
	fd, err := d.openEntry(name, openDirFlags)
	return d.opened(name, fd, err)
}

// OpenAcrossMounts is like Open, but accepts a mount point. Never use it to walk a tree.
func (d Dir) OpenAcrossMounts(name string) (Dir, error) {
	fd, err := unix.Openat(d.FD, name, openDirFlags|unix.O_NOFOLLOW, 0)
	return d.opened(name, fd, err)
}

func (d Dir) opened(name string, fd int, err error) (Dir, error) {
	if err == nil {
		return Dir{os.NewFile(uintptr(fd), d.Path(name)), fd, d.Guard}, nil
	} else if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		err = ErrNotDirectory
	}
	return Dir{}, d.Wrap("open", name, err)
}

// openEntry opens a file of any type, but no link and no mount point.
func (d Dir) openEntry(name string, flags int) (int, error) {
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat2(d.FD, name, &unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_NO_XDEV})
	// Kernels before 5.6 lack openat2, and older seccomp profiles forbid it.
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		fd, err = openOnSameDevice(d.FD, name, flags)
	}
	if errors.Is(err, unix.EXDEV) {
		err = ErrMount
	}
	return fd, err
}

func openOnSameDevice(parent int, name string, flags int) (int, error) {
	var above, below unix.Stat_t
	fd, err := unix.Openat(parent, name, flags, 0)
	if err == nil && (unix.Fstat(parent, &above) != nil || unix.Fstat(fd, &below) != nil || above.Dev != below.Dev) {
		_ = unix.Close(fd)
		return -1, unix.EXDEV
	}
	return fd, err
}

// Ensure opens a subdirectory. A missing one is created durably, with exactly mode, ignoring the umask.
func (d Dir) Ensure(name string, mode uint32) (Dir, error) {
	sub, err := d.Open(name)
	if !errors.Is(err, fs.ErrNotExist) {
		return sub, err
	}
	if err := d.Mkdir(name, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return Dir{}, err
	}
	if sub, err = d.Open(name); err == nil {
		err = errors.Join(d.Wrap("chmod", name, unix.Fchmod(sub.FD, mode)), d.File.Sync())
	}
	if err != nil {
		sub.Close()
	}
	return sub, err
}

// In calls act on the directory at path.
func (d Dir) In(path string, act func(Dir) error) error {
	return d.InParent(path+"/.", func(dir Dir, _ string) error { return act(dir) })
}

// InAcrossMounts is like In, but accepts mount points on the way, and at the end.
func (d Dir) InAcrossMounts(path string, act func(Dir) error) error {
	return d.descend(path+"/.", Dir.OpenAcrossMounts, func(dir Dir, _ string) error { return act(dir) })
}

// InParent calls act on the directory that holds the last element of path.
func (d Dir) InParent(path string, act func(parent Dir, name string) error) error {
	return d.descend(path, Dir.Open, act)
}

// InEnsuredParent is like InParent, but first creates the missing directories on the way, with mode.
func (d Dir) InEnsuredParent(path string, mode uint32, act func(parent Dir, name string) error) error {
	return d.descend(path, func(d Dir, name string) (Dir, error) { return d.Ensure(name, mode) }, act)
}

func (d Dir) descend(path string, open func(Dir, string) (Dir, error), act func(Dir, string) error) error {
	first, rest, nested := strings.Cut(path, "/")
	if !nested {
		return act(d, path)
	}
	sub, err := open(d, first)
	if err != nil {
		return err
	}
	defer sub.Close()
	return sub.descend(rest, open, act)
}

// eachName calls act for each entry. It reads in batches, so that a huge directory needs little memory.
func (d Dir) eachName(act func(name string) error) error {
	for {
		names, err := d.File.Readdirnames(nameBatch)
		if endsListing(err) {
			return nil
		}
		for i := 0; err == nil && i < len(names); i++ {
			err = act(names[i])
		}
		if err != nil {
			return err
		}
	}
}

// endsListing also accepts ENOENT, with which the listing of a directory that has just been removed fails.
func endsListing(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) }

// Names lists the directory. That works only once for each time that it is opened.
func (d Dir) Names() ([]string, error) { return d.File.Readdirnames(0) }

// Stat describes the file of any type that is at path.
func (d Dir) Stat(path string) (stat unix.Stat_t, err error) {
	err = d.InParent(path, func(parent Dir, name string) error {
		return parent.Wrap("stat", name, unix.Fstatat(parent.FD, name, &stat, unix.AT_SYMLINK_NOFOLLOW))
	})
	return stat, err
}

// Exists reports whether a file of any type is at path.
func (d Dir) Exists(path string) (bool, error) {
	_, err := d.Stat(path)
	return err == nil, IgnoreMissing(err)
}

// Has reports whether a file is known to be at path.
func (d Dir) Has(path string) bool {
	_, err := d.Stat(path)
	return err == nil
}

// IsMissing reports whether it is known that nothing is at path. After an I/O error, both Has and IsMissing are false.
func (d Dir) IsMissing(path string) bool {
	_, err := d.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// CheckDirectory fails unless path leads to a directory through no link. It accepts mount points.
func (d Dir) CheckDirectory(path string) error {
	return d.InAcrossMounts(path, func(Dir) error { return nil })
}

// Mkdir creates a subdirectory.
func (d Dir) Mkdir(name string, mode uint32) error {
	return d.change("mkdir", name, func() error { return unix.Mkdirat(d.FD, name, mode) })
}

// Rmdir removes an empty subdirectory.
func (d Dir) Rmdir(name string) error {
	return d.change("remove", name, func() error { return unix.Unlinkat(d.FD, name, unix.AT_REMOVEDIR) })
}

// Unlink removes an entry that is not a directory.
func (d Dir) Unlink(name string) error {
	return d.change("remove", name, func() error { return unix.Unlinkat(d.FD, name, 0) })
}

// Rename moves an entry within one filesystem.
func (d Dir) Rename(name string, to Dir, newName string) error { return d.rename(name, to, newName, 0) }

func (d Dir) rename(name string, to Dir, newName string, flags uint) error {
	return d.change("move", name, func() error {
		if err := unix.Renameat2(d.FD, name, to.FD, newName, flags); !errors.Is(err, unix.EBUSY) {
			return err
		}
		return ErrMount
	})
}

// makeWritable goes through /proc, because the subdirectory may be unreadable, and fchmodat follows links before
// Linux 6.6.
func (d Dir) makeWritable(name string) error {
	fd, err := d.openEntry(name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	return errors.Join(unix.Chmod(procPath(fd), privateMode), unix.Close(fd))
}

// SyncFilesystem writes back all that is cached of the directory's filesystem.
func (d Dir) SyncFilesystem() error { return d.Wrap("sync", "", unix.Syncfs(d.FD)) }

// MoveDirectory is Rename for a directory that may be read-only. A move rewrites the ".." entry,
// for which a process that is not root needs write permission.
func (d Dir) MoveDirectory(name string, to Dir, newName string) error {
	err := d.Rename(name, to, newName)
	if errors.Is(err, unix.EACCES) && unix.Faccessat(d.FD, ".", unix.W_OK, 0) == nil &&
		d.makeWritable(name) == nil {
		return d.Rename(name, to, newName)
	}
	return err
}

// CheckEmpty fails with fs.ErrExist if the directory has any entry.
func (d Dir) CheckEmpty() error { return d.eachName(func(string) error { return fs.ErrExist }) }

// IsNoDirectory reports whether err says that a path is missing, or is a link or a file.
func IsNoDirectory(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNotDirectory)
}

// IgnoreMissing returns nil in place of fs.ErrNotExist.
func IgnoreMissing(err error) error { return Ignore(err, fs.ErrNotExist) }
