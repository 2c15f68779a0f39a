//go:build testbuild

package safefs

import (
	"os"
	"time"
)

// BeforeAccess blocks while the root has the file .block-all, as a dead network mount would.
func BeforeAccess(root string) { blockWhileExists(root + "/.block-all") }

// BetweenWrites also blocks while the root has the file .block-writes, as a frozen filesystem would.
func BetweenWrites(root string) {
	BeforeAccess(root)
	blockWhileExists(root + "/.block-writes")
}

func blockWhileExists(marker string) {
	for _, err := os.Lstat(marker); err == nil; _, err = os.Lstat(marker) {
		time.Sleep(200 * time.Millisecond)
	}
}
