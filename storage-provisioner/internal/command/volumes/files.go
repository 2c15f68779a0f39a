package volumes

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// StandardStream is the file name that stands for standard input or output.
const StandardStream = "-"

// `export --all` writes the first of these, and `export -A` the second.
const gzipSuffix, zstdSuffix = ".tar.gz", ".tar.zst"

// archiveSuffixes are those that `import --all` looks for.
var archiveSuffixes = []string{gzipSuffix, ".tgz", zstdSuffix, ".tar"}

// compressions goes by the extension of a file's name.
var compressions = map[string]string{".gz": archive.Gzip, ".tgz": archive.Gzip, ".zst": archive.Zstd}

// shortened is for a claim's name that does not fit in a file's name. No claim has the result as its name.
func shortened(claim string) string {
	return fmt.Sprintf("%.200s_%.8x", claim, sha256.Sum256([]byte(claim)))
}

func fileNameFor(claim, suffix string) string {
	if len(claim+suffix) > archive.MaxName {
		claim = shortened(claim)
	}
	return claim + suffix
}

// input is an archive in a file or on standard input.
type input struct {
	contents
	file *os.File
	done atomic.Int64
}

func (in *input) open(name string) (err error) {
	if in.file = os.Stdin; name != StandardStream {
		if in.file, err = os.Open(name); err != nil {
			return err
		}
	}
	var size int64 // unknown for a pipe
	if info, err := in.file.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	in.contents, err = openContents(in, func() relay.Progress {
		return relay.Progress{Done: in.done.Load(), Total: size}
	})
	if err != nil {
		_ = in.file.Close()
		return fmt.Errorf("%s cannot be imported: %w", in, err)
	}
	return nil
}

func (in *input) String() string { return text.Quote(in.file.Name()) }

func (in *input) Read(p []byte) (int, error) {
	n, err := in.file.Read(p)
	in.done.Add(int64(n))
	return n, err
}

// isFileWithData is false for a pipe, which a look at its start would use up.
func isFileWithData(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

// descriptionOfFile returns an empty description unless we wrote the file.
func descriptionOfFile(name string) *archive.Description {
	var in input
	if isFileWithData(name) && in.open(name) == nil {
		_ = in.file.Close()
	}
	return &in.Description
}

// checkSameClaim fails if a file has data, and is not an archive of the claim that is being exported.
func checkSameClaim(name string, exported *archive.Description) error {
	if !isFileWithData(name) || exported.UID != "" && descriptionOfFile(name).UID == exported.UID {
		return nil
	}
	return fmt.Errorf(
		"the existing file %s is the archive of another claim, by its UID, or of none; export to another place, or add --overwrite to replace the file",
		text.Quote(name))
}

// isStream is true of standard output, a device and a pipe, which can be written only once.
func isStream(name string) bool {
	info, err := os.Stat(name)
	return name == StandardStream || err == nil && !info.Mode().IsRegular()
}

// draft is a file that is yet to get its name. It is zero for a stream.
type draft struct{ temporary, name string }

// writeDraft writes a stream directly. The caller must call remove, also after an error.
func writeDraft(name string, stdout io.Writer, write func(io.Writer) error) (draft, error) {
	if name == StandardStream {
		return draft{}, write(stdout)
	} else if isStream(name) {
		file, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			return draft{}, err
		}
		return draft{}, cmp.Or(write(file), file.Close())
	} else if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	file, err := os.CreateTemp(filepath.Dir(name), ".export-*.partial")
	if err != nil {
		return draft{}, fmt.Errorf("cannot write %s: %w", text.Quote(name), errors.Unwrap(err))
	} else if err = write(file); err == nil {
		err = file.Sync()
	}
	return draft{file.Name(), name}, cmp.Or(err, file.Close())
}

func (d draft) remove() { _ = os.Remove(d.temporary) } // after publish, there is nothing to remove

func (d draft) publish() error {
	if d.name == "" {
		return nil
	} else if err := os.Rename(d.temporary, d.name); err != nil {
		return err
	}
	// An older backup may be removed next. Not every system can sync a directory.
	if directory, err := os.Open(filepath.Dir(d.name)); err == nil {
		_, _ = directory.Sync(), directory.Close()
	}
	return nil
}

// archiveEnd covers our checksum, tar's two blocks of zeros, and a part of the last entry.
const archiveEnd = 3*512 + 256

// copyWhole writes the end of an archive only once the input has ended without an error.
// What a pipe has received of a failed export is therefore a truncated archive, which import refuses.
func copyWhole(out io.Writer, input io.Reader) error {
	buffered := bufio.NewReaderSize(input, copyBuffer+archiveEnd)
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
