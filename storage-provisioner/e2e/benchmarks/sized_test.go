//go:build linux

package benchmarks

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

// BenchmarkSizedClaims has its root on a sparse disk of its own, so that 50 GiB fit on any machine.
func BenchmarkSizedClaims(b *testing.B) {
	c, _ := WithSizedVolumes(b, WithDisk("200Gi"))
	c.ImageClass("fleeting", map[string]string{"trashRetention": "0"})
	seen, took := watchTally(c.Context(), c.Fixture), samples{}
	kinds := map[string][]func(*PVC){
		"Directory": {InClass("local")}, "Sized, 1 GiB": {InClass("fleeting")},
		"Sized, 50 GiB": {InClass("fleeting"), Asking("50Gi")},
	}
	each := UsualOr(7, 1)
	names := []string{"Directory", "Sized, 1 GiB", "Sized, 50 GiB"}
	for b.Loop() {
		for i := range each * len(names) {
			time.Sleep(betweenClaims)
			start := time.Now()
			c.Claim("timed", append(kinds[names[i%len(names)]], SentTo("n1"))...)
			seen.await(func(c counts) bool { return c.bound == 1 })
			took.since(names[i%len(names)], start)
			c.DeleteWorkloads()
			seen.await(func(c counts) bool { return c == counts{} })
		}
	}
	row, flush := table(c.Fixture)
	row("\nClaim to Bound, median (range) of %d on %d cores\tTime\tRatio", each*b.N, runtime.NumCPU())
	for _, name := range names {
		row("%s\t%s\t%.2f", name, took.describe(name), took.median(name)/took.median(names[0]))
	}
	flush()
	b.ReportMetric(0, "ns/op")
}

// BenchmarkSizedIO runs the same programs in a directory and in a sized volume of one root, taking turns.
func BenchmarkSizedIO(b *testing.B) {
	fio, err := filepath.EvalSymlinks(Checkout + "/.tools/bin/fio")
	if err != nil {
		sandboxtest.Lacks(b, "fio")
	}
	c, n := WithSizedVolumes(b)
	const write, read, transactions = "fio, sequential write (MB/s)", "fio, sequential read (MB/s)",
		"pgbench (transactions/s)"
	classes, apps, rates := []string{"local", "sized"}, map[string]*App{}, map[string]samples{"local": {}, "sized": {}}
	for _, class := range classes {
		c.Bound(c.Claim(class, InClass(class), Asking(UsualOr("4Gi", "256Mi")), SentTo("n1")))
		apps[class] = c.StartApp(class, class, "", AsPostgres)
		db := apps[class].Postgres()
		db.Initdb()
		db.Start()
		db.FillTables(UsualOr(10, 1))
		db.Stop()
	}
	run := func(a *App, mode string) float64 {
		var report struct {
			Jobs []struct {
				Read, Write struct {
					Bytes float64 `json:"bw_bytes"`
				}
			}
		}
		// fio drops the file from the cache before it starts, and the write includes its sync.
		flags := " --name=file --directory=/data --bs=1m --end_fsync=1 --output-format=json --size=" +
			UsualOr("1g", "2m")
		c.Must(json.Unmarshal([]byte(a.Sh(fio+flags+" --rw="+mode)), &report))
		return (report.Jobs[0].Read.Bytes + report.Jobs[0].Write.Bytes) / 1e6
	}
	for b.Loop() {
		for _, class := range classes {
			a, s := apps[class], rates[class]
			n.Sh("sync")
			s[write] = append(s[write], run(a, "write"))
			s[read] = append(s[read], run(a, "read"))
			a.Sh("rm /data/file.*; sync")
			db := a.Postgres()
			db.Start()
			s[transactions] = append(s[transactions],
				db.Pgbench("--client=4", UsualOr("--time=15", "--transactions=5")))
			db.Stop()
		}
		slices.Reverse(classes)
	}
	row, flush := table(c.Fixture)
	row("\nMedian (range) of %d rounds on %d cores\tDirectory\tSized\tRatio", b.N, runtime.NumCPU())
	for _, measure := range []string{write, read, transactions} {
		describe := func(s samples) string {
			return fmt.Sprintf("%.0f (%.0f-%.0f)", s.median(measure), slices.Min(s[measure]), slices.Max(s[measure]))
		}
		row("%s\t%s\t%s\t%.2f", measure, describe(rates["local"]), describe(rates["sized"]),
			rates["sized"].median(measure)/rates["local"].median(measure))
	}
	flush()
	b.ReportMetric(0, "ns/op")
}

// BenchmarkScaleOfMounts times a node from the start of its agent after a reboot until its last volume is mounted.
func BenchmarkScaleOfMounts(b *testing.B) {
	c, n := WithSizedVolumes(b)
	seen, made := watchTally(c.Context(), c.Fixture), 0
	row, flush := table(c.Fixture)
	row("\nVolumes\tUntil all are mounted, median (range) of 3\tFor each volume")
	for b.Loop() {
		for _, count := range UsualOr([]int{50, 100, 200}, []int{2}) {
			for ; made < count; made++ {
				c.Claim(fmt.Sprint("claim-", made), Asking("16Mi"), SentTo("n1"))
			}
			seen.await(func(c counts) bool { return c.bound == count })
			took := samples{}
			for range UsualOr(3, 1) {
				n.Reboot()
				pod, start := c.PodOn("n1"), time.Now()
				c.LaunchFrom(pod)
				c.Await("all are mounted", func() bool { return len(n.Mounts()) == len(n.MountsAtBoot)+count })
				took.since("all", start)
			}
			row("%d\t%s\t%.1f ms", count, took.describe("all"), took.median("all")/float64(count))
		}
	}
	flush()
	c.DeleteWorkloads()
	seen.await(func(c counts) bool { return c == counts{} })
	b.ReportMetric(0, "ns/op")
}
