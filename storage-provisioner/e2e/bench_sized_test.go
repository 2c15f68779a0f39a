//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/sandboxtest"
)

// BenchmarkSizedClaims has its root on a sparse disk of its own, so that 50 GiB fit on any machine.
func BenchmarkSizedClaims(b *testing.B) {
	c, _ := withSizedVolumes(b, withDisk("200Gi"))
	c.imageClass("fleeting", map[string]string{"trashRetention": "0"})
	seen, took := watchTally(c.Context(), c.fixture), samples{}
	kinds := map[string][]func(*pvc){
		"Directory": {inClass("local")}, "Sized, 1 GiB": {inClass("fleeting")}, "Sized, 50 GiB": {inClass("fleeting"), asking("50Gi")},
	}
	names := []string{"Directory", "Sized, 1 GiB", "Sized, 50 GiB"}
	for b.Loop() {
		for i := range 7 * len(names) {
			time.Sleep(betweenClaims)
			start := time.Now()
			c.claim("timed", append(kinds[names[i%len(names)]], sentTo("n1"))...)
			seen.await(func(c counts) bool { return c.bound == 1 })
			took.since(names[i%len(names)], start)
			c.deleteWorkloads()
			seen.await(func(c counts) bool { return c == counts{} })
		}
	}
	row, flush := c.table()
	row("\nClaim to Bound, median (range) of %d on %d cores\tTime\tRatio", 7*b.N, runtime.NumCPU())
	for _, name := range names {
		row("%s\t%s\t%.2f", name, took.describe(name), took.median(name)/took.median(names[0]))
	}
	flush()
	b.ReportMetric(0, "ns/op")
}

// BenchmarkSizedIO runs the same programs in a directory and in a sized volume of one root, taking turns.
func BenchmarkSizedIO(b *testing.B) {
	fio, err := filepath.EvalSymlinks(top + "/.tools/bin/fio")
	if err != nil {
		sandboxtest.Lacks(b, "fio")
	}
	c, n := withSizedVolumes(b)
	const write, read, transactions = "fio, sequential write (MB/s)", "fio, sequential read (MB/s)", "pgbench (transactions/s)"
	classes, apps, rates := []string{"local", "sized"}, map[string]*app{}, map[string]samples{"local": {}, "sized": {}}
	for _, class := range classes {
		c.bound(c.claim(class, inClass(class), asking("4Gi"), sentTo("n1")))
		apps[class] = c.startApp(class, class, "", asPostgres)
		db := apps[class].postgres()
		db.initdb()
		db.start()
		db.fillTables(10)
		db.stop()
	}
	run := func(a *app, mode string) float64 {
		var report struct {
			Jobs []struct {
				Read, Write struct {
					Bytes float64 `json:"bw_bytes"`
				}
			}
		}
		// fio drops the file from the cache before it starts, and the write includes its sync.
		c.must(json.Unmarshal([]byte(a.sh(fio+" --name=file --directory=/data --size=1g --bs=1m --end_fsync=1 --output-format=json --rw="+mode)), &report))
		return (report.Jobs[0].Read.Bytes + report.Jobs[0].Write.Bytes) / 1e6
	}
	for b.Loop() {
		for _, class := range classes {
			a, s := apps[class], rates[class]
			n.sh("sync")
			s[write] = append(s[write], run(a, "write"))
			s[read] = append(s[read], run(a, "read"))
			a.sh("rm /data/file.*; sync")
			db := a.postgres()
			db.start()
			s[transactions] = append(s[transactions], db.pgbench("--client=4", "--time=15"))
			db.stop()
		}
		slices.Reverse(classes)
	}
	row, flush := c.table()
	row("\nMedian (range) of %d rounds on %d cores\tDirectory\tSized\tRatio", b.N, runtime.NumCPU())
	for _, measure := range []string{write, read, transactions} {
		describe := func(s samples) string {
			return fmt.Sprintf("%.0f (%.0f-%.0f)", s.median(measure), slices.Min(s[measure]), slices.Max(s[measure]))
		}
		row("%s\t%s\t%s\t%.2f", measure, describe(rates["local"]), describe(rates["sized"]), rates["sized"].median(measure)/rates["local"].median(measure))
	}
	flush()
	b.ReportMetric(0, "ns/op")
}

// BenchmarkScaleOfMounts times a node from the start of its agent after a reboot until its last volume is mounted.
func BenchmarkScaleOfMounts(b *testing.B) {
	c, n := withSizedVolumes(b)
	seen, made := watchTally(c.Context(), c.fixture), 0
	row, flush := c.table()
	row("\nVolumes\tUntil all are mounted, median (range) of 3\tFor each volume")
	for b.Loop() {
		for _, count := range []int{50, 100, 200} {
			for ; made < count; made++ {
				c.claim(fmt.Sprint("claim-", made), asking("16Mi"), sentTo("n1"))
			}
			seen.await(func(c counts) bool { return c.bound == count })
			took := samples{}
			for range 3 {
				n.reboot()
				pod, start := c.podOn("n1"), time.Now()
				c.launchFrom(pod)
				c.await("all are mounted", func() bool { return len(n.mounts()) == len(n.mountsAtBoot)+count })
				took.since("all", start)
			}
			row("%d\t%s\t%.1f ms", count, took.describe("all"), took.median("all")/float64(count))
		}
	}
	flush()
	c.deleteWorkloads()
	seen.await(func(c counts) bool { return c == counts{} })
	b.ReportMetric(0, "ns/op")
}
