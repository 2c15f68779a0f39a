//go:build linux

package benchmarks

import (
	"os"
	"sync"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// BenchmarkFence compares how long `snapshot --restart-pods` fences a busy PostgreSQL with how long a snapshot of the
// same volume takes while the database is stopped. Each unit of pgbench's scale has 15 MiB of data.
func BenchmarkFence(b *testing.B) {
	c := WithExec(b, Node("n1"))
	var db *Postgres
	pods := c.RunPods(func(a *App) {
		db = a.StartPostgres(UsualOr(68, 1))
		db.StartLoad(50)
	})
	row, flush := table(c.Fixture)
	for b.Loop() {
		row("\nPostgreSQL at 50 transactions a second\tSize\tFenced\tA full copy\tRatio")
		for _, class := range []string{"local", "sized"} {
			took, name := samples{}, "statefulset/"+class
			c.StatefulSet(class, 0, []*PVC{NewClaim("data", InClass(class), Asking(UsualOr("3Gi", "256Mi")))},
				AsPostgres)
			for range UsualOr(Setting("ROUNDS", 3), 1) {
				pods.Scale(class, 1)
				// Without this, the first round would time the checkpoint that writes the new tables.
				db.Query("checkpoint")
				db.AwaitTransactions(UsualOr(500, 10))
				timeFence(c, took, c.PVOf("data-"+class+"-0"), func() {
					pods.Verb("snapshot", name, "--name", "busy", "--restart-pods")
				})
				pods.Await(class + "-0")
				pods.Scale(class, 0)
				c.Sh("sync -f .")
				start := time.Now()
				c.Verb("snapshot", name, "--name", "idle")
				took.since("copy", start)
				c.Kubectl("delete", "pvc", "busy", "idle", "-n", c.NS)
				c.Verb("discard", "--all", "--yes")
			}
			row("%s\t%s\t%s\t%s\t%.2f", class,
				c.Nodes["n1"].Sh("du -sh "+DirOf(c.PVOf("data-"+class+"-0"))+" | cut -f1"),
				took.describe("fenced"), took.describe("copy"), took.median("fenced")/took.median("copy"))
			flush()
			c.DeleteWorkloads()
			c.AwaitNoPVs()
			c.Verb("discard", "--all", "--yes")
		}
	}
	b.ReportMetric(0, "ns/op")
}

// timeFence notes for how long a pod could not mount a volume while a verb ran.
func timeFence(c *Addon, took samples, volume *PV, verb func()) {
	path, ended := c.Nodes["n1"].Path(DirOf(volume)), make(chan struct{})
	await := func(mountable bool) {
		for ; !IsClosed(ended); time.Sleep(2 * time.Millisecond) {
			if info, err := os.Stat(path); (err == nil && info.IsDir()) == mountable {
				return
			}
		}
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		await(false)
		start := time.Now()
		await(true)
		took.since("fenced", start)
	})
	defer watching.Wait()
	defer close(ended)
	verb()
}
