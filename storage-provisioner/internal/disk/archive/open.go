package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"io"
)

const (
	gzipMagic = "\x1f\x8b"
	// maxStart is more than any tar writes before an entry's data. A file could repeat headers without end.
	maxStart = 8 << 20
)

// otherFormats says what users give in place of a tar archive, by the first bytes.
var otherFormats = map[string]string{
	"PK\x03\x04":       "a zip file; unpack it, and pack the files with tar",
	"7z\xbc\xaf":       "a 7-Zip file; unpack it, and pack the files with tar",
	"Rar!":             "a RAR file; unpack it, and pack the files with tar",
	"0707":             "a cpio archive; unpack it, and pack the files with tar",
	"\xfd7zXZ":         "compressed with xz; pipe `xz -dc FILE` into `import -f -`",
	"\x28\xb5\x2f\xfd": "compressed with zstd; pipe `zstd -dc FILE` into `import -f -`",
	"BZh":              "compressed with bzip2; pipe `bzip2 -dc FILE` into `import -f -`",
	"\x04\x22\x4d\x18": "compressed with lz4; pipe `lz4 -dc FILE` into `import -f -`",
	gzipMagic:          "compressed with gzip twice; pipe `gzip -dc FILE` into `import -f -`",
	"PGDMP":            "a PostgreSQL dump; load it with pg_restore",
	"SQLite format 3":  "an SQLite database; pack it with tar",
	"QFI\xfb":          "a qcow2 disk image; convert it to a raw image, and pack the raw image with tar",
}

// Open checks that an input is a tar archive, plain or gzipped. It returns the whole plain archive,
// and its description, which is nil unless we wrote the archive.
func Open(input io.Reader) (plain io.Reader, description *Description, err error) {
	buffered := bufio.NewReaderSize(input, bufferSize)
	if magic, _ := buffered.Peek(len(gzipMagic)); string(magic) == gzipMagic {
		buffered = bufio.NewReaderSize(&gunzipper{input: buffered}, bufferSize)
	}
	var start bytes.Buffer
	header, err := tar.NewReader(io.TeeReader(endless{io.LimitReader(buffered, maxStart)}, &start)).Next()
	if err == nil {
		description, err = descriptionIn(header)
		return io.MultiReader(&start, buffered), description, err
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
		err = InvalidError("the file is not a tar archive, either plain or gzipped")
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

// gunzipper reads one gzip member after another. Unlike gzip.Reader, it accepts the zeros with which bsdtar pads its
// output.
type gunzipper struct {
	input    *bufio.Reader
	member   gzip.Reader
	inMember bool
}

func (g *gunzipper) Read(p []byte) (n int, err error) {
	if !g.inMember {
		for next := byte(0); next == 0; {
			if next, err = g.input.ReadByte(); err != nil {
				return 0, err
			}
		}
		if err = errors.Join(g.input.UnreadByte(), g.member.Reset(g.input)); err != nil {
			return 0, explainGzip(err)
		}
		g.member.Multistream(false)
	}
	n, err = g.member.Read(p)
	if g.inMember = !errors.Is(err, io.EOF); !g.inMember {
		return n, nil
	}
	return n, explainGzip(err)
}

func explainGzip(err error) error {
	_, damaged := errors.AsType[flate.CorruptInputError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return InvalidError("the file is truncated: its gzip data is incomplete")
	case damaged, errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader):
		return InvalidError("the file is corrupt: its gzip data is damaged")
	}
	return err
}
