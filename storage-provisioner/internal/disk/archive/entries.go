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
	"os"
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
		return invalidf(
			"the entry %.200q is the volume's top directory, but the archive does not store it as a directory",
			header.Name)
	}
	if err = u.Reserve(safefs.Usage{Inodes: 1}); err != nil {
		return err
	} else if kind == unix.S_IFDIR {
		err = u.addDirectory(elements, attributes)
	} else {
		err = u.addOther(header, elements, attributes)
	}
	if _, invalid := errors.AsType[InvalidError](err); errors.Is(err, safefs.ErrNotDirectory) {
		return invalidf(
			"the path of the entry %.200q goes through a link or a file, so it could point outside the volume",
			header.Name)
	} else if err != nil && !invalid {
		return fmt.Errorf("unpack %.200q: %w", header.Name, err)
	}
	return err
}

func (u *unpacker) addOther(header *tar.Header, elements []string, attributes safefs.Attributes) error {
	name, isHardLink := elements[len(elements)-1], header.Typeflag == tar.TypeLink
	hasContents := attributes.Mode&unix.S_IFMT == unix.S_IFREG && !isHardLink
	if u.contents.Reset(u.tar); hasContents && !u.ours && strings.HasPrefix(name, "._") {
		// The tar reader repeats any error at the next read.
		if magic, _ := u.contents.Peek(len(appleDoubleMagic)); string(magic) == appleDoubleMagic {
			u.notes[`Skipped the "._" files in which macOS keeps the Finder's data.`] = true
			return nil
		}
	}
	if u.Block {
		if u.hasImage || !hasContents {
			return errNotOneImage
		}
		u.hasImage = true
		return u.addImage(header.Size)
	}
	if err := u.changeTo(elements[:len(elements)-1]); err != nil {
		return err
	} else if isHardLink {
		return u.addHardLink(header, elements)
	}
	return u.replace(name, func() error {
		return u.current().Create(name, attributes, func(fd int) error {
			if written, err := u.writeData(fd, header.Size); err != nil || written == header.Size {
				return err
			}
			return unix.Ftruncate(fd, header.Size)
		})
	})
}

// replace creates an entry in place of any earlier one of its name, as tar does.
func (u *unpacker) replace(name string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrExist) {
		return err
	} else if err := u.current().Unlink(name); errors.Is(err, unix.EISDIR) {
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
	name := elements[len(elements)-1]
	err = u.levels[0].InParent(strings.Join(target, "/"), func(from safefs.Dir, earlier string) error {
		// GNU tar writes a link to itself for a file that it was given twice.
		if slices.Equal(target, elements) && from.Has(earlier) {
			return nil
		}
		return u.replace(name, func() error { return unix.Linkat(from.FD, earlier, u.current().FD, name, 0) })
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EPERM) {
		return invalidf("the hard link %.200q points at %.200q, which is not an earlier file in the archive",
			header.Name, header.Linkname)
	}
	return err
}

func (u *unpacker) addImage(size int64) error {
	if stat, err := u.Parent.Stat(u.Name); err != nil || size > stat.Size {
		return cmp.Or(err, ErrTooLarge)
	}
	return u.Parent.WithFile(u.Name, unix.O_WRONLY, func(file *os.File) error {
		_, err := u.writeData(int(file.Fd()), size)
		return err
	})
}

// writeData skips the pages that hold only zeros. It returns where the last page that it wrote ends.
func (u *unpacker) writeData(fd int, size int64) (written int64, err error) {
	for offset := int64(0); offset < size; offset += bufferSize {
		part := u.buffer[:min(bufferSize, size-offset)]
		if _, err := io.ReadFull(u.contents, part); err != nil {
			return 0, err
		}
		var taken int
		for start := 0; start < len(part); {
			run := leadingData(part[start:])
			if len(run) == 0 {
				start += pageSize
				continue
			}
			n, err := unix.Pwrite(fd, run, offset+int64(start))
			if err != nil {
				return 0, err
			}
			start, taken = start+n, taken+max(n, pageSize)
			written = offset + int64(start)
		}
		if err := u.Reserve(safefs.Usage{Bytes: int64(taken)}); err != nil {
			return 0, err
		}
		if offset > 0 && offset%safefs.CopyChunk == 0 {
			// Start writeback while the rest arrives. The sync at the end reports any failure.
			_ = unix.SyncFileRange(fd, offset-safefs.CopyChunk, safefs.CopyChunk, unix.SYNC_FILE_RANGE_WRITE)
		}
	}
	return written, nil
}

// leadingData returns the pages before the first one that holds only zeros.
func leadingData(part []byte) []byte {
	var length int
	for page := range slices.Chunk(part, pageSize) {
		if isZero(page) {
			break
		}
		length += len(page)
	}
	return part[:length]
}
