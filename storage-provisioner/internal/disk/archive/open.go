package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
)

// maxStart is more than any tar writes before an entry's data. A file could repeat headers without end.
const maxStart = 8 << 20

// otherFormats says what users give in place of a tar archive, by the first bytes.
var otherFormats = map[string]string{
	"PK\x03\x04":       "a zip file; unpack it, and pack the files with tar",
	"7z\xbc\xaf":       "a 7-Zip file; unpack it, and pack the files with tar",
	"Rar!":             "a RAR file; unpack it, and pack the files with tar",
	"0707":             "a cpio archive; unpack it, and pack the files with tar",
	"\xfd7zXZ":         "compressed with xz; pipe `xz -dc FILE` into `import -f -`",
	"BZh":              "compressed with bzip2; pipe `bzip2 -dc FILE` into `import -f -`",
	"\x04\x22\x4d\x18": "compressed with lz4; pipe `lz4 -dc FILE` into `import -f -`",
	gzipMagic:          "compressed twice; unpack the outer layer, and import the result",
	zstdMagic:          "compressed twice; unpack the outer layer, and import the result",
	"PGDMP":            "a PostgreSQL dump; load it with pg_restore",
	"SQLite format 3":  "an SQLite database; pack it with tar",
	"QFI\xfb":          "a qcow2 disk image; convert it to a raw image, and pack the raw image with tar",
}

// Open checks that an input is a tar archive, plain or compressed. It returns the whole input as it is,
// and the archive's description, which is nil unless we wrote the archive.
func Open(input io.Reader) (whole io.Reader, description *Description, err error) {
	var consumed, start bytes.Buffer
	plain := decompress(io.TeeReader(io.LimitReader(input, 2*maxStart), &consumed))
	header, err := tar.NewReader(io.TeeReader(endless{io.LimitReader(plain, maxStart)}, &start)).Next()
	if plain.Close(); err == nil {
		description, err = descriptionIn(header)
		return io.MultiReader(&consumed, input), description, err
	}
	for magic, format := range otherFormats {
		if bytes.HasPrefix(start.Bytes(), []byte(magic)) {
			return nil, nil, InvalidError("the file is " + format)
		}
	}
	switch isCut := errors.Is(err, errTruncated); {
	case errors.Is(err, io.EOF), isCut && start.Len() == 0:
		err = InvalidError("the file is empty")
	case start.Len() <= blockSize && (isCut || errors.Is(err, tar.ErrHeader)):
		err = InvalidError("the file is not a tar archive, either plain or compressed with gzip or zstd")
	}
	return nil, nil, explainRead(err)
}

// endless turns the end of the input into an error. The tar reader then returns io.EOF only at the
// marker that ends an archive, and not also for an archive that is cut between two entries.
// It fills each buffer, so that a file's data arrives in whole pages.
type endless struct{ io.Reader }

func (e endless) Read(p []byte) (int, error) {
	n, err := io.ReadFull(e.Reader, p)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errTruncated
	}
	return n, err
}
