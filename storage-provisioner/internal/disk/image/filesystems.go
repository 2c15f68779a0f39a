//go:build linux

package image

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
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

// fill makes a device as large as its file, which is size bytes long, and then the filesystem at top if there is one.
func (v Volume) fill(top safefs.Dir, dev device, size int64) error {
	if err := unix.IoctlSetInt(dev.fd(), unix.LOOP_SET_CAPACITY, 0); err != nil || v.FSType == "" {
		return err
	}
	// ext4 reads only the first field. XFS also reads maxpct, which stays as mkfs set it.
	argument := struct{ blocks, maxInodePercent uint64 }{uint64(size / blockSize), 25}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(top.FD), filesystems[v.FSType].growRequest,
		uintptr(unsafe.Pointer(&argument))); errno != 0 {
		return errno
	}
	return nil
}
