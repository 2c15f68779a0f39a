package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash"
	"io"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// This file has the part of unpacking that needs no disk, and builds on every system.

// The types of entry that only GNU tar writes.
const (
	typeDumpedDirectory = 'D' // in an incremental archive
	typeLabel           = 'V'
	typeContinued       = 'M' // the rest of a file, at the start of a piece of a multi-volume archive
)

// Options are the choices of an import. A move or a rollback has none.
type Options struct {
	StripComponents int // as in GNU tar
	// MaySkip lets an attribute that belongs to another kind of filesystem be skipped with a note.
	MaySkip bool
}

var typeFlags = map[uint32]byte{
	syscall.S_IFREG: tar.TypeReg, syscall.S_IFDIR: tar.TypeDir, syscall.S_IFLNK: tar.TypeSymlink,
	syscall.S_IFIFO: tar.TypeFifo, syscall.S_IFCHR: tar.TypeChar, syscall.S_IFBLK: tar.TypeBlock,
}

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
			return syscall.S_IFSOCK
		} else if strings.HasSuffix(header.Name, "/") { // as GNU tar reads it
			return syscall.S_IFDIR
		}
		return syscall.S_IFREG
	case typeDumpedDirectory:
		return syscall.S_IFDIR
	}
	for kind, flag := range typeFlags {
		if flag == header.Typeflag {
			return kind
		}
	}
	return 0
}

type reader struct {
	options Options
	block   bool // the archive must hold one image
	anyKind bool // the archive's description sets block

	input   *bufio.Reader // tar reads from it, and buffers nothing itself
	tar     *tar.Reader
	buffer  []byte
	ours    bool               // the archive has our description
	skipped map[string]skipped // by what was skipped

	hasEntries  bool // below the top directory
	leadingDots int  // 1 if the paths begin with "./", which --strip-components counts
}

// addFunc is given each entry that is to be unpacked, with the elements of its path.
type addFunc func(header *tar.Header, elements []string) error

// Check is Unpack without a target. It cannot tell whether an entry conflicts with an earlier one, or fits a volume.
func Check(input io.Reader, options Options) (notes []string, err error) {
	return (&reader{options: options, anyKind: true}).readAll(input, func(*tar.Header, []string) error { return nil })
}

func (r *reader) readAll(input io.Reader, add addFunc) (notes []string, err error) {
	checksum, plain := newChecksum(), decompress(input)
	defer plain.Close()
	r.input, r.buffer, r.skipped = bufio.NewReaderSize(plain, bufferSize/4), make([]byte, bufferSize),
		map[string]skipped{}
	r.tar = tar.NewReader(io.TeeReader(endless{r.input}, checksum))
	if err := r.readEntries(add); err != nil {
		return nil, explainRead(err)
	} else if err := r.checkEnd(checksum); err != nil {
		return nil, err
	} else if !r.hasEntries && r.block {
		return nil, errNotOneImage
	} else if !r.hasEntries && r.options.StripComponents > 0 {
		return nil, InvalidError("--strip-components leaves nothing of it; give a smaller number")
	}
	for what, s := range r.skipped {
		notes = append(notes, fmt.Sprintf(
			"Skipped %s. This concerns %d of the entries, starting with %s.", what, s.count, s.first))
	}
	slices.Sort(notes)
	return notes, nil
}

func (r *reader) readEntries(add addFunc) error {
	for count := 0; ; count++ {
		header, err := r.tar.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case count > MaxEntries:
			return invalidf("the archive has more than %d entries", MaxEntries)
		case header.Typeflag == typeContinued, header.PAXRecords["GNU.volume.filename"] != "",
			header.Typeflag == typeLabel && laterLabel.MatchString(header.Name),
			laterLabel.MatchString(header.PAXRecords["GNU.volume.label"]):
			return InvalidError("the file is a piece of a multi-volume archive; " + cureForPieces)
		case header.Typeflag == tar.TypeXGlobalHeader, header.Typeflag == typeLabel:
			err = r.readDescription(header)
		default:
			err = cmp.Or(r.checkAllStored(header), r.readEntry(header, add))
		}
		if err != nil {
			return err
		}
		r.noteUnknownRecords(header)
	}
}

func (r *reader) readDescription(header *tar.Header) error {
	description, err := descriptionIn(header)
	if description == nil {
		return err
	} else if description.Block != r.block && !r.anyKind {
		return errOtherKind
	}
	r.ours, r.block, r.anyKind = true, description.Block, false
	return nil
}

