//go:build linux

package archive

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

const (
	pageSize = 4096
	// appleDoubleMagic begins the file "._NAME", in which the tar of macOS keeps the Finder's data about NAME.
	appleDoubleMagic = "\x00\x05\x16\x07"

	errOtherKind   = InvalidError("either the archive or the claim is a raw block volume, and the other is not")
	errNotOneImage = InvalidError("a raw block volume needs an archive that holds exactly one file, the volume's image")
)

var zeroPage [pageSize]byte

func isZero(page []byte) bool { return bytes.Equal(page, zeroPage[:len(page)]) }

func kindOf(header *tar.Header) uint32 {
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse, tar.TypeLink:
		if header.PAXRecords[commentKey] == socketComment {
			return unix.S_IFSOCK
		}
		return unix.S_IFREG
	case typeDumpedDirectory:
		return unix.S_IFDIR
	}
	for kind, flag := range typeFlags {
		if flag == header.Typeflag {
			return kind
		}
	}
	return 0
}

func (u *unpacker) unpackEntry(header *tar.Header) error {
	elements, err := splitPath(header.Name)
	if err != nil {
		return err
	}
	kind := kindOf(header)
	attributes, err := u.attributesOf(header, kind)
	switch {
	case err != nil:
		return err
	case kind == 0:
		return invalidf("the entry %.200q is of the type %q, which cannot be unpacked", header.Name, header.Typeflag)
	case kind == unix.S_IFLNK && header.Linkname == "":
		return invalidf("the symbolic link %.200q has no target", header.Name)
	case kind != unix.S_IFDIR && len(elements) == 0:
		return invalidf("the entry %.200q is the volume's top directory, but the archive does not store it as a directory", header.Name)
	}
	if err = u.Reserve(safefs.Usage{Inodes: 1}); err != nil {
		return err
	} else if kind == unix.S_IFDIR {
		err = u.addDirectory(elements, attributes)
	} else {
		err = u.addOther(header, elements, attributes)
	}
	if _, invalid := errors.AsType[InvalidError](err); errors.Is(err, safefs.ErrNotDirectory) {
		return invalidf("the path of the entry %.200q goes through a link or a file, so it could point outside the volume", header.Name)
	} else if err != nil && !invalid {
		return fmt.Errorf("unpack %.200q: %w", header.Name, err)
	}
	return err
}

func (u *unpacker) addOther(header *tar.Header, elements []string, attributes safefs.Attributes) error {
	name, kind := elements[len(elements)-1], attributes.Mode&unix.S_IFMT
	var contents io.Reader = u.tar
	if !u.ours && strings.HasPrefix(name, "._") && header.Size >= int64(len(appleDoubleMagic)) && kind == unix.S_IFREG && header.Typeflag != tar.TypeLink {
		magic := make([]byte, len(appleDoubleMagic))
		if _, err := io.ReadFull(u.tar, magic); err != nil {
			return err
		} else if string(magic) == appleDoubleMagic {
			u.notes[`Skipped the "._" files in which macOS keeps the Finder's data.`] = true
			return nil
		}
		contents = io.MultiReader(bytes.NewReader(magic), u.tar)
	}
	if u.Block {
		if u.hasImage || kind != unix.S_IFREG || header.Typeflag == tar.TypeLink {
			return errNotOneImage
		}
		u.hasImage = true
		return u.addImage(contents, header.Size)
	}
	if err := u.changeTo(elements[:len(elements)-1]); err != nil {
		return err
	}
	parent, fd := u.current(), -1
	create := func() (err error) {
		switch kind {
		case unix.S_IFREG:
			fd, err = unix.Openat(parent.FD, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
			return err
		case unix.S_IFLNK:
			return unix.Symlinkat(header.Linkname, parent.FD, name)
		}
		return parent.Mknod(name, kind, unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)))
	}
	if header.Typeflag == tar.TypeLink {
		return u.addHardLink(header, elements)
	} else if err := replace(parent, name, create); err != nil {
		return err
	} else if fd < 0 {
		return parent.SetAttributes(name, fd, attributes)
	}
	written, err := u.writeData(fd, contents, header.Size)
	if err == nil && written < header.Size {
		err = unix.Ftruncate(fd, header.Size)
	}
	if err == nil {
		err = parent.SetAttributes(name, fd, attributes)
	}
	return cmp.Or(err, unix.Close(fd))
}

// replace creates an entry in place of any earlier one of its name, as tar does.
func replace(parent safefs.Dir, name string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	} else if err := parent.Unlink(name); errors.Is(err, unix.EISDIR) {
		return invalidf("the archive has both a directory and a file named %.200q", name)
	} else if err != nil {
		return err
	}
	return create()
}

func (u *unpacker) addHardLink(header *tar.Header, elements []string) error {
	target, err := splitPath(header.Linkname)
	if err != nil {
		return err
	}
	parent, name := u.current(), elements[len(elements)-1]
	err = u.levels[0].InParent(strings.Join(target, "/"), func(from safefs.Dir, earlier string) error {
		// GNU tar writes a link to itself for a file that it was given twice.
		if exists, _ := from.Exists(earlier); exists && slices.Equal(target, elements) {
			return nil
		}
		return replace(parent, name, func() error { return unix.Linkat(from.FD, earlier, parent.FD, name, 0) })
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EPERM) {
		return invalidf("the hard link %.200q points at %.200q, which is not an earlier file in the archive", header.Name, header.Linkname)
	}
	return err
}

func (u *unpacker) addImage(contents io.Reader, size int64) error {
	if length, _, err := u.Parent.FileSize(u.Name); err != nil || size > length {
		return cmp.Or(err, ErrTooLarge)
	}
	file, err := u.Parent.OpenFile(u.Name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = u.writeData(int(file.Fd()), contents, size)
	return cmp.Or(err, file.Close())
}

// writeData skips the pages that hold only zeros. It returns where the last page that it wrote ends.
func (u *unpacker) writeData(fd int, contents io.Reader, size int64) (written int64, err error) {
	for offset := int64(0); offset < size; offset += bufferSize {
		part := u.buffer[:min(bufferSize, size-offset)]
		if _, err := io.ReadFull(contents, part); err != nil {
			return 0, err
		}
		var taken int64
		for start, end := nextRun(part, 0); start < end; start, end = nextRun(part, end) {
			for done := start; done < end; {
				n, err := unix.Pwrite(fd, part[done:end], offset+int64(done))
				if err != nil {
					return 0, err
				}
				done += n
			}
			written, taken = offset+int64(end), taken+int64(max(end-start, pageSize))
		}
		if err := u.Reserve(safefs.Usage{Bytes: taken}); err != nil {
			return 0, err
		}
		if offset > 0 && offset%safefs.CopyChunk == 0 {
			// Start writeback while the rest arrives. The sync at the end reports any failure.
			_ = unix.SyncFileRange(fd, offset-safefs.CopyChunk, safefs.CopyChunk, unix.SYNC_FILE_RANGE_WRITE)
		}
	}
	return written, nil
}

// nextRun returns the first pages at or after from that hold data.
func nextRun(part []byte, from int) (start, end int) {
	next := func(at int) int { return min(at+pageSize, len(part)) }
	for start = from; start < len(part) && isZero(part[start:next(start)]); {
		start = next(start)
	}
	for end = start; end < len(part) && !isZero(part[end:next(end)]); {
		end = next(end)
	}
	return start, end
}
