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

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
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
		for name, img := range map[string]image.Image{"directory": {}, "sized": {Size: 2 << 30, FSType: "ext4"}} {
			b.Run(kind+"/later-pass-"+name, func(b *testing.B) { compareLaterPass(b, kind, img, size/2) })
		}
	}
}

// compareLaterPass sets the time for which `--restart-pods` fences a volume beside the time of the first pass. As
// pgbench does in a few seconds, the load changes random pages of one large table, and a part of the log.
func compareLaterPass(b *testing.B, kind string, img image.Image, size int64) {
	const page = 8192
	var first, later []float64
	testImage, testHost = img, image.Host{Root: "/", Links: image.Links(b.TempDir())}
	defer func() { testImage = image.Image{} }()
	for b.Loop() {
		root := mountImage(b, kind, 16<<30)
		s, err := Open(root, nil)
		must(b, err)
		s.Host = testHost
		filled(b, s, "pv", "ns/a")
		data, random := root+"/ns/a", rand.NewChaCha8([32]byte{})
		if img.Size > 0 {
			data += "/mount/data"
		}
		for i := range 1000 {
			write(b, fmt.Sprint(data, "/catalog/", i), strings.Repeat("x", page))
		}
		table, err := os.Create(data + "/table")
		must(b, err)
		_, err = io.CopyN(table, random, size)
		must(b, errors.Join(err, table.Sync(), s.Flush()))
		began := time.Now()
		staged, err := inPasses(b, s, img, func(pass int, check func() error) (bool, error) {
			if must(b, check()); pass == 2 {
				later = append(later, time.Since(began).Seconds())
				return false, nil
			}
			first = append(first, time.Since(began).Seconds())
			for range 500 {
				_, err := io.CopyN(io.NewOffsetWriter(table, rand.Int64N(size/page)*page), random, page)
				must(b, err)
			}
			write(b, data+"/log", strings.Repeat("x", 500*page))
			err := table.Sync() // as PostgreSQL does when it stops
			began = time.Now()
			return true, err
		})
		must(b, errors.Join(err, table.Close(), safefs.Ignore(s.Detach("pv"), ErrNotSized)))
		staged.Close()
		s.Close()
		must(b, errors.Join(unix.Unmount(root, 0), os.Remove(imageMountedOn(root))))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(first), "s-first")
	b.ReportMetric(median(later), "s-later")
	b.ReportMetric(median(later)/median(first), "x-first")
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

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
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours), "s")
	b.ReportMetric(median(ours)/median(cp), "x-cp")
	b.ReportMetric(median(ours)/median(cpAndSync), "x-cp-and-sync")
}