func (r *reader) readEntry(header *tar.Header, add addFunc) error {
	elements, isStripped, err := r.splitPath(header.Name)
	kind, depth := kindOf(header), len(elements)
	if err != nil || isStripped {
		if kind != syscall.S_IFDIR {
			r.skip(header, "the files whose whole path --strip-components removes")
		}
		return err
	}
	if strings.HasPrefix(header.Name, "./") {
		r.leadingDots = 1
	}
	if kind != syscall.S_IFDIR {
		depth--
	}
	if header.Typeflag == tar.TypeLink {
		_, _, err = r.splitPath(header.Linkname)
	}
	hasContents := kind == syscall.S_IFREG && header.Typeflag != tar.TypeLink
	switch err = cmp.Or(err, checkAttributes(header)); {
	case err != nil:
		return err
	case kind == 0:
		return invalidf("the entry %.200q is of the type %q, which cannot be unpacked", header.Name, header.Typeflag)
	case kind == syscall.S_IFLNK && header.Linkname == "":
		return invalidf("the symbolic link %.200q has no target", header.Name)
	case depth < 0:
		return invalidf(
			"the entry %.200q is the volume's top directory, but the archive does not store it as a directory",
			header.Name)
	case depth > safefs.MaxCopyDepth:
		return invalidf("the archive's directories are nested more than %d deep", safefs.MaxCopyDepth)
	case hasContents && r.isAppleDouble(elements[depth]):
		r.skip(header, `the "._" files in which macOS keeps the Finder's data`)
		return nil
	case r.block && kind == syscall.S_IFDIR:
		return nil
	case r.block && (r.hasEntries || !hasContents):
		return errNotOneImage
	}
	r.hasEntries = r.hasEntries || len(elements) > 0
	return add(header, elements)
}

// isAppleDouble takes the name of the current entry.
func (r *reader) isAppleDouble(name string) bool {
	if r.ours || !strings.HasPrefix(name, "._") {
		return false
	}
	magic, _ := r.input.Peek(len(appleDoubleMagic)) // an error recurs at the next read
	return string(magic) == appleDoubleMagic
}

// laterLabel matches the label that GNU tar gives to each piece of a multi-volume archive but the first.
var laterLabel = regexp.MustCompile(` Volume ([2-9]|\d\d+)$`)

// checkAllStored reads the names that an incremental archive lists for a directory. An N marks one that it lacks.
// Nothing tells a file that is in an earlier archive from one that was excluded.
func (r *reader) checkAllStored(header *tar.Header) error {
	list := io.Reader(r.tar)
	if record, inRecord := header.PAXRecords["GNU.dumpdir"]; inRecord {
		list = strings.NewReader(record)
	} else if header.Typeflag != typeDumpedDirectory {
		return nil
	}
	for names := bufio.NewReader(list); ; {
		name, err := names.ReadSlice(0)
		if err != nil {
			return safefs.Ignore(err, io.EOF)
		} else if name[0] == 'N' {
			return invalidf(
				"the file is an incremental archive, and lacks %.200q, which was unchanged or excluded; unpack each archive of the chain with `tar --incremental -xf`, starting at level 0, and pack the result",
				header.Name+string(name[1:len(name)-1]))
		}
	}
}

// checkEnd reads what follows the marker that ends an archive. Damage can look like that marker, so only padding may
// follow.
func (r *reader) checkEnd(checksum hash.Hash32) error {
	if r.ours {
		if _, err := io.ReadFull(endless{r.input}, r.buffer[:blockSize]); err != nil {
			return err
		} else if !bytes.Equal(r.buffer[:blockSize], trailer(checksum)) {
			return InvalidError("the file is corrupt or was edited: its checksum does not match")
		}
	}
	for {
		switch n, err := r.input.Read(r.buffer[:pageSize]); {
		case !isZero(r.buffer[:n]):
			return InvalidError(
				"the file has data after the end of the archive, so it is corrupt or is several archives joined together")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

// splitPath returns the elements of a path in the volume. There are none for the top directory, nor if
// StripComponents removes them all. Like tar, it drops a leading slash, and counts "." as a component.
func (r *reader) splitPath(path string) (elements []string, isStripped bool, err error) {
	elements = strings.FieldsFunc(path, func(c rune) bool { return c == '/' })
	switch {
	case len(path) > MaxPath,
		slices.ContainsFunc(elements, func(element string) bool { return len(element) > MaxName }):
		err = invalidf("the path %.200q is longer than %d bytes, or contains a name longer than %d bytes",
			path, MaxPath, MaxName)
	case slices.Contains(elements, ".."):
		err = invalidf("the path %.200q points outside the volume", path)
	case r.options.StripComponents > 0:
		elements = elements[min(r.options.StripComponents, len(elements)):]
		isStripped = len(elements) == 0
	}
	return slices.DeleteFunc(elements, func(element string) bool { return element == "." }), isStripped, err
}
