//go:build linux

package archive

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

var typeFlags = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

type packer struct {
	ctx      context.Context
	out      *keyRenamer
	tar      *tar.Writer
	progress *safefs.Progress
	buffer   []byte
	linked   map[inode]*linkedFile // the files of which some hard links are yet to be found
}

// inode has the modification time, which distinguishes a file from a later file that reuses its number.
type inode struct {
	device   uint64 // each subvolume of btrfs has its own numbers
	number   uint64
	modified unix.Timespec
}

type linkedFile struct {
	path      string
	remaining int
}

// Pack writes the archive of a subdirectory, or of an image file if the description says Block.
func Pack(ctx context.Context, output io.Writer, parent safefs.Dir, name string, description Description, progress *safefs.Progress) error {
	checksum := newChecksum()
	buffered := bufio.NewWriterSize(io.MultiWriter(output, checksum), bufferSize)
	p := &packer{ctx: ctx, out: &keyRenamer{Writer: buffered}, progress: progress, buffer: make([]byte, bufferSize), linked: map[inode]*linkedFile{}}
	p.tar = tar.NewWriter(p.out)
	description.Version = formatVersion
	encoded, err := json.Marshal(description)
	if err != nil {
		return err
	}
	if err := p.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, Name: "pax_global_header", PAXRecords: map[string]string{commentKey: descriptionPrefix + string(encoded)}}); err != nil {
		return err
	}
	err = parent.Walk(ctx, name, func(entry *safefs.Entry) error {
		if description.Block {
			entry.Path = imageName
		}
		return p.add(entry)
	})
	if err != nil {
		return err
	} else if err := p.tar.Close(); err != nil {
		return err
	} else if err := buffered.Flush(); err != nil {
		return err
	}
	_, err = output.Write(trailer(checksum))
	return err
}

func (p *packer) add(entry *safefs.Entry) error {
	if p.progress.Entries.Add(1); len(entry.Path) >= MaxPath {
		return fmt.Errorf("%.200q %w: its path is longer than %d bytes", entry.Path, safefs.ErrUncopyable, MaxPath)
	}
	id := inode{entry.Stat.Dev, entry.Stat.Ino, entry.Stat.Mtim}
	if first := p.linked[id]; first != nil {
		if first.remaining--; first.remaining == 0 {
			delete(p.linked, id)
		}
		header := headerOf(entry.Path, safefs.AttributesOf(&entry.Stat))
		header.Typeflag, header.Linkname = tar.TypeLink, first.path
		return p.tar.WriteHeader(header)
	}
	err := p.addFirstLink(entry)
	if err == nil && entry.FD < 0 && entry.Stat.Nlink > 1 {
		p.linked[id] = &linkedFile{entry.Path, int(entry.Stat.Nlink) - 1}
	}
	return err
}

func (p *packer) addFirstLink(entry *safefs.Entry) error {
	kind := entry.Stat.Mode & unix.S_IFMT
	if kind == unix.S_IFREG {
		return entry.Parent.WithSource(p.ctx, entry.Name, func(fd int, stat *unix.Stat_t) error { return p.addFile(entry, fd, stat) })
	}
	p.progress.Bytes.Add(entry.Stat.Blocks * 512)
	attributes, err := entry.Parent.SourceAttributes(entry.Name, entry.FD, &entry.Stat)
	if err != nil {
		return entry.Parent.Wrap("read", entry.Name, err)
	}
	header := headerOf(entry.Path, attributes)
	switch kind {
	case unix.S_IFDIR:
		header.Name += "/"
	case unix.S_IFLNK:
		header.Linkname, err = entry.Parent.Readlink(entry.Name)
	case unix.S_IFSOCK: // tar has no such type
		header.Typeflag, header.PAXRecords[commentKey] = tar.TypeReg, socketComment
	default:
		header.Devmajor, header.Devminor = int64(unix.Major(entry.Stat.Rdev)), int64(unix.Minor(entry.Stat.Rdev))
	}
	if err != nil {
		return entry.Parent.Wrap("read", entry.Name, err)
	}
	return p.tar.WriteHeader(header)
}

func headerOf(path string, a safefs.Attributes) *tar.Header {
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: typeFlags[a.Mode&unix.S_IFMT], Name: path, Mode: int64(a.Mode &^ unix.S_IFMT), Uid: a.UID, Gid: a.GID,
		ModTime: time.Unix(a.Mtime.Unix()), AccessTime: time.Unix(a.Atime.Unix()), PAXRecords: map[string]string{},
	}
	for name, value := range a.Xattrs {
		header.PAXRecords[xattrPrefix+escapeXattr.Replace(name)] = value
	}
	return header
}

// addFile writes a file at the size that it had when it was opened.
func (p *packer) addFile(entry *safefs.Entry, fd int, stat *unix.Stat_t) error {
	attributes, err := entry.Parent.SourceAttributes(entry.Name, fd, stat)
	if err != nil {
		return entry.Parent.Wrap("read", entry.Name, err)
	}
	extents := extentsOf(fd, stat)
	if err := p.writeFileHeader(headerOf(entry.Path, attributes), stat.Size, extents); err != nil {
		return err
	}
	uncounted := stat.Blocks * 512 // the progress counts allocated blocks, as its total does
	for _, e := range extents {
		for offset := e.start; offset < e.end; {
			part := p.buffer[:min(bufferSize, e.end-offset)]
			n, err := unix.Pread(fd, part, offset)
			if err != nil {
				return entry.Parent.Wrap("read", entry.Name, err)
			} else if n == 0 { // the file has shrunk, which its ctime shows
				clear(part)
				n = len(part)
			}
			if _, err := p.tar.Write(part[:n]); err != nil {
				return err
			}
			offset, uncounted = offset+int64(n), uncounted-int64(n)
			p.progress.Bytes.Add(int64(n))
		}
	}
	p.progress.Bytes.Add(max(0, uncounted))
	return nil
}
