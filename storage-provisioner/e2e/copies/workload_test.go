//go:build linux

package copies

import (
	"os"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestPostgresOnTwoClaimsIsRolledBackAndBackedUp(t *testing.T) {
	NeedPolicies(t)
	c := WithExec(t, Node("n1"))
	atStart := 0 // the transactions that the database had when it last started
	pods := c.RunPods(func(a *App) {
		db := a.StartPostgres(1)
		atStart = db.Transactions()
		db.StartLoad(50)
	})
	c.StatefulSet("db", 1, []*PVC{NewClaim("data", InClass("local")), NewClaim("wal", InClass("local"))}, AsPostgres)
	db := pods.Await("db-0").Postgres()
	c.WantText(db.App.Sh("readlink /data/pgdata/pg_wal; ls /wal/pgwal"), "/wal/pgwal\n", "archive_status")
	db.AwaitTransactions(10)
	c.Must(db.CheckBalances())

	pods.Scale("db", 0)
	c.Verb("snapshot", "data-db-0")
	c.Verb("snapshot", "wal-db-0")
	pods.Scale("db", 1)
	seeded := atStart
	pods.Await("db-0").Postgres().AwaitTransactions(10)
	pods.Scale("db", 0)
	c.Verb("rollback", "data-db-0")
	c.Verb("rollback", "wal-db-0")

	// The directory is another user's, as one is that somebody has made for a hostPath.
	backup, dir := c.InstallBackup("{volume: {hostPath: {path: /backups}}}"), t.TempDir()
	c.Must(os.Chown(dir, 1234, 1234))
	pods.Must(backup.InPod(dir, "/storage-provisioner", "export", "--all", "-n", c.NS, "-f", "/backup"))
	c.WantText(c.Sh("tar -tf "+dir+"/wal-db-0.tar.gz"), "pgwal/archive_status")

	pods.Scale("db", 1)
	db = pods.Await("db-0").Postgres()
	if c.Must(db.CheckBalances()); atStart != seeded || seeded < 10 || pods.Starts["db-0"] != 3 {
		t.Fatalf("start %d found %d transactions, want start 3 to find %d", pods.Starts["db-0"], atStart, seeded)
	}
	db.Query("update pgbench_tellers set tbalance = tbalance + 1 where tid = 1")
	if db.CheckBalances() == nil {
		t.Fatal("a wrong balance went unnoticed")
	}
}

func TestARestartedPodStartsOnlyWithAllItsVolumes(t *testing.T) {
	c := WithExec(t, Node("n1"))
	for _, name := range []string{"data", "wal"} {
		c.FilledOn("n1", c.Claim(name, InClass("local"), SentTo("n1")))
	}
	c.Verb("snapshot", "wal")
	c.StartApp("app", "data", "", WithClaim("wal", "wal"), InStatefulSet).Sh("echo changed | tee /data/data /wal/data")
	var found []string
	pods := c.RunPods(func(a *App) { found = append(found, a.Sh("cat /data/data /wal/data")) })
	pods.Await("app")
	pods.Verb("rollback", "wal", "--restart-pods")
	if pods.Await("app"); len(found) != 2 || found[1] != "changed\nwal" {
		t.Fatalf("at its starts, the pod found %q", found)
	}
}
