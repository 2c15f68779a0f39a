//go:build !blockable

// Package testhook lets the end-to-end tests simulate a disk that hangs, and shorten a long wait.
// It does nothing unless the binary is built with the tag blockable, which no release is.
package testhook

import "time"

// BeforeAccess is called before any use of a root's disk.
func BeforeAccess(string) {}

// BetweenWrites is called between the changes that make up an operation on a root.
func BetweenWrites(string) {}

// Shorten returns a wait that is too long for a test.
func Shorten(wait time.Duration) time.Duration { return wait }
