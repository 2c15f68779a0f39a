//go:build linux

package image

import (
	"fmt"
	"os"
	"path/filepath"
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
	if err := unix.IoctlSetInt(fdOf(dev), unix.LOOP_SET_CAPACITY, 0); err != nil || v.FSType == "" {
		return err
	}
	// ext4 reads only the number of blocks. XFS also reads maxpct, which stays as mkfs set it.
	return ioctl(top, filesystems[v.FSType].growRequest, [2]uint64{uint64(size / blockSize), 25})
}

// LendReserve lets an attached volume use most of the blocks that its filesystem keeps for emergencies, until it is
// unmounted. Files that filled a volume can need a few more blocks when they are written in another order.
func (v Volume) LendReserve() {
	const keep, xfsSetReserve = 64, 0xc0105872 // XFS_IOC_SET_RESBLKS
	// After a failure, only such files do not fit.
	_ = v.inMount(func(top safefs.Dir, dev device) error {
		if v.FSType == "xfs" {
			return ioctl(top, xfsSetReserve, [2]uint64{keep})
		}
		return os.WriteFile("/sys/fs/ext4/"+filepath.Base(dev.Name())+"/reserved_clusters", fmt.Append(nil, keep), 0)
	})
}

func ioctl(top safefs.Dir, request uintptr, argument [2]uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(top.FD), request,
		uintptr(unsafe.Pointer(&argument))); errno != 0 {
		return errno
	}
	return nil
}
