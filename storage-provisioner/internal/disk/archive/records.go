package archive

import (
	"archive/tar"
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// maxNotes limits the memory for notes, since a note can name a record.
const maxNotes = 50

// settledRecord matches, as KEY=VALUE, a record that needs no note. The key of a global header's record has "global "
// before it, because tar.Reader applies that to no entry.
var settledRecord = regexp.MustCompile(`^(` +
	// These change nothing in the tree. Owners go by number, and an ACL of three rules only repeats the mode.
	`(global )?(comment|(hdr)?charset|[ug]name|ctime|GNU.volume.label|LIBARCHIVE.creationtime)=|` +
	`SCHILY.(dev|devmajor|devminor|ino|nlink)=|SCHILY.acl.(default=|access=((user|group|other)::...[,\n]?){3})$|` +
	// These are applied.
	`(path|linkpath|size|[ug]id|[am]time|GNU.dumpdir)=|SCHILY\.xattr\.|` +
	`GNU.sparse.((name|size|realsize|numblocks|map)=|(major|minor)=[01]$))`)

// asXattr gives the key under which a tar may repeat a record in the form that is applied.
var asXattr = strings.NewReplacer(
	"LIBARCHIVE.xattr.", xattrPrefix, "SCHILY.acl.", xattrPrefix+"system.posix_acl_", "RHT.", xattrPrefix)

// skipped counts the entries that a note is about.
type skipped struct {
	first string // quoted
	count int
}

// skip notes that something of an entry is not applied.
func (r *reader) skip(header *tar.Header, what string) {
	if len(r.skipped) >= maxNotes && r.skipped[what].count == 0 {
		what = "more kinds of records than can be listed"
	}
	s := r.skipped[what]
	r.skipped[what] = skipped{cmp.Or(s.first, fmt.Sprintf("%.200q", header.Name)), s.count + 1}
}

func (r *reader) noteUnknownRecords(header *tar.Header) {
	for key, value := range header.PAXRecords {
		twin := asXattr.Replace(key)
		if _, isRepeated := header.PAXRecords[twin]; isRepeated && twin != key {
			continue
		} else if header.Typeflag == tar.TypeXGlobalHeader {
			key = "global " + key
		}
		if !settledRecord.MatchString(key + "=" + value) {
			r.skip(header, fmt.Sprintf("the record %.100q, which `storage-provisioner import --help` explains", key))
		}
	}
}

// checkAttributes fails for those that no filesystem takes.
func checkAttributes(header *tar.Header) error {
	const largestID = 1<<32 - 2
	if min(header.Uid, header.Gid) < 0 || int64(max(header.Uid, header.Gid)) > largestID {
		return invalidf("the owner of %.200q is not a valid ID", header.Name)
	}
	for key, value := range header.PAXRecords {
		if name, isXattr := strings.CutPrefix(key, xattrPrefix); isXattr && len(value) > safefs.MaxXattr {
			return invalidf(
				"the extended attribute %.100q of %.200q is larger than the 64 KiB that Linux allows; create the archive without it",
				name, header.Name)
		}
	}
	return nil
}
