//go:build linux

package archive

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// eachCopy copies dir/from in both ways: as a clone or a rollback does, and as a move or an export and an import do.
func eachCopy(t *testing.T, dir string, check func(copied string, err error)) {
	parent, err := safefs.OpenRoot(dir)
	must(t, err)
	defer parent.Close()
	copier := safefs.Copier{
		From: parent, Name: "from", Live: true, Progress: &safefs.Progress{}, Step: func() {},
		BeforeData: func() error { return nil },
	}
	copier.Links, err = parent.Ensure("links", 0o700)
	must(t, err)
	defer copier.Links.Close()
	_, _, err = copier.Watch(t.Context())
	check(dir+"/cloned", cmp.Or(err, copier.CopyTree(t.Context(), parent, "cloned")))

	var packed bytes.Buffer
	if err = Pack(t.Context(), &packed, parent, "from", Description{}, &safefs.Progress{}); err == nil {
		_, err = Unpack(&packed,
			Target{Parent: parent, Name: "unpacked", Reserve: func(safefs.Usage) error { return nil }})
	}
	check(dir+"/unpacked", err)
}

// plant creates a directory for each path that ends in a slash, and an empty file for each other path.
func plant(t *testing.T, dir string, paths ...string) {
	for _, path := range paths {
		folder, name := filepath.Split(dir + "/" + path)
		if must(t, os.MkdirAll(folder, 0o755)); name != "" {
			must(t, os.WriteFile(folder+name, nil, 0o644))
		}
	}
}

// asRoot reports whether the test is to run, which it does in a mount namespace of its own and with CAP_SYS_ADMIN.
func asRoot(t *testing.T) bool {
	if !sandboxtest.Inside() {
		if err := unix.Setxattr(t.TempDir(), "trusted.test", nil, 0); err != nil {
			t.Skipf("needs the root user: %v", err)
		}
		sandboxtest.RunAgain(t, true)
	}
	return sandboxtest.Inside()
}

// The root user of a user namespace can read every file, and like the default agent sees no trusted.* attribute.
func TestLayersAreRefusedWhereTheirAttributesAreHidden(t *testing.T) {
	if sandboxtest.RanAs(t, 0) {
		return
	}
	for name, c := range map[string]struct {
		paths   []string
		change  func(from string) error
		refused bool
	}{
		"a whiteout": {[]string{"a/"},
			func(from string) error { return unix.Mknod(from+"/a/gone", unix.S_IFCHR, 0) }, true},
		"the kernel's work": {[]string{"w/work/"}, func(from string) error { return os.Chmod(from+"/w/work", 0) },
			true},
		"work after fsGroup": {[]string{"upper/", "work/work/"}, nil, true},
		"a layer of Docker": {
			[]string{"overlay2/1/diff/", "overlay2/1/work/", "overlay2/1/link", "overlay2/1/lower"}, nil, true,
		},
		"a layer of BuildKit": {[]string{"snapshots/7/fs/", "snapshots/7/work/"}, nil, true},
		"folders named work":  {[]string{"work/work/notes", "fs/", "diff/", "lower/", "snapshots/work/"}, nil, false},
		"a closed file":       {[]string{"work"}, func(from string) error { return os.Chmod(from+"/work", 0) }, false},
		"another closed thing": {[]string{"private/"}, func(from string) error { return os.Chmod(from+"/private", 0) },
			false},
	} {
		dir := t.TempDir()
		if plant(t, dir+"/from", c.paths...); c.change != nil {
			must(t, c.change(dir+"/from"))
		}
		eachCopy(t, dir, func(copied string, err error) {
			if refused := errors.Is(err, safefs.ErrUncopyable) &&
				strings.Contains(err.Error(), "--sized-volumes"); refused != c.refused || !refused && err != nil {
				t.Errorf("%s, %s: got %v", name, filepath.Base(copied), err)
			}
		})
	}
}

func TestFilesThatALayerDeletedStayDeletedInACopy(t *testing.T) {
	if !asRoot(t) {
		return
	}
	dir := t.TempDir()
	mount := func(layers string) (merged string) {
		options := strings.ReplaceAll("lowerdir=@/lower,upperdir=@/upper,workdir=@/work", "@", layers)
		sandboxtest.Mount(t, "overlay", layers+"-merged", "overlay", 0, options)
		return layers + "-merged"
	}
	sandboxtest.Mount(t, "tmpfs", dir, "tmpfs", 0, "") // the temporary directory may itself be on overlayfs
	plant(t, dir+"/from", "lower/file", "lower/folder/file", "upper/", "work/")
	merged := mount(dir + "/from")
	must(t,
		errors.Join(os.Remove(merged+"/file"), os.RemoveAll(merged+"/folder"), os.Mkdir(merged+"/folder", 0o755),
			unix.Unmount(merged, 0)))
	eachCopy(t, dir, func(copied string, err error) {
		must(t, err)
		merged := mount(copied)
		if found, _ := filepath.Glob(merged + "/*"); len(found) != 1 {
			t.Errorf("got %q", found)
		} else if found, _ = filepath.Glob(merged + "/folder/*"); found != nil {
			t.Errorf("%q has come back", found)
		}
	})
}

