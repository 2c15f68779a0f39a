//go:build linux

package archive

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var errFull = errors.New("the test's disk is full")

// unpack does what import does, into dir/volume. It fails the test if anything beside that has changed.
func unpack(t testing.TB, dir string, input []byte) (notes []string, err error) {
	return unpackWith(t, dir, input, Options{MaySkip: true})
}

func unpackWith(t testing.TB, dir string, input []byte, options Options) (notes []string, err error) {
	parent, err := safefs.OpenRoot(dir)
	must(t, err)
	defer parent.Close()
	var before, after unix.Stat_t
	must(t,
		errors.Join(parent.RemoveTree(context.Background(), "volume", func() {}),
			os.WriteFile(dir+"/secret", []byte("secret"), 0o600), unix.Stat(dir+"/secret", &before)))
	plain, _, err := Open(bytes.NewReader(input))
	if calls := 0; err == nil {
		notes, err = Unpack(plain, Target{
			Options: options, Parent: parent, Name: "volume", Mode: 0o777, UID: -1, GID: -1,
			Reserve: func(safefs.Usage) error {
				if calls++; calls > 2000 {
					return errFull
				}
				return nil
			},
		})
	}
	wantCheckToAgree(t, input, options, err)
	names, listErr := parent.Names()
	if must(t, errors.Join(listErr, unix.Stat(dir+"/secret", &after))); before != after || len(names) > 2 {
		t.Fatalf("the archive has left the volume: %q, %+v", names, after)
	}
	return notes, err
}

// needsDisk matches the refusals that only Unpack can make.
var needsDisk = regexp.MustCompile(`goes through a link|not an earlier file|both a directory and|the other is not`)

// wantCheckToAgree takes the result of unpacking an archive.
func wantCheckToAgree(t testing.TB, input []byte, options Options, want error) {
	plain, _, err := Open(bytes.NewReader(input))
	if err == nil {
		_, err = Check(plain, options)
	}
	invalid, isInvalid := errors.AsType[InvalidError](want)
	if want == nil && err != nil || isInvalid && err == nil && !needsDisk.MatchString(string(invalid)) {
		t.Fatalf("Check gives %v, and Unpack %v", err, want)
	}
}

func TestCheckTakesTheKindOfVolumeFromTheArchive(t *testing.T) {
	parent, err := safefs.OpenRoot(t.TempDir())
	must(t, errors.Join(err, parent.WriteFile("image", []byte("data"))))
	defer parent.Close()
	var packed bytes.Buffer
	must(t, Pack(t.Context(), &packed, parent, "image", Description{Block: true}, &safefs.Progress{}))
	_, err = Check(&packed, Options{})
	must(t, err)
}

// build writes entries with the test's own owner. A regular file holds its Linkname.
func build(t testing.TB, headers ...tar.Header) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, header := range headers {
		var contents string
		if header.Typeflag == 0 {
			contents, header.Linkname, header.Size = header.Linkname, "", int64(len(header.Linkname))
		}
		header.Mode, header.Uid, header.Gid = cmp.Or(header.Mode, 0o755), os.Getuid(), os.Getgid()
		must(t, writer.WriteHeader(&header))
		_, err := io.WriteString(writer, contents)
		must(t, err)
	}
	must(t, writer.Close())
	return out.Bytes()
}

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

func file(name, contents string) tar.Header { return link(0, name, contents) }

func gzipped(t testing.TB, data []byte) []byte {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, err := writer.Write(data)
	must(t, errors.Join(err, writer.Close()))
	return out.Bytes()
}

// ours returns a small archive from Pack.
func ours(t testing.TB) []byte {
	dir := t.TempDir()
	must(t,
		errors.Join(os.MkdirAll(dir+"/volume/sub", 0o755), os.WriteFile(dir+"/volume/sub/file", []byte("data"), 0o644),
			os.Truncate(dir+"/volume/sub/file", 64<<10)))
	return pack(t, dir+"/volume")
}

func pack(t testing.TB, tree string) []byte {
	parent, err := safefs.OpenRoot(filepath.Dir(tree))
	must(t, err)
	defer parent.Close()
	var out bytes.Buffer
	must(t, Pack(context.Background(), &out, parent, filepath.Base(tree), Description{Name: "db"}, &safefs.Progress{}))
	return out.Bytes()
}

