//go:build linux

package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"hash"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// The types of entry that only GNU tar writes.
const (
	typeDumpedDirectory = 'D' // in an incremental archive
	typeLabel           = 'V'
)

// Target is where an archive is unpacked. No other process may be able to reach it.
type Target struct {
	// Name is a directory that does not exist yet. With Block, it is a file that holds only zeros.
	Parent safefs.Dir
	Name   string
	Block  bool
	// Mode, UID and GID are for the directories that the archive has no entry for.
	Mode     uint32
	UID, GID int
	// Reserve is called for each entry and each part of a file, with about what that will take of the disk. An error
	// ends the unpacking.
	Reserve func(safefs.Usage) error
}

// ErrTooLarge means that the image in an archive is larger than the raw block volume.
var ErrTooLarge = errors.New("the image is larger than the volume")

type unpacker struct {
	Target
	tar      *tar.Reader
	contents *bufio.Reader // reads the current entry from tar
	buffer   []byte
	ours     bool // the archive has our description
	notes    map[string]bool

	levels   []level // the open directories, from the top down
	hasImage bool
}

// Unpack reads a plain tar archive to its end. The notes say, in whole sentences, what it has left out.
// After an error, the caller must remove the target.
func Unpack(input io.Reader, to Target) (notes []string, err error) {
	buffered, checksum := bufio.NewReaderSize(input, bufferSize/4), newChecksum()
	u := &unpacker{
		Target: to, tar: tar.NewReader(io.TeeReader(endless{buffered}, checksum)), contents: bufio.NewReader(nil),
		buffer: make([]byte, bufferSize), notes: map[string]bool{},
	}
	defer func() {
		for _, open := range u.levels {
			open.Close()
		}
	}()
	if err := u.unpackEntries(); err != nil {
		return nil, explainRead(err)
	} else if err := u.checkEnd(buffered, checksum); err != nil {
		return nil, err
	} else if u.Block && !u.hasImage {
		return nil, errNotOneImage
	}
	return slices.Sorted(maps.Keys(u.notes)), u.leaveTo(0)
}

func (u *unpacker) unpackEntries() error {
	if !u.Block {
		if err := u.enter(u.Name, false); err != nil {
			return err
		}
		u.levels[0].RemoveACLs()
	}
	for count := 0; ; count++ {
		header, err := u.tar.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case count > MaxEntries:
			err = invalidf("the archive has more than %d entries", MaxEntries)
		case header.Typeflag == tar.TypeXGlobalHeader, header.Typeflag == typeLabel:
			err = u.readDescription(header)
		default:
			err = u.unpackEntry(header)
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) readDescription(header *tar.Header) error {
	description, err := descriptionIn(header)
	if u.ours = u.ours || description != nil; description != nil && description.Block != u.Block {
		return errOtherKind
	}
	return err
}

// checkEnd reads what follows the marker that ends an archive. Damage can look like that marker, so only padding may
// follow.
func (u *unpacker) checkEnd(rest *bufio.Reader, checksum hash.Hash32) error {
	if u.ours {
		if _, err := io.ReadFull(endless{rest}, u.buffer[:blockSize]); err != nil {
			return err
		} else if !bytes.Equal(u.buffer[:blockSize], trailer(checksum)) {
			return InvalidError("the file is corrupt or was edited: its checksum does not match")
		}
	}
	for {
		switch n, err := rest.Read(u.buffer[:pageSize]); {
		case !isZero(u.buffer[:n]):
			return InvalidError(
				"the file has data after the end of the archive, so it is corrupt or is several archives joined together")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

// splitPath returns the elements of a path in the archive. There are none for the top directory.
func splitPath(path string) ([]string, error) {
	elements := slices.DeleteFunc(strings.Split(path, "/"), func(element string) bool {
		return element == "" || element == "."
	})
	switch {
	case len(path) > MaxPath,
		slices.ContainsFunc(elements, func(element string) bool { return len(element) > MaxName }):
		return nil, invalidf("the path %.200q is longer than %d bytes, or contains a name longer than %d bytes",
			path, MaxPath, MaxName)
	case strings.HasPrefix(path, "/"), slices.Contains(elements, ".."):
		return nil, invalidf("the path %.200q points outside the volume", path)
	case len(elements) > safefs.MaxCopyDepth+1:
		return nil, invalidf("the path %.200q is more than %d directories deep", path, safefs.MaxCopyDepth)
	}
	return elements, nil
}

// attributesOf takes the bits of the entry's type.
func (u *unpacker) attributesOf(header *tar.Header, kind uint32) (a safefs.Attributes, err error) {
	const largestID = 1<<32 - 2
	if min(header.Uid, header.Gid) < 0 || int64(max(header.Uid, header.Gid)) > largestID {
		return a, invalidf("the owner of %.200q is not a valid ID", header.Name)
	}
	a = safefs.Attributes{
		UID: header.Uid, GID: header.Gid, Mode: kind | uint32(header.Mode&0o7777), Xattrs: map[string]string{},
	}
	a.LinkTarget, a.Device = header.Linkname, unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))
	if a.Mtime, err = unix.TimeToTimespec(header.ModTime); err != nil {
		return a, invalidf("the modification time of %.200q is out of range", header.Name)
	}
	if a.Atime = a.Mtime; !header.AccessTime.IsZero() {
		a.Atime, _ = unix.TimeToTimespec(header.AccessTime) // a time that is out of range becomes 1970
	}
	for key, value := range header.PAXRecords {
		name, isXattr := strings.CutPrefix(key, xattrPrefix)
		namespace, _, _ := strings.Cut(name, ".")
		switch {
		case strings.HasPrefix(key, "SCHILY.acl.") && strings.Contains(value, "mask::"):
			const note = "Skipped ACLs in text form, which `tar --acls` writes. To keep ACLs, create the archive with `tar --xattrs`."
			u.notes[note] = true
		case !isXattr:
		case namespace == "user" && kind != unix.S_IFREG && kind != unix.S_IFDIR:
			u.notes["Skipped user.* attributes of links and special files, where Linux allows none."] = true
		case u.ours, slices.Contains([]string{"user", "trusted", "security", "system"}, namespace):
			a.Xattrs[unescapeXattr.Replace(name)] = value
		default:
			u.notes["Skipped extended attributes that Linux does not support, such as those of macOS."] = true
		}
	}
	return a, nil
}
