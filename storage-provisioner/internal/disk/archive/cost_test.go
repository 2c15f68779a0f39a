//go:build linux

package archive

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// Reserve is called for each buffer that is written or found to hold zeros, and unpack fails after 2,000 calls.
// These holes would fill 33 million buffers.
func TestHolesCostNothing(t *testing.T) {
	needArchivers(t)
	const size = 8 << 40
	from, dir := t.TempDir(), t.TempDir()
	sh(t, from, "echo first >lastlog; truncate -s 4T lastlog; echo second >>lastlog; truncate -s 8T lastlog")
	inputs := map[string][]byte{"ours": pack(t, from)}
	for _, command := range []string{
		"tar -cSH gnu .", "tar -cSH oldgnu .", "tar -cSH pax --sparse-version=0.0 .",
		"tar -cSH pax --sparse-version=0.1 .",
		"tar -czSH pax --sparse-version=1.0 .", "bsdtar -cf - .",
	} {
		inputs[command] = sh(t, from, command)
	}
	for name, input := range inputs {
		_, err := unpack(t, dir, input)
		must(t, err)
		got := sh(t, dir+"/volume", "stat -c %s lastlog; head -c 6 lastlog; dd if=lastlog bs=1 skip=4T count=7")
		if string(got) != fmt.Sprint(size, "\nfirst\nsecond\n") || len(input) > 64<<10 {
			t.Errorf("%s: got %q from %d bytes", name, got, len(input))
		}
	}
}

// limitedWriter fails once it has been given more than room.
type limitedWriter struct {
	io.Writer
	room int
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.room -= len(p); w.room < 0 {
		return 0, errFull
	}
	return w.Writer.Write(p)
}

func TestTheLargestOfVeryManyHolesCostNothing(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	const pages, far = 2*maxHoles + 10, 4 << 40
	dir := t.TempDir()
	sandboxtest.Mount(t, "tmpfs", dir, "tmpfs", 0, "") // a disk takes many seconds for so many extents
	must(t, os.Mkdir(dir+"/from", 0o755))
	sparse, err := os.Create(dir + "/from/file")
	must(t, err)
	for i := int64(0); err == nil && i < pages; i++ {
		_, err = sparse.WriteAt([]byte{1}, 2*i*pageSize)
	}
	_, farErr := sparse.WriteAt([]byte("far"), far)
	parent, openErr := safefs.OpenRoot(dir)
	must(t, errors.Join(err, farErr, openErr, sparse.Truncate(2*far), sparse.Close()))
	defer parent.Close()
	reader, writer := io.Pipe()
	go func() {
		limited := &limitedWriter{writer, 2 * pages * pageSize}
		writer.CloseWithError(Pack(t.Context(), limited, parent, "from", Description{}, &safefs.Progress{}))
	}()
	calls := 0
	_, err = Unpack(reader, Target{Parent: parent, Name: "to", Reserve: func(safefs.Usage) error {
		if calls++; calls > 2*pages {
			return errFull
		}
		return nil
	}})
	must(t, err)
	sh(t, dir, fmt.Sprintf(
		"cmp -n %d from/file to/file; cmp -n 4096 -i %d from/file to/file", 2*pages*pageSize, int64(far)))
}

// capMemory lets the process map only so much more for its data. Past that, Go ends it.
func capMemory(t *testing.T, more uint64) {
	// Garbage is collected only near half of the cap, which is quicker than with any GOGC.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(int64(more / 2))
	var pages, ignored uint64
	status, err := os.ReadFile("/proc/self/statm")
	must(t, err)
	_, err = fmt.Sscan(string(status), &ignored, &ignored, &ignored, &ignored, &ignored, &pages)
	limit := pages*uint64(os.Getpagesize()) + more
	must(t, errors.Join(err, unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit})))
}

// nested streams an archive of directories, each inside the last. fill adds to the header of each.
func nested(count int, fill func(level int, header *tar.Header)) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		var err error
		out, path := tar.NewWriter(writer), "é" // such a name goes into the records
		for level := 0; level < count && err == nil; level++ {
			path += "d/"
			header := &tar.Header{Typeflag: tar.TypeDir, Name: path, Mode: 0o755, PAXRecords: map[string]string{}}
			fill(level, header)
			err = out.WriteHeader(header)
		}
		writer.CloseWithError(cmp.Or(err, out.Close()))
	}()
	return reader
}

