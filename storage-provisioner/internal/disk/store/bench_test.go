//go:build linux

package store

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// BenchmarkClone sets a clone beside cp, each on a new filesystem in a file, with the source in the
// page cache. Run it with `make bench-clone`, which gives it a mount namespace of its own.
func BenchmarkClone(b *testing.B) {
	if !sandboxtest.Inside() {
		b.Skip("needs a mount namespace; run `make bench-clone` as root")
	}
	files, size := 100_000, int64(2<<30)
	if os.Getenv("SMALLEST") != "" {
		files, size = 10, 1<<20
	}
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		b.Run(kind+"/100000-files", func(b *testing.B) {
			compareWithCp(b, kind, func(dir string) {
				for i := range files {
					write(b, fmt.Sprint(dir, "/", i/1000, "/", i), strings.Repeat("x", 1+i%4096))
				}
			})
		})
		b.Run(kind+"/2GiB-file", func(b *testing.B) {
			compareWithCp(b, kind, func(dir string) {
				file, err := os.Create(dir + "/large")
				must(b, err)
				_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
				must(b, errors.Join(err, file.Close()))
			})
		})
	}
}

func compareWithCp(b *testing.B, kind string, fill func(dir string)) {
	var ours, cp, cpAndSync []float64
	for round := 0; b.Loop(); round++ {
		// ext4 is slow to hand out inodes that were freed just now, so nothing is removed between copies.
		root := mountImage(b, kind, 16<<30)
		s, err := Open(root, nil)
		must(b, err)
		filled(b, s, "pv", "ns/a")
		fill(root + "/ns/a")
		turns := []func(began time.Time){func(began time.Time) {
			must(b, s.BeginClone("new", claimAt("ns/b"), []string{"ns/b"}, "pv", testImage))
			must(b, s.Copy(b.Context(), "new", s, "ns/a", CheckInUse, &safefs.Progress{}))
			ours = append(ours, time.Since(began).Seconds())
		}, func(began time.Time) {
			run(b, "cp", "-a", "--reflink=auto", root+"/ns/a", root+"/ns/c")
			cp = append(cp, time.Since(began).Seconds())
			must(b, s.Flush())
			cpAndSync = append(cpAndSync, time.Since(began).Seconds())
		}}
		for turn := range turns {
			unix.Sync()
			turns[(round+turn)%2](time.Now())
		}
		s.Close()
		must(b, errors.Join(unix.Unmount(root, 0), os.Remove(imageMountedOn(root))))
	}
	median := func(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), "s")
	b.ReportMetric(median(ours)/median(cp), "x-cp")
	b.ReportMetric(median(ours)/median(cpAndSync), "x-cp-and-sync")
}
