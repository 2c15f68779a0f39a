//go:build linux

package store

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func (d dir) readFile(name string) ([]byte, error) {
	// Without O_NONBLOCK, a named pipe here would hang the agent.
	fd, err := unix.Openat(d.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, d.wrap("open", name, err)
	}
	file := os.NewFile(uintptr(fd), d.path(name))
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}

// writeFile is atomic and durable. A kill can leave a file that ends in tempSuffix.
func (d dir) writeFile(name string, data []byte) error {
	temp := name + tempSuffix
	fd, err := unix.Openat(d.fd, temp, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return d.wrap("create", name, err)
	}
	file := os.NewFile(uintptr(fd), d.path(name))
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = d.rename(temp, d, name)
	}
	if err != nil {
		_ = d.unlink(temp)
		return err
	}
	return d.sync()
}