func wantContents(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("%s holds %.40q (%v), want %.40q", path, got, err, want)
	}
}

func TestWhatMacOSAddsIsLeftOut(t *testing.T) {
	dir, data := t.TempDir(), file("./data", "data")
	data.PAXRecords = map[string]string{
		"SCHILY.xattr.com.apple.quarantine": "x", "LIBARCHIVE.xattr.com.apple.quarantine": "eA",
	}
	notes, err := unpack(t, dir,
		build(t, file("._.", appleDoubleMagic+"x"), file("./._data", appleDoubleMagic+"x"), data,
			file("._mine", "not the Finder's")))
	entries, listErr := os.ReadDir(dir + "/volume")
	if must(t, errors.Join(err, listErr)); len(notes) != 2 || len(entries) != 2 {
		t.Fatalf("got %q and %v", notes, entries)
	}
	wantContents(t, dir+"/volume/._mine", "not the Finder's")
}

func TestLaterEntriesReplaceEarlierOnesAndFollowNoLink(t *testing.T) {
	dir, folder := t.TempDir(), tar.Header{Typeflag: tar.TypeDir, Name: "b/", Mode: 0o750, ModTime: time.Unix(1e9, 0)}
	_, err := unpack(t, dir,
		build(t, link(tar.TypeSymlink, "a", "../secret"), link(tar.TypeSymlink, "b", ".."), folder, file("a", "mine"),
			link(tar.TypeLink, "a", "./a"), file("b/secret", "mine")))
	info, statErr := os.Lstat(dir + "/volume/b")
	if must(t, errors.Join(err, statErr)); info.Mode() != os.ModeDir|0o750 || info.ModTime().Unix() != 1e9 {
		t.Fatalf("got %v at %v", info.Mode(), info.ModTime())
	}
	wantContents(t, dir+"/volume/a", "mine")
	wantContents(t, dir+"/volume/b/secret", "mine")
}

// rawHeader returns a header that tar.Writer refuses to write.
func rawHeader(t testing.TB, kind byte, size int) []byte {
	block := build(t, file("a", ""))[:blockSize]
	block[156] = kind
	copy(block[124:], fmt.Sprintf("%011o", size))
	repairChecksum(block)
	return block
}

func repairChecksum(block []byte) {
	sum := 0
	copy(block[148:], "        ")
	for _, b := range block {
		sum += int(b)
	}
	copy(block[148:], fmt.Sprintf("%06o\x00", sum))
}

func badArchives(t testing.TB) map[string][][]byte {
	whole := build(t, file("a", "x"))
	zipped := gzipped(t, whole)
	return map[string][][]byte{
		"points outside the volume": {
			build(t, file("../secret", "x")), build(t, file("a/../../secret", "x")), build(t, file("/../secret", "x")),
			build(t, link(tar.TypeLink, "a", "../secret")),
		},
		"goes through a link": {
			build(t, link(tar.TypeSymlink, "up", ".."), file("up/secret", "x")),
			build(t, link(tar.TypeSymlink, "up", ".."), link(tar.TypeLink, "a", "up/secret")),
		},
		"not an earlier file": {build(t, link(tar.TypeLink, "a", "missing")),
			build(t, link(tar.TypeLink, "a", "a")), build(t, file("d/f", "x"), link(tar.TypeLink, "a", "d"))},
		"is the volume's top directory": {build(t, link(tar.TypeSymlink, ".", ".."))},
		"has no target":                 {build(t, link(tar.TypeSymlink, "a", ""))},
		"both a directory and a":        {build(t, file("d/f", "x"), file("d", "x"))},
		"nested more than":              {build(t, file(strings.Repeat("d/", safefs.MaxCopyDepth+1)+"f", "x"))},
		"longer than": {build(t, file(strings.Repeat("f", MaxName+1), "x")),
			build(t, file(strings.Repeat(strings.Repeat("d", 200)+"/", 200)+"f", "x"))},
		"more than 1 MiB": {
			slices.Concat(rawHeader(t, 'x', 2<<20), bytes.Repeat([]byte("x"), 2<<20)),
		},
		"cannot be unpacked":                {build(t, link('Z', "a", ""))},
		"data after the end of the archive": {slices.Concat(whole, whole), slices.Concat(zipped, zipped)},
		"gzip data is damaged": {slices.Concat(zipped[:len(zipped)-8], []byte("12345678")),
			slices.Concat(zipped, []byte("and some other text"))},
		"the file is empty":    {nil, build(t), gzipped(t, nil)},
		"not a tar archive":    {[]byte("select 1;"), []byte(strings.Repeat("select 1;\n", 100))},
		"compressed with xz":   {[]byte("\xfd7zXZ...")},
		"compressed twice":     {gzipped(t, zipped), compressed(t, Zstd, zipped)},
		"zstd data is damaged": {slices.Concat(compressed(t, Zstd, whole), []byte("and some other text"))},
		"more than 32 MiB":     {[]byte(zstdMagic + "\x00\x80\x01\x00\x00")},
		"a PostgreSQL dump":    {gzipped(t, []byte("PGDMP..."))},
		"a newer storage-":     {bytes.Replace(ours(t), []byte(`"version":1`), []byte(`"version":2`), 1)},
	}
}

