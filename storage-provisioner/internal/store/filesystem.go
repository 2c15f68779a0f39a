//go:build linux

package store

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Filesystem describes the one that a root is on. Free leaves out what is reserved for root.
type Filesystem struct {
	Size, Used, Free   int64
	Inodes, FreeInodes int64

	InMemory, Overlay bool
}

// FilesystemAt needs no open store, so it works on a root that is full or read-only.
func FilesystemAt(root string) (Filesystem, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(root, &stat); err != nil {
		return Filesystem{}, err
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(stat.Frsize)) }
	kind := uint32(stat.Type)
	return Filesystem{
		Size: bytes(stat.Blocks), Used: bytes(stat.Blocks - stat.Bfree), Free: bytes(stat.Bavail),
		Inodes: int64(stat.Files), FreeInodes: int64(stat.Ffree),
		InMemory: kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC, Overlay: kind == unix.OVERLAYFS_SUPER_MAGIC,
	}, nil
}

// OnTopMount reports whether root is certain to be on the same mount as "/".
func OnTopMount(root string) bool {
	top, err := openRoot("/")
	if err != nil {
		return false
	}
	defer top.close()
	return top.inParent(strings.TrimPrefix(root, "/")+"/.", func(dir, string) error { return nil }) == nil
}
