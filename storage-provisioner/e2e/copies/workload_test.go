//go:build linux

package copies

import (
	"errors"
	"os"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// busyPostgres is a StatefulSet with PostgreSQL on two claims, under pgbench.
type busyPostgres struct {
	*PodRunner
	c       *Addon
	atStart int // the transactions that the database had when it last started
}

func runBusyPostgres(c *Addon) *busyPostgres {
	p := &busyPostgres{c: c}
	p.PodRunner = c.RunPods(func(a *App) {
		db := a.StartPostgres(1)
		p.atStart = db.Transactions()
		db.StartLoad(50)
	})
	claims := []*PVC{NewClaim("data", InClass("local")), NewClaim("wal", InClass("sized"), Asking("128Mi"))}
	c.StatefulSet("db", 1, claims, AsPostgres)
	return p
}

// check waits until the database has started and has done more work. It returns the transactions at that start.
func (p *busyPostgres) check() int {
	p.c.Helper()
	db := p.Await("db-0").Postgres()
	db.AwaitTransactions(20)
	p.c.Must(db.CheckBalances())
	return p.atStart
}

func TestPostgresOnTwoClaimsIsRolledBackAndBackedUp(t *testing.T) {
	NeedPolicies(t)
	// The directory is another user's, as one is that somebody has made for a hostPath.
	dir, namespace, backedUp := t.TempDir(), "", 0
	t.Run("first cluster", func(t *testing.T) {
		c := WithExec(t, Node("n1"))
		c.Must(os.Chown(dir, 1234, 1234))
		p := runBusyPostgres(c)
		p.check()
		c.RefusedIn("snapshot data-db-0 --restart-pods", "wal-db-0", "--partial")
		p.Verb("snapshot", "statefulset/db", "--name", "seeded", "--restart-pods")
		seeded := p.check()
		said := p.Verb("rollback", "statefulset/db", "--to", "seeded", "--restart-pods")
		if got := p.check(); got != seeded || seeded < 20 || p.Starts["db-0"] != 3 {
			t.Fatalf("start %d found %d transactions, want start 3 to find %d", p.Starts["db-0"], got, seeded)
		}
		p.Verb(commandIn(c, said, "To undo this, run: ")...)
		if got := p.check(); got < seeded+20 {
			t.Fatalf("after the undo there are %d transactions, and the snapshot has %d", got, seeded)
		}

		backup := c.InstallBackup("{volume: {hostPath: {path: /backups}}}")
		c.Kubectl("label", "pvc", "data-db-0", "storage-provisioner/backup=restart-pods", "-n", c.NS)
		p.Must(backup.Command(dir))
		namespace, backedUp = c.NS, p.check()
		db := p.Await("db-0").Postgres()
		if db.Query("update pgbench_tellers set tbalance = tbalance + 1 where tid = 1"); db.CheckBalances() == nil {
			t.Fatal("a wrong balance went unnoticed")
		}
	})
	if t.Failed() || namespace == "" { // the first part has said why it failed or was skipped
		return
	}
	if err := errors.Join(StopCluster(), StartCluster()); err != nil {
		t.Fatal(err)
	}
	c := WithExec(t, Node("other"), Node("another"))
	c.CLI("import", "-A", "-f", dir)
	c.NS = namespace
	c.WantText(c.Kubectl("get", "pvc", "-n", c.NS, "-l", "storage-provisioner/backup"), "data-db-0")
	if got := runBusyPostgres(c).check(); got != backedUp {
		t.Fatalf("the second cluster has %d transactions, want %d", got, backedUp)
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
	pods.Verb("rollback", "wal", "--restart-pods", "--partial")
	if pods.Await("app"); len(found) != 2 || found[1] != "changed\nwal" {
		t.Fatalf("at its starts, the pod found %q", found)
	}
}
