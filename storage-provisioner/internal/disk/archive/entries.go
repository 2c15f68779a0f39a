//go:build linux

package archive

import (
	"archive/tar"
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

func (u *unpacker) unpackEntry(header *tar.Header, elements []string) error {
	kind := kindOf(header)
	attributes, err := u.attributesOf(header, kind)
	switch err = cmp.Or(err, u.Reserve(safefs.Usage{Inodes: 1})); {
	case err != nil:
		return err
	case u.Block:
		err = u.addImage(header.Size)
	case kind == unix.S_IFDIR:
		err = u.addDirectory(elements, attributes)
	default:
		err = u.addOther(header, elements, attributes)
	}
	if errors.Is(err, safefs.ErrNotDirectory) {
		return invalidf(
			"the path of the entry %.200q goes through a link or a file, so it could point outside the volume",
			header.Name)
	} else if err != nil {
		return fmt.Errorf("unpack %.200q: %w", header.Name, err)
	}
	return nil
}

func (u *unpacker) addOther(header *tar.Header, elements []string, attributes safefs.Attributes) error {
	if err := u.changeTo(elements[:len(elements)-1]); err != nil {
		return err
	} else if header.Typeflag == tar.TypeLink {
		return u.addHardLink(header, elements)
	}
	name := elements[len(elements)-1]
	return u.replace(name, func() error {
		return u.current().Create(name, attributes, func(fd int) error {
			if err := unix.Ftruncate(fd, header.Size); err != nil {
				return err
			}
			return u.writeData(fd)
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
	target, _, err := u.splitPath(header.Linkname)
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
	return u.Parent.WithFile(u.Name, unix.O_WRONLY, func(file *os.File) error { return u.writeData(int(file.Fd())) })
}

// writeData writes the current entry over a file that holds only zeros.
func (u *unpacker) writeData(fd int) error {
	_, err := io.Copy(&dataWriter{u, fd, 0}, seekingOverHoles(u.tar))
	return err
}

// dataWriter skips holes, and the pages that hold only zeros.
type dataWriter struct {
	*unpacker
	fd     int
	offset int64
}

// Seek is only called with io.SeekCurrent.
func (w *dataWriter) Seek(distance int64, _ int) (int64, error) {
	w.offset += distance
	return w.offset, nil
}

// ReadFrom keeps io.Copy from allocating a buffer for each file.
func (w *dataWriter) ReadFrom(data io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{w}, data, w.buffer)
}

func (w *dataWriter) Write(part []byte) (int, error) {
	var taken, start int // the pages from start to end have data that is yet to be written
	for end := 0; start < len(part); {
		page := part[end:min(end+pageSize, len(part))]
		if !isZero(page) {
			end += len(page)
		} else if start == end {
			start, end = end+len(page), end+len(page)
		} else if n, err := unix.Pwrite(w.fd, part[start:end], w.offset+int64(start)); err != nil {
			return 0, err
		} else {
			start, taken = start+n, taken+max(n, pageSize)
		}
	}
	if w.offset += int64(len(part)); w.offset%safefs.CopyChunk == 0 {
		// Start writeback while the rest arrives. The sync at the end reports any failure.
		_ = unix.SyncFileRange(w.fd, w.offset-safefs.CopyChunk, safefs.CopyChunk, unix.SYNC_FILE_RANGE_WRITE)
	}
	return len(part), w.Reserve(safefs.Usage{Bytes: int64(taken)})
}
