//go:build linux

package store

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// socketFile is in the store's own folder, which only its owner can enter.
const socketFile = "agent.sock"

// socketAddress goes through the open folder, because an address has room for only 107 bytes.
func socketAddress(meta safefs.Dir) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", meta.FD, socketFile)}
}

// Listen opens the root's socket, in place of any earlier one.
func (s *Store) Listen() (net.Listener, error) {
	return readLayout(s, func(l layout) (net.Listener, error) {
		if err := safefs.IgnoreMissing(l.meta.Unlink(socketFile)); err != nil {
			return nil, err
		}
		listener, err := net.ListenUnix("unix", socketAddress(l.meta))
		if err != nil {
			return nil, l.meta.Wrap("listen on", socketFile, errors.Unwrap(err))
		}
		listener.SetUnlinkOnClose(false) // by then, the address has the number of some other file
		return listener, nil
	})
}

// Connect connects to the agent that has the root at path.
func Connect(path string) (net.Conn, error) {
	meta, err := safefs.OpenRoot(filepath.Join(path, metaFolder))
	if err != nil {
		return nil, err
	}
	defer meta.Close()
	conn, err := net.DialUnix("unix", nil, socketAddress(meta))
	if err != nil {
		return nil, meta.Wrap("connect to", socketFile, errors.Unwrap(err))
	}
	return conn, nil
}
