//go:build linux

package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Target is where an archive is unpacked. No other process may be able to reach it.
type Target struct {
	Options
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
	*reader

	levels       []level // the open directories, from the top down
	inheritsACLs bool    // some directory has a default ACL
}

// Unpack reads a plain or compressed tar archive to its end. The notes say, in whole sentences, what it has left out,
// and whether the archive seems to need StripComponents. After an error, the caller must remove the target.
func Unpack(input io.Reader, to Target) (notes []string, err error) {
	u := &unpacker{Target: to, reader: &reader{options: to.Options, block: to.Block}}
	defer func() {
		for _, open := range u.levels {
			open.Close()
		}
	}()
	if !u.Block {
		if err := u.enter(u.Name, false); err != nil {
			return nil, err
		}
		u.levels[0].RemoveACLs()
	}
	if notes, err = u.readAll(input, u.unpackEntry); err != nil {
		return nil, err
	} else if !u.Block && u.StripComponents == 0 && !u.ours {
		if below := soleDirectory(u.levels[0].Dir); below != "" {
			notes = append(notes, fmt.Sprintf(
				"Everything lies in the directory %.200q. To have its contents at the top of the volume, import again with --replace --strip-components %d.",
				below, strings.Count(below, "/")+u.leadingDots))
		}
	}
	return notes, u.leaveTo(0)
}

// commonXattr matches the attributes that, unlike system.nfs4_acl, do not belong to one kind of filesystem.
var commonXattr = regexp.MustCompile(`^(user\.|trusted\.|security\.|system\.posix_acl_)`)

// attributesOf takes the bits of the entry's type.
func (u *unpacker) attributesOf(header *tar.Header, kind uint32) (a safefs.Attributes, err error) {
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
	if u.inheritsACLs && kind != unix.S_IFLNK { // an empty value removes what the entry inherits
		a.Xattrs[safefs.AccessACL], a.Xattrs[safefs.DefaultACL] = "", ""
	}
	for key, value := range header.PAXRecords {
		switch name, isXattr := strings.CutPrefix(key, xattrPrefix); {
		case !isXattr:
		case u.skipsXattr(name, kind):
			u.skip(header, fmt.Sprintf("the extended attribute %.100q, which the volume does not support", name))
		default:
			a.Xattrs[unescapeXattr.Replace(name)] = value
		}
	}
	return a, nil
}

func (u *unpacker) skipsXattr(name string, kind uint32) bool {
	if !u.MaySkip || commonXattr.MatchString(name) {
		return strings.HasPrefix(name, "user.") && kind != unix.S_IFREG && kind != unix.S_IFDIR
	}
	_, err := unix.Fgetxattr(u.Parent.FD, name, nil)
	return errors.Is(err, unix.EOPNOTSUPP)
}