// Each of these archives is small when gzipped, and has 150 MB in its headers.
func TestNoArchiveTakesMuchMemory(t *testing.T) {
	// An emulator ignores the cap, and the race detector's own memory would count against it.
	info, _ := debug.ReadBuildInfo()
	isRace := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if isRace || os.Getenv("STORE_TEST_EMULATOR") != "" || sandboxtest.RanAs(t, 0) {
		return
	}
	const levels = 150
	dir, large := t.TempDir(), strings.Repeat("x", 1_000_000)
	sandboxtest.Mount(t, "tmpfs", dir, "tmpfs", 0, "nr_inodes=1m") // ext4 has only 4 KiB for a file's attributes
	parent, err := safefs.OpenRoot(dir)
	must(t, err)
	defer parent.Close()
	attributes := func(level int, h *tar.Header) {
		for i := range 16 {
			h.PAXRecords[fmt.Sprint(xattrPrefix, "user.", level, ".", i)] = large[:62_000]
		}
	}
	hasAttributes := unix.Setxattr(dir, "user.test", nil, 0) == nil // since Linux 6.6
	capMemory(t, 96<<20)
	for name, c := range map[string]struct {
		fill    func(int, *tar.Header)
		refusal string
	}{
		"one attribute":   {func(_ int, h *tar.Header) { h.PAXRecords[xattrPrefix+"user.a"] = large }, "64 KiB"},
		"many attributes": {attributes, ""},
		"attributes of one directory": {func(level int, h *tar.Header) {
			attributes(level, h)
			h.Name = []string{"a/", "b/", "a/c/"}[level%3]
		}, ""},

		"a name beside a link's target": {func(_ int, h *tar.Header) { h.Linkname = large }, ""},
		"unknown records": {func(level int, h *tar.Header) {
			h.PAXRecords[fmt.Sprint(level, large)] = "1"
		}, ""},
	} {
		if strings.Contains(name, "attributes") && !hasAttributes {
			continue
		}
		input := nested(levels, c.fill)
		notes, err := Unpack(input,
			Target{Parent: parent, Name: "to", Reserve: func(safefs.Usage) error { return nil }})
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) ||
			len(notes) > maxNotes+2 {
			t.Fatalf("%s: got %d notes and %v", name, len(notes), err)
		}
		// What was imported must not take the memory later, and a volume's own archive must be accepted.
		switch name {
		case "many attributes":
			copyBothWays(t, parent, "to", func(err error) { must(t, err) })
		case "attributes of one directory":
			copyBothWays(t, parent, "to", func(err error) {
				if !errors.Is(err, safefs.ErrUncopyable) || !strings.Contains(err.Error(), "1 MiB") {
					t.Fatalf("got %v", err)
				}
			})
		}
		must(t, errors.Join(input.Close(), os.RemoveAll(dir+"/to")))
	}

	// Each open directory keeps its whole path.
	deep := strings.Repeat(strings.Repeat("d", MaxName)+"/", 120) + strings.Repeat("d/", safefs.MaxCopyDepth-120)
	_, err = Unpack(bytes.NewReader(build(t, file(deep+"a", "x"), link(tar.TypeLink, deep+"b", deep+"a"))),
		Target{Parent: parent, Name: "deep", Reserve: func(safefs.Usage) error { return nil }})
	must(t, err)

	// The command keeps the start of a file while it looks for the first entry.
	header := build(t, tar.Header{Name: "a", PAXRecords: map[string]string{commentKey: large}})
	var headers []io.Reader
	for range levels {
		headers = append(headers, bytes.NewReader(header[:len(header)-3*blockSize]))
	}
	if _, _, err := Open(io.MultiReader(headers...)); !errors.As(err, new(InvalidError)) {
		t.Fatalf("got %v", err)
	}
}

// copyBothWays is eachCopy for a tree that is too large to keep.
func copyBothWays(t *testing.T, parent safefs.Dir, name string, check func(error)) {
	copier := safefs.Copier{
		From: parent, Name: name, Live: true, Progress: &safefs.Progress{}, Links: parent, Step: func() {},
	}
	_, _, err := copier.Watch(t.Context())
	must(t, err)
	check(copier.CopyTree(t.Context(), parent, "copy"))
	must(t, os.RemoveAll(parent.Path("copy")))
	reader, writer := io.Pipe()
	go func() {
		writer.CloseWithError(Pack(t.Context(), writer, parent, name, Description{}, &safefs.Progress{}))
	}()
	_, err = Unpack(reader, Target{Parent: parent, Name: "copy", Reserve: func(safefs.Usage) error { return nil }})
	check(err)
	must(t, os.RemoveAll(parent.Path("copy")))
}
