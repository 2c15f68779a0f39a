// Package archive writes a volume's contents as a tar archive, and unpacks an untrusted archive.
// docs/design.md describes the format.
package archive

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"hash"
	"hash/crc32"
	"strings"
)

// The limits on an archive. Those on depth and on attributes are in safefs.
const (
	MaxEntries = 100_000_000
	MaxPath    = 32 << 10 // in bytes
	MaxName    = 255      // of one element of a path, in bytes
)

const (
	formatVersion = 1
	blockSize     = 512
	bufferSize    = 256 << 10

	// Our own data is in comment records, which are the only ones that every tar ignores in silence.
	commentKey        = "comment"
	descriptionPrefix = "storage-provisioner "
	socketComment     = "storage-provisioner socket"

	xattrPrefix = "SCHILY.xattr."
	// imageName is the one file in the archive of a raw block volume.
	imageName = "volume.img"
)

// GNU tar escapes these two characters in the name of an extended attribute.
var (
	escapeXattr   = strings.NewReplacer("%", "%25", "=", "%3D")
	unescapeXattr = strings.NewReplacer("%25", "%", "%3D", "=")
)

// Description is what an archive of ours says about the claim that it was exported from.
type Description struct {
	Version     int               `json:"version"`
	Namespace   string            `json:"namespace,omitempty"`
	Name        string            `json:"name,omitempty"`
	UID         string            `json:"uid,omitempty"`
	Size        string            `json:"size,omitempty"`
	Class       string            `json:"class,omitempty"`
	AccessModes []string          `json:"accessModes,omitempty"`
	Node        string            `json:"node,omitempty"`
	Unit        string            `json:"unit,omitempty"`   // the first of the claims that shared a pod with it
	Moment      string            `json:"moment,omitempty"` // the same for archives that were written together
	Block       bool              `json:"block,omitempty"`  // the archive holds one image file
	Retain      bool              `json:"retain,omitempty"` // the PV had the policy Retain
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`

	// These are as in a volume's record.
	CloneOf           string      `json:"cloneOf,omitempty"`
	ClassInAnnotation bool        `json:"classInAnnotation,omitempty"`
	DataSourceRef     *DataSource `json:"dataSourceRef,omitempty"`

	// What the contents took of their disk.
	Bytes  int64 `json:"bytes"`
	Inodes int64 `json:"inodes"`
}

// DataSource has the fields of a claim's dataSourceRef, and is encoded as Kubernetes encodes that.
type DataSource struct {
	APIGroup  *string `json:"apiGroup"`
	Kind      string  `json:"kind"`
	Name      string  `json:"name"`
	Namespace *string `json:"namespace,omitempty"`
}

// InvalidError says why an archive is refused. Its text is a clause about the archive.
type InvalidError string

func (e InvalidError) Error() string { return string(e) }

func invalidf(format string, args ...any) error { return InvalidError(fmt.Sprintf(format, args...)) }

const (
	cureForPieces = "unpack all the pieces with tar, and pack the files into one archive"

	errTruncated = InvalidError(
		"the file is truncated; if it is a piece of a split or multi-volume archive, " + cureForPieces)
)

// explainRead turns the errors of the tar reader into an InvalidError.
func explainRead(err error) error {
	switch {
	case err == nil, !strings.HasPrefix(err.Error(), "archive/tar: "): // those about sparse files are not exported
		return err
	case strings.HasSuffix(err.Error(), "too long"):
		return InvalidError(
			"an entry has more than 1 MiB of extended attributes and other records, or a list of holes of that size; remove the attributes, or create the archive without --sparse and --listed-incremental")
	}
	return invalidf("the file is corrupt: %v", err)
}

// descriptionIn returns nil if a header is not our description.
func descriptionIn(header *tar.Header) (*Description, error) {
	encoded, ours := strings.CutPrefix(header.PAXRecords[commentKey], descriptionPrefix)
	if !ours || header.Typeflag != tar.TypeXGlobalHeader {
		return nil, nil
	}
	var description Description
	switch err := json.Unmarshal([]byte(encoded), &description); {
	case description.Version > formatVersion:
		return nil, invalidf(
			"a newer storage-provisioner wrote the file, in format %d; upgrade storage-provisioner to read it",
			description.Version)
	case err != nil, description.Bytes < 0, description.Inodes < 0:
		return nil, InvalidError("the file is corrupt: its description of the claim is damaged")
	}
	return &description, nil
}

func newChecksum() hash.Hash32 { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }

// trailer returns the block that follows the end of an archive of ours. No tar reads that far.
func trailer(checksum hash.Hash32) []byte {
	block := make([]byte, blockSize)
	copy(block, fmt.Sprintf("storage-provisioner crc32c %08x\n", checksum.Sum32()))
	return block
}
