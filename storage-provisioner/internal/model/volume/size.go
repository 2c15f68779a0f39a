package volume

import (
	"math"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Bytes returns a size, or the largest int64 for a size such as 1e30, for which Quantity.Value overflows.
func Bytes(size resource.Quantity) int64 {
	if size.AsApproximateFloat64() >= math.MaxInt64 {
		return math.MaxInt64
	}
	return size.Value()
}

// AddBytes adds two sizes that are not negative, and stops at the largest int64.
func AddBytes(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

// OvercommitCure is the cure for requests that together exceed the free space.
const OvercommitCure = "Sizes are not enforced for directory volumes and no space is reserved, so writes to any of these volumes fail when the disk is full. " +
	"Free some space, use a larger disk, or request less storage."
