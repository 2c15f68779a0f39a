//go:build !testbuild

package safefs

// This file lets the end-to-end tests simulate a disk that hangs.
// It does nothing unless the binary is built with the tag testbuild, which no release is.

// BeforeAccess is called before any use of a root's disk.
func BeforeAccess(string) {}

// BetweenWrites is called between the changes that make up an operation on a root.
func BetweenWrites(string) {}
