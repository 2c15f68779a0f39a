package main

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// save uses the format that minikube, kind, Docker and containerd all load.
func save(file string, tag name.Tag, binary string, r release) error {
	image, err := newImage(binary, r)
	if err != nil {
		return err
	}
	return writeWhole(file, func(out io.Writer) error { return tarball.Write(tag, image, out) })
}

func saveLayout(file string, tag name.Tag, binaries []string, r release) error {
	index, err := newIndex(binaries, r)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "image-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	written, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{
		"org.opencontainers.image.ref.name": tag.TagStr(), "io.containerd.image.name": tag.String(),
	}
	if err := written.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	return writeWhole(file, func(out io.Writer) error { return pack(out, os.DirFS(dir), r.created) })
}

// saveDirectory writes a gzipped tar file, as Helm and krew read it.
func saveDirectory(file, dir string, created time.Time) error {
	return writeWhole(file, func(out io.Writer) error {
		zipper := gzip.NewWriter(out)
		return errors.Join(pack(zipper, os.DirFS(dir), created), zipper.Close())
	})
}

// pack leaves out the owners, modes and times that tar.Writer.AddFS would take from this machine. Only our program is
// executable.
func pack(out io.Writer, files fs.FS, created time.Time) error {
	archive := tar.NewWriter(out)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, path)
		if err != nil {
			return err
		}
		if strings.TrimSuffix(path, ".exe") == program {
			return addFile(archive, path, 0o755, data, created)
		}
		return addFile(archive, path, 0o644, data, created)
	})
	return errors.Join(err, archive.Close())
}

func addFile(archive *tar.Writer, path string, mode int64, data []byte, created time.Time) error {
	if err := archive.WriteHeader(
		&tar.Header{Name: path, Mode: mode, Size: int64(len(data)), ModTime: created}); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}

func writeWhole(file string, write func(io.Writer) error) error {
	out, err := os.Create(file + ".tmp")
	if err != nil {
		return err
	}
	if err := errors.Join(write(out), out.Close()); err != nil {
		return errors.Join(err, os.Remove(out.Name()))
	}
	return os.Rename(out.Name(), file)
}