func TestBadArchivesAreRefusedWithTheirCause(t *testing.T) {
	dir := t.TempDir()
	for want, inputs := range badArchives(t) {
		for i, input := range inputs {
			_, err := unpack(t, dir, input)
			if invalid, _ := errors.AsType[InvalidError](err); !strings.Contains(string(invalid), want) {
				t.Errorf("%s, %d: got %v", want, i, err)
			}
		}
	}
}

func TestNoPartOfAnArchivePassesForTheWhole(t *testing.T) {
	dir, foreign := t.TempDir(), build(t, file("a", "x"), file("b", strings.Repeat("x", 512)))
	for name, whole := range map[string][]byte{
		"ours": ours(t), "foreign": foreign, "gzipped": gzipped(t, foreign),
		"zstd": compressed(t, Zstd, foreign),
	} {
		_, err := unpack(t, dir, whole)
		must(t, err)
		for length := range len(whole) {
			// Most of a plain archive is cut only around the ends of its blocks.
			if len(whole)%blockSize == 0 && (length+1)%blockSize > 2 {
				continue
			} else if _, err := unpack(t, dir, whole[:length]); !errors.As(err, new(InvalidError)) {
				t.Fatalf("%s, cut to %d of %d bytes: got %v", name, length, len(whole), err)
			}
		}
	}
}

func TestDamageAnywhereInOurArchiveIsNoticed(t *testing.T) {
	dir, whole := t.TempDir(), ours(t)
	for at := 0; at < len(whole); at += 23 {
		damaged := bytes.Clone(whole)
		damaged[at] ^= 1
		if _, err := unpack(t, dir, damaged); err == nil {
			t.Fatalf("a change of byte %d was not noticed", at)
		}
	}
}

func TestAnImageTakesExactlyOneFileThatFits(t *testing.T) {
	dir := t.TempDir()
	parent, err := safefs.OpenRoot(dir)
	must(t, err)
	defer parent.Close()
	for _, c := range []struct {
		input []byte
		want  error
	}{
		{build(t, link(tar.TypeDir, "./", ""), file("disk.img", "12345678")), nil},
		{build(t, file("disk.img", "123456789")), ErrTooLarge},
		{build(t, file("a", "1"), file("b", "2")), errNotOneImage},
		{build(t, link(tar.TypeDir, "./", "")), errNotOneImage},
		{ours(t), errOtherKind},
	} {
		must(t, os.WriteFile(dir+"/image", make([]byte, 8), 0o600))
		if _, err := Unpack(bytes.NewReader(c.input),
			Target{Parent: parent, Name: "image", Block: true, Reserve: func(safefs.Usage) error {
				return nil
			}}); !errors.Is(err, c.want) {
			t.Fatalf("got %v, want %v", err, c.want)
		} else if err == nil {
			wantContents(t, dir+"/image", "12345678")
		}
	}
}

// FuzzUnpack wants no panic and no change outside the volume. It repairs the checksums of headers, which would stop
// most changes.
func FuzzUnpack(f *testing.F) {
	f.Add(ours(f))
	for _, inputs := range badArchives(f) {
		f.Add(inputs[0][:min(len(inputs[0]), 64<<10)])
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, input []byte) {
		input = bytes.Clone(input)
		for block := range slices.Chunk(input, blockSize) {
			if len(block) == blockSize && string(block[257:262]) == "ustar" {
				repairChecksum(block)
			}
		}
		_, _ = unpack(t, dir, input)
	})
}
