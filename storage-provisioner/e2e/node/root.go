//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// newRoot is a folder that is being furnished to become "/".
type newRoot string

func mountAt(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %q at %s with flags %#x: %w", source, target, flags, err)
	}
	return nil
}

func setPropagation(path string, kind uintptr) error {
	return mountAt("", path, "", kind|unix.MS_REC, "")
}

// setReadOnly leaves the mounts below path as they are, as readOnly does in a pod.
func setReadOnly(path string) error {
	return mountAt("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

func (r newRoot) path(name string) string { return filepath.Join(string(r), name) }

func (r newRoot) mount(source, name, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(r.path(name), 0o755); err != nil {
		return err
	}
	return mountAt(source, r.path(name), kind, flags, options)
}

// mountKernel gives the root a /proc, a /sys, and a /dev of its own with no block device in it.
func (r newRoot) mountKernel(sysFlags uintptr) error {
	if err := errors.Join(
		r.mount("proc", "proc", "proc", 0, ""),
		r.mount("/sys", "sys", "", unix.MS_BIND, ""),
		r.mount("tmpfs", "dev", "tmpfs", 0, "mode=755"),
	); err != nil {
		return err
	}
	errs := []error{
		mountAt("", r.path("sys"), "", unix.MS_REMOUNT|unix.MS_BIND|sysFlags, ""),
		os.Mkdir(r.path("dev/shm"), os.ModeSticky|0o777),
		os.Symlink("/proc/self/fd", r.path("dev/fd")),
	}
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "random": 8, "urandom": 9} {
		errs = append(errs, makeDevice(r.path("dev/"+name), unix.S_IFCHR|0o666, unix.Mkdev(1, minor)))
	}
	return errors.Join(errs...)
}

func makeDevice(path string, mode uint32, number uint64) error {
	if err := unix.Mknod(path, mode, int(number)); err != nil {
		return fmt.Errorf("making %s: %w", path, err)
	}
	return nil
}

// enter drops every mount outside the root, so that the namespace keeps no other filesystem busy.
func (r newRoot) enter() error {
	if err := os.Chdir(string(r)); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"))
}
