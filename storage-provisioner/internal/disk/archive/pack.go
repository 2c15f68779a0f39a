//go:build linux

package archive

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

type packer struct {
	out      *keyRenamer
	tar      *tar.Writer
	progress *safefs.Progress
	buffer   []byte
	linked   map[string]*linkedFile // by Identity, the files of which some hard links are yet to be found
}

type linkedFile struct {
	path      string
	remaining int
}

// Pack writes the archive of a subdirectory, or of an image file if the description says Block.
func Pack(
	ctx context.Context, output io.Writer, parent safefs.Dir, name string, description Description,
	progress *safefs.Progress,
) error {
	checksum := newChecksum()
	buffered := bufio.NewWriterSize(io.MultiWriter(output, checksum), bufferSize)
	p := &packer{
		out: &keyRenamer{Writer: buffered}, progress: progress, buffer: make([]byte, bufferSize),
		linked: map[string]*linkedFile{},
	}
	p.tar = tar.NewWriter(p.out)
	description.Version = formatVersion
	encoded, err := json.Marshal(description)
	first := &tar.Header{
		Typeflag: tar.TypeXGlobalHeader, Name: "pax_global_header",
		PAXRecords: map[string]string{commentKey: descriptionPrefix + string(encoded)},
	}
	if err := cmp.Or(err, p.tar.WriteHeader(first)); err != nil {
		return err
	}
	err = parent.Walk(name, func(entry *safefs.Entry) error {
		if description.Block {
			entry.Path = imageName
		}
		if p.progress.Entries.Add(1); len(entry.Path) >= MaxPath {
			return fmt.Errorf("%.200q %w: its path is longer than %d bytes", entry.Path, safefs.ErrUncopyable, MaxPath)
		} else if !entry.IsDir() {
			return entry.WithFile(ctx, func() error { return p.add(entry) })
		}
		return cmp.Or(ctx.Err(), p.add(entry))
	})
	if err != nil {
		return err
	} else if err := cmp.Or(p.tar.Close(), buffered.Flush()); err != nil {
		return err
	}
	_, err = output.Write(trailer(checksum))
	return err
}

// add writes an open entry. A regular file is written at the size that it had when it was opened.
func (p *packer) add(entry *safefs.Entry) error {
	a, err := entry.Attributes()
	if err != nil {
		return err
	}
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: typeFlags[entry.Kind()], Name: entry.Path, Mode: int64(a.Mode &^ unix.S_IFMT),
		Uid: a.UID, Gid: a.GID,
		ModTime: time.Unix(a.Mtime.Unix()), AccessTime: time.Unix(a.Atime.Unix()), PAXRecords: map[string]string{},
	}
	if !entry.IsDir() && entry.Nlink > 1 {
		id := entry.Identity()
		if first := p.linked[id]; first != nil {
			if first.remaining--; first.remaining == 0 {
				delete(p.linked, id)
			}
			header.Typeflag, header.Linkname = tar.TypeLink, first.path
			return p.tar.WriteHeader(header)
		}
		p.linked[id] = &linkedFile{entry.Path, int(entry.Nlink) - 1}
	}
	// In the end the progress counts allocated blocks, as its total does.
	defer p.progress.Bytes.Store(p.progress.Bytes.Load() + entry.Blocks*512)
	for name, value := range a.Xattrs {
		header.PAXRecords[xattrPrefix+escapeXattr.Replace(name)] = value
	}
	switch entry.Kind() {
	case unix.S_IFREG:
		return p.addFile(entry, header)
	case unix.S_IFDIR:
		header.Name += "/"
	case unix.S_IFSOCK: // tar has no such type
		header.Typeflag, header.PAXRecords[commentKey] = tar.TypeReg, socketComment
	default:
		header.Linkname, header.Devmajor, header.Devminor = a.LinkTarget, int64(unix.Major(a.Device)),
			int64(unix.Minor(a.Device))
	}
	return p.tar.WriteHeader(header)
}

func (p *packer) addFile(entry *safefs.Entry, header *tar.Header) error {
	extents := extentsOf(entry)
	if err := p.writeFileHeader(header, entry.Size, extents); err != nil {
		return err
	}
	for _, e := range extents {
		for offset := e.start; offset < e.end; {
			part := p.buffer[:min(bufferSize, e.end-offset)]
			n, err := unix.Pread(entry.FD, part, offset)
			if err != nil {
				return entry.Parent.Wrap("read", entry.Name, err)
			} else if n == 0 { // the file has shrunk, which its ctime shows
				clear(part)
				n = len(part)
			}
			if _, err := p.tar.Write(part[:n]); err != nil {
				return err
			}
			offset += int64(n)
			p.progress.Bytes.Add(int64(n))
		}
	}
	return nil
}
