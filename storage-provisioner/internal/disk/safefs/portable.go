package safefs

import "errors"

// This file has what the commands need on every system, to check an archive.

const (
	// MaxCopyDepth limits the directories that a walk or a copy has open.
	MaxCopyDepth = 1000
	// MaxXattr is the kernel's limit on a value, and on the list of names.
	MaxXattr = 64 << 10
)

// Ignore returns nil in place of an expected error.
func Ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
