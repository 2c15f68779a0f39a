//go:build linux

package store

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	metaFolder    = ".storage-provisioner"
	identityFile  = "root.json"
	pendingFolder = "pending"
	volumesFolder = "volumes"
	trashFolder   = "trash"

	privateMode = 0o700
	parentMode  = 0o755
)

// ErrBusy means that another agent has the root open.
var ErrBusy = errors.New("another storage-provisioner is using it")

type identity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// layout is a root's folders, open for the length of one operation.
type layout struct {
	root, pending, volumes, trash dir
}

func openLayout(root, meta dir, open func(dir, string) (dir, error)) (l layout, err error) {
	var errs [4]error
	l.root, errs[0] = root.open(".")
	l.pending, errs[1] = open(meta, pendingFolder)
	l.volumes, errs[2] = open(meta, volumesFolder)
	l.trash, errs[3] = open(meta, trashFolder)
	for _, err := range errs {
		if err != nil {
			l.close()
			return layout{}, err
		}
	}
	return l, nil
}

func (l layout) close() {
	for _, d := range []dir{l.root, l.pending, l.volumes, l.trash} {
		d.close()
	}
}

func (l layout) folderOf(e entry) dir {
	if e.pending {
		return l.pending
	}
	return l.volumes
}

func ensurePrivate(d dir, name string) (dir, error) { return d.ensure(name, privateMode) }

func ensureParent(d dir, name string) (dir, error) { return d.ensure(name, parentMode) }

// lockRoot locks the directory itself and not a file in it, which works on a full or read-only disk.
func lockRoot(path string) (dir, error) {
	if err := makeRoot(path); err != nil {
		return dir{}, err
	}
	root, err := openRoot(path)
	if err != nil {
		return dir{}, err
	}
	if err := unix.Flock(root.fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		root.close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrBusy
		}
		return dir{}, root.wrap("lock", "", err)
	}
	return root, nil
}

// makeRoot is os.MkdirAll, but durable and whatever the umask.
func makeRoot(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeRoot(filepath.Dir(path)); err != nil {
		return err
	}
	parent, err := openRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.close()
	root, err := parent.ensure(filepath.Base(path), parentMode)
	root.close()
	return err
}

func encodeID(id string) []byte {
	data, _ := json.Marshal(identity{Version: formatVersion, ID: id}) // a string cannot fail
	return append(data, '\n')
}

// readID runs in every operation, so it does not parse a file that is exactly as expected.
func readID(meta dir, expected string) (string, error) {
	data, err := meta.readFile(identityFile)
	if err != nil {
		return "", err
	}
	if expected != "" && bytes.Equal(data, encodeID(expected)) {
		return expected, nil
	}
	var root identity
	if err = decode(data, &root); err == nil && root.ID == "" {
		err = ErrDamaged
	}
	if err != nil {
		return "", fmt.Errorf("%s %w", meta.path(identityFile), err)
	}
	return root.ID, nil
}

func ensureID(meta dir) (string, error) {
	id, err := readID(meta, "")
	if !errors.Is(err, fs.ErrNotExist) {
		return id, err
	}
	id = strings.ToLower(rand.Text())
	return id, meta.writeFile(identityFile, encodeID(id))
}
