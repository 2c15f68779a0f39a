//go:build linux

package image

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// blockSize is the same for all filesystems, and is given to mkfs below.
const blockSize = 4096

// filesystem is what differs between the values of fsType.
type filesystem struct {
	tools, mkfsFlags, mountOptions string
	growRequest                    uintptr // the ioctl that grows it while it is mounted
}

var filesystems = map[string]filesystem{
	// No blocks are kept for root, and a small volume gets no more inodes for its size than a large one.
	// A new image reads as zeros, so nothing has to be discarded or initialised. Both would punch holes in it.
	"ext4": {
		tools:        "e2fsprogs",
		mkfsFlags:    "-q -F -m 0 -b 4096 -I 256 -i 16384 -E nodiscard,lazy_itable_init=1,lazy_journal_init=1",
		mountOptions: "noinit_itable,errors=remount-ro",
		growRequest:  0x40086610, // EXT4_IOC_RESIZE_FS
	},
	// With nouuid, a copy of a root can be mounted on the same kernel as the original.
	"xfs": {
		tools:        "xfsprogs",
		mkfsFlags:    "-q -K -b size=4096 -i maxpct=25",
		mountOptions: "nouuid",
		growRequest:  0x4010586e, // XFS_IOC_FSGROWFSDATA
	},
}

// grow makes the filesystem that is mounted at the descriptor fd fill size bytes.
func (f filesystem) grow(fd int, size int64) error {
	// ext4 reads only the first field. XFS also reads maxpct, which stays as mkfs set it.
	argument := struct{ blocks, maxInodePercent uint64 }{uint64(size / blockSize), 25}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), f.growRequest, uintptr(unsafe.Pointer(&argument))); errno != 0 {
		return errno
	}
	return nil
}
