//go:build linux

package safefs

import (
	"cmp"
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// The features that network filesystems often lack. Their names are published.
const (
	Locks    = "locks"
	Exchange = "exchange"
	Owners   = "owners"
	Modes    = "modes"
	Xattrs   = "xattrs"
	Reflinks = "reflinks"
	// Coherence means that every process sees a change at once. The clients of a network filesystem cache names and times.
	Coherence = "coherence"
)

// Probe tries out the filesystem in a new subdirectory, which it then removes, and returns the features that it lacks.
// It does not test Locks. It fails if a file cannot be written durably, or a directory cannot be renamed.
func (d Dir) Probe(name string) (lacks []string, err error) {
	remove := func() error { return d.RemoveTree(context.Background(), name, func() {}) }
	if err := remove(); err != nil {
		return nil, err
	}
	folder, err := d.Ensure(name, privateMode)
	if err != nil {
		return nil, err
	}
	lacks, err = folder.probe()
	folder.Close()
	return lacks, errors.Join(err, remove())
}

func (d Dir) probe() (lacks []string, err error) {
	if err := cmp.Or(d.WriteFile("source", []byte("probe")), d.Mkdir("first", privateMode), d.Rename("first", d, "second")); err != nil {
		return nil, err
	}
	source, err := d.OpenFile("source", os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	target, err := d.OpenFile("target", os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	defer func() { _ = target.Close() }()
	try := func(feature string, works bool) {
		if !works {
			lacks = append(lacks, feature)
		}
	}
	// SMB and the shared folders of virtual machines accept a mode or an owner, and do not keep it.
	const mode, owner = 0o751, 4321
	var stat unix.Stat_t
	fd := int(target.Fd())
	try(Reflinks, unix.IoctlFileClone(fd, int(source.Fd())) == nil)
	try(Xattrs, unix.Fsetxattr(fd, "user.probe", []byte("1"), 0) == nil)
	try(Modes, unix.Fchmod(fd, mode) == nil && unix.Fstat(fd, &stat) == nil && stat.Mode&0o777 == mode)
	try(Owners, unix.Fchown(fd, owner, owner) == nil && unix.Fstat(fd, &stat) == nil && stat.Uid == owner)
	try(Exchange, d.exchange("second", d, "source") == nil)
	try(Coherence, d.ShowsEveryChange())
	return lacks, nil
}
