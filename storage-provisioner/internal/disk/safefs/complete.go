//go:build linux

package safefs

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// lockedFlags are FS_IMMUTABLE_FL and FS_APPEND_FL. Setting them takes CAP_LINUX_IMMUTABLE, and tar cannot store them.
const lockedFlags = 0x10 | 0x20

// checkNothingIsLost fails for an entry that has, or very likely has, something that a copy would drop in silence.
func (e *Entry) checkNothingIsLost() error {
	if e.isOfOverlay() && !seesTrustedAttributes() {
		return fmt.Errorf("it %w, because it belongs to overlayfs layers, as Docker in Docker and BuildKit keep them, "+
			"and without their trusted.* attributes deleted files would come back; delete the layers, "+
			"or run `storage-provisioner install --sized-volumes` (in the chart, sizedVolumes), "+
			"which gives the agents the privilege to copy those attributes", ErrUncopyable)
	}
	// A filesystem that has no flags fails this call.
	if flags, err := unix.IoctlGetUint32(e.FD, unix.FS_IOC_GETFLAGS); err == nil && flags&lockedFlags != 0 {
		return fmt.Errorf("its immutable or append-only flag %w; remove the flag with `chattr -ia`", ErrUncopyable)
	}
	return nil
}

// isOfOverlay recognises a whiteout, and the work directory that lies beside a layer.
func (e *Entry) isOfOverlay() bool {
	if !e.IsDir() || e.Name != "work" {
		return e.Kind() == unix.S_IFCHR && e.Rdev == 0
	}
	// The kernel creates "work" with no permissions inside the directory that a mount names. That sign is missing from
	// a layer that has only been unpacked, and after a pod's fsGroup has changed the modes, so known layouts count too.
	has := e.Parent.Has
	byHand := has("upper") && has("work/work")
	docker := has("diff") && has("link") && has("lower")                         // also Podman and CRI-O
	containerd := has("fs") && filepath.Base(e.Parent.Path("..")) == "snapshots" // also BuildKit
	return e.Mode&0o777 == 0 || byHand || docker || containerd
}

// seesTrustedAttributes tries to write one, because the kernel hides them from a reader without any error.
// Only CAP_SYS_ADMIN in the node's own user namespace is enough, so the process's list of capabilities does not tell.
func seesTrustedAttributes() bool {
	fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	err = unix.Fsetxattr(fd, "trusted.probe", nil, 0)
	return err == nil || errors.Is(err, unix.EOPNOTSUPP)
}
