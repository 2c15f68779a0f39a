package archive

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/klauspost/pgzip"
)

// The kinds of compression, besides "" for none.
const (
	Gzip = "gzip"
	Zstd = "zstd"
)

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
	// pzstd begins its files with a frame that readers skip.
	skippableMagic = "\x50\x2a\x4d\x18"

	// blocksAtOnce bounds the cores and the memory that compression takes, however many cores a node has.
	blocksAtOnce = 2
	// gzipLevel is the fastest whose archives stay within a tenth of those of the program gzip.
	gzipLevel = 4
	// A larger window saves little, and every reader would need that much memory.
	zstdWindow = 1 << 20
	// maxZstdWindow bounds the memory that an archive can ask of an agent. The program zstd needs more only with --long
	// or --ultra.
	maxZstdWindow = 32 << 20
)

// Compress gives write a writer that compresses to output. The libraries fail only for invalid settings.
func Compress(output io.Writer, kind string, write func(io.Writer) error) error {
	var compressor io.WriteCloser
	switch kind {
	case Gzip:
		parallel, _ := pgzip.NewWriterLevel(output, gzipLevel)
		compressor, _ = parallel, parallel.SetConcurrency(bufferSize, blocksAtOnce)
	case Zstd:
		compressor, _ = zstd.NewWriter(output, zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderConcurrency(blocksAtOnce), zstd.WithWindowSize(zstdWindow))
	default:
		return write(output)
	}
	return cmp.Or(write(compressor), compressor.Close())
}

// decompressor reads ahead of its caller until Close.
type decompressor struct {
	plain io.Reader
	kind  string
	Close func()
}

// decompress tells the kind of compression by the first bytes.
func decompress(input io.Reader) decompressor {
	buffered := bufio.NewReaderSize(marking{input}, bufferSize/4)
	switch magic, _ := buffered.Peek(len(zstdMagic)); {
	case strings.HasPrefix(string(magic), gzipMagic):
		members := &gunzipper{input: buffered}
		return decompressor{members, Gzip, func() { _ = members.member.Close() }}
	case string(magic) == zstdMagic, string(magic) == skippableMagic:
		frames, _ := zstd.NewReader(buffered,
			zstd.WithDecoderConcurrency(blocksAtOnce), zstd.WithDecoderMaxWindow(maxZstdWindow))
		return decompressor{frames, Zstd, frames.Close}
	}
	return decompressor{buffered, "", func() {}}
}

func (d decompressor) Read(p []byte) (int, error) {
	n, err := d.plain.Read(p)
	switch ofInput, isOfInput := errors.AsType[inputError](err); {
	case err == nil, errors.Is(err, io.EOF):
	case isOfInput:
		err = ofInput.error
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = invalidf("the file is truncated: its %s data is incomplete", d.kind)
	case errors.Is(err, zstd.ErrWindowSizeExceeded):
		err = InvalidError(
			"the file needs more than 32 MiB of memory; pipe `zstd -dc --long=31 FILE` into `import -f -`")
	default:
		err = invalidf("the file is corrupt: its %s data is damaged", d.kind)
	}
	return n, err
}

// inputError tells a failure to read from damage, for which zstd has no type of error.
type inputError struct{ error }

type marking struct{ io.Reader }

func (m marking) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = inputError{err}
	}
	return n, err
}

// gunzipper reads one gzip member after another. Unlike pgzip.Reader, it accepts the zeros with which bsdtar pads its
// output.
type gunzipper struct {
	input    *bufio.Reader
	member   pgzip.Reader
	inMember bool
}

func (g *gunzipper) Read(p []byte) (n int, err error) {
	if !g.inMember {
		for next := byte(0); next == 0; {
			if next, err = g.input.ReadByte(); err != nil {
				return 0, err
			}
		}
		if err = cmp.Or(g.input.UnreadByte(), g.member.Reset(g.input)); err != nil {
			return 0, err
		}
		g.member.Multistream(false)
	}
	n, err = g.member.Read(p)
	if g.inMember = !errors.Is(err, io.EOF); !g.inMember {
		return n, nil
	}
	return n, err
}