func TestLinksAndSpecialFilesKeepTheirAttributes(t *testing.T) {
	if !asRoot(t) {
		return
	}
	dir, names := t.TempDir(), []string{"link", "pipe", "socket"}
	plant(t, dir, "from/", "outside")
	must(t,
		errors.Join(os.Symlink("../outside", dir+"/from/link"), unix.Mkfifo(dir+"/from/pipe", 0o600),
			unix.Mknod(dir+"/from/socket", unix.S_IFSOCK, 0)))
	for _, name := range names {
		must(t, unix.Lsetxattr(dir+"/from/"+name, "trusted.name", []byte(name), 0))
	}
	eachCopy(t, dir, func(copied string, err error) {
		must(t, err)
		value := make([]byte, 16)
		for _, name := range names {
			if n, err := unix.Lgetxattr(copied+"/"+name, "trusted.name", value); err != nil ||
				string(value[:n]) != name {
				t.Errorf("%s/%s: got %q, %v", copied, name, value, err)
			}
		}
		if _, err := unix.Getxattr(dir+"/outside", "trusted.name", value); err == nil {
			t.Error("the link was followed")
		}
	})
}

func TestAnImmutableFileIsNamed(t *testing.T) {
	if !asRoot(t) {
		return
	}
	dir := t.TempDir()
	sandboxtest.Mount(t, "tmpfs", dir, "tmpfs", 0, "") // the file could not be removed from another filesystem
	plant(t, dir, "from/ledger")
	file, err := os.Open(dir + "/from/ledger")
	must(t, err)
	const immutable = 0x10
	if err := errors.Join(unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, immutable),
		file.Close()); err != nil {
		t.Skipf("needs flags on tmpfs, which Linux has since 6.0: %v", err)
	}
	eachCopy(t, dir, func(_ string, err error) {
		if !errors.Is(err, safefs.ErrUncopyable) || !strings.Contains(err.Error(), "ledger") {
			t.Errorf("got %v", err)
		}
	})
}

// nfsACL encodes rules that allow reading, with these flags.
func nfsACL(flags byte, names ...string) string {
	encoded := []byte{0, 0, 0, byte(len(names))}
	for _, name := range names {
		encoded = append(encoded, 0, 0, 0, 0, 0, 0, 0, flags, 0, 0x16, 0x01, 0xe7, 0, 0, 0, byte(len(name)))
		encoded = append(append(encoded, name...), make([]byte, -len(name)&3)...)
	}
	return string(encoded)
}

// A move shows no notes, so it must fail for what only the old filesystem supports, unless nothing is lost.
func TestAnAttributeOfAnotherFilesystemIsNamedByAnImportAndFailsAMove(t *testing.T) {
	const inherited = 3
	for _, c := range []struct {
		name, value string
		mayMove     bool
	}{
		{"system.nfs4_acl", nfsACL(0, "OWNER@", "GROUP@", "EVERYONE@"), true},
		{"system.nfs4_acl", nfsACL(0, "OWNER@", "ann@example.com", "EVERYONE@"), false},
		{"system.nfs4_acl", nfsACL(inherited, "OWNER@", "GROUP@", "EVERYONE@"), false},
		{"otherfs.setting", "1", false},
	} {
		// This is the archive as each release has written it.
		var packed bytes.Buffer
		writer, checksum := tar.NewWriter(&packed), newChecksum()
		description := map[string]string{commentKey: descriptionPrefix + `{"version":1}`}
		must(t, errors.Join(writer.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: description}),
			writer.Flush()))
		records := map[string]string{xattrPrefix + c.name: c.value}
		packed.Write(build(t, tar.Header{Typeflag: tar.TypeDir, Name: "./", PAXRecords: records},
			tar.Header{Name: "./file", Linkname: "data", PAXRecords: records}))
		_, _ = checksum.Write(packed.Bytes())
		packed.Write(trailer(checksum))

		dir := t.TempDir()
		notes, err := unpack(t, dir, packed.Bytes())
		if must(t, err); len(notes) != 1 || !strings.Contains(notes[0], c.name) ||
			!strings.Contains(notes[0], " 2 of") {
			t.Errorf("%q: got %q", c.value, notes)
		}
		wantContents(t, dir+"/volume/file", "data")
		_, err = unpackWith(t, dir, packed.Bytes(), Options{})
		if c.mayMove && err != nil || !c.mayMove && !errors.Is(err, safefs.ErrUncopyable) {
			t.Errorf("%q: got %v", c.value, err)
		}
	}
}

func TestAnAttributeThatIsTooLargeForTheFilesystemIsNotTakenForAFullDisk(t *testing.T) {
	dir, large := t.TempDir(), strings.Repeat("x", 60_000)
	if err := unix.Setxattr(dir, "user.large", []byte(large), 0); !errors.Is(err, unix.ENOSPC) {
		t.Skipf("needs a temporary directory on ext4 (%v)", err)
	}
	_, err := unpack(t, dir,
		build(t, tar.Header{Name: "a", PAXRecords: map[string]string{xattrPrefix + "user.large": large}}))
	if !errors.Is(err, safefs.ErrUncopyable) || errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
}
