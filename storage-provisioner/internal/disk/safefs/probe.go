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
	// Coherence means that every process sees a change at once. The clients of a network filesystem cache names and
	// times.
	Coherence = "coherence"
)

// Probe tries out the filesystem in a new subdirectory, which it then removes, and returns the features that it lacks.
// It does not test Locks. It fails if a file cannot be written durably, or a directory cannot be renamed.
func (d Dir) Probe(name string) (lacks []string, err error) {
	remove := func() error { return d.RemoveTree(context.Background(), name, func() {}) }
	if err := remove(); err != nil {
		return nil, err
	}
	err = d.InEnsuredParent(name+"/source", privateMode, func(folder Dir, file string) error {
		if err := cmp.Or(folder.WriteFile(file, []byte("probe")), folder.Mkdir("first", privateMode),
			folder.Rename("first", folder, "second")); err != nil {
			return err
		}
		return folder.WithFile(file, os.O_RDONLY, func(source *os.File) error {
			return folder.WithFile("target", os.O_WRONLY|os.O_CREATE, func(target *os.File) error {
				lacks = folder.tryFeatures(int(source.Fd()), int(target.Fd()))
				return nil
			})
		})
	})
	return lacks, errors.Join(err, remove())
}

func (d Dir) tryFeatures(source, target int) (lacks []string) {
	try := func(feature string, works bool) {
		if !works {
			lacks = append(lacks, feature)
		}
	}
	// SMB and the shared folders of virtual machines accept a mode or an owner, and do not keep it.
	const mode, owner = 0o751, 4321
	var stat unix.Stat_t
	try(Reflinks, unix.IoctlFileClone(target, source) == nil)
	try(Xattrs, unix.Fsetxattr(target, "user.probe", []byte("1"), 0) == nil)
	try(Modes, unix.Fchmod(target, mode) == nil && unix.Fstat(target, &stat) == nil && stat.Mode&0o777 == mode)
	try(Owners, unix.Fchown(target, owner, owner) == nil && unix.Fstat(target, &stat) == nil && stat.Uid == owner)
	try(Exchange, d.rename("second", d, "source", unix.RENAME_EXCHANGE) == nil)
	try(Coherence, d.ShowsEveryChange())
	return lacks
}
