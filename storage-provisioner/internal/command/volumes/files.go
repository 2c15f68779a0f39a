package volumes

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// StandardStream is the file name that stands for standard input or output.
const StandardStream = "-"

// archiveSuffixes are those that `import --all` looks for. `export --all` uses the first.
var archiveSuffixes = []string{".tar.gz", ".tgz", ".tar"}

// input is an archive that has been opened.
type input struct {
	name        string
	plain       io.Reader
	description *archive.Description // nil unless we wrote it
	file        *os.File
	size        int64 // 0 for a pipe
	done        atomic.Int64
}

func openInput(ctx context.Context, name string) (in *input, err error) {
	in = &input{name: name, file: os.Stdin}
	opened := make(chan error, 1)
	// Opening a pipe can wait for any length of time, and Ctrl-C must end that.
	go func() { opened <- in.open() }()
	select {
	case err = <-opened:
		return in, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (in *input) open() (err error) {
	if in.name != StandardStream {
		if in.file, err = os.Open(in.name); err != nil {
			return err
		}
	}
	if info, err := in.file.Stat(); err == nil && info.Mode().IsRegular() {
		in.size = info.Size()
	}
	if in.plain, in.description, err = archive.Open(in); err != nil {
		in.close()
		return fmt.Errorf("%s cannot be imported: %w", in, err)
	}
	return nil
}

func (in *input) String() string {
	if in.name == StandardStream {
		return "standard input"
	}
	return text.Quote(in.name)
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.file.Read(p)
	in.done.Add(int64(n))
	return n, err
}

func (in *input) progress() relay.Progress {
	return relay.Progress{Done: in.done.Load(), Total: in.size}
}

func (in *input) close() { _ = in.file.Close() }

// descriptionOfFile returns an empty description unless a regular file is an archive of ours.
func descriptionOfFile(name string) *archive.Description {
	in := input{name: name}
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() && in.open() == nil {
		in.close()
	}
	return cmp.Or(in.description, &archive.Description{})
}

// checkSameClaim fails if a file has data, and is not an archive of the claim that is being exported.
func checkSameClaim(name string, exported *archive.Description) error {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil //nolint:nilerr // there is no file to lose
	}
	earlier, what := descriptionOfFile(name), "does not say which claim it is an archive of"
	if earlier.UID != "" && earlier.UID == exported.UID {
		return nil
	} else if earlier.UID != "" {
		what = fmt.Sprintf("is the archive of another claim, %s with the UID %s",
			text.Quote(earlier.Namespace+"/"+earlier.Name), text.Quote(earlier.UID))
	}
	return fmt.Errorf("the existing file %s %s; export to another place, or add --overwrite to replace the file",
		text.Quote(name), what)
}

// writeFile gives a file its name only once write has succeeded, and mayReplace has then allowed that.
// A device or a pipe is written directly.
func writeFile(name string, write func(io.Writer) error, mayReplace func() error) error {
	if lower := strings.ToLower(name); strings.HasSuffix(lower, ".gz") || strings.HasSuffix(lower, ".tgz") {
		write = gzipped(write)
	}
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return cmp.Or(write(file), file.Close())
	} else if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	file, err := os.CreateTemp(filepath.Dir(name), ".export-*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", text.Quote(name), errors.Unwrap(err))
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = mayReplace()
	}
	if err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// gzipped uses the fastest level. The default level takes several times as long, and saves about a tenth.
func gzipped(write func(io.Writer) error) func(io.Writer) error {
	return func(out io.Writer) error {
		buffered := bufio.NewWriterSize(out, copyBuffer)
		compressor, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // only an invalid level fails
		if err := write(compressor); err != nil {
			return err
		}
		return cmp.Or(compressor.Close(), buffered.Flush())
	}
}

// archiveEnd covers our checksum, tar's two blocks of zeros, and a part of the last entry.
const archiveEnd = 3*512 + 256

// copyWhole writes the end of an archive only once the input has ended without an error.
// What a pipe has received of a failed export is therefore a truncated archive, which import refuses.
func copyWhole(out io.Writer, plain io.Reader) error {
	buffered := bufio.NewReaderSize(plain, copyBuffer+archiveEnd)
	for {
		ahead, err := buffered.Peek(buffered.Size())
		if errors.Is(err, io.EOF) {
			_, err = out.Write(ahead)
			return err
		} else if err != nil {
			return err
		} else if _, err := out.Write(ahead[:copyBuffer]); err != nil {
			return err
		}
		_, _ = buffered.Discard(copyBuffer) // the buffer has that much
	}
}
