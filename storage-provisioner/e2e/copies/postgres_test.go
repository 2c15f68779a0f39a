//go:build linux

package copies

import (
	"errors"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// withDatabase starts PostgreSQL on a claim in a new pod, and stops it cleanly afterwards.
func withDatabase(c *Addon, claim string, use func(*Postgres)) {
	c.Helper()
	app := c.StartApp("postgres", claim, "", AsPostgres)
	db := app.Postgres()
	if app.Sh("ls /data") == "" {
		db.Initdb()
	}
	db.Start()
	use(db)
	db.Stop()
	app.Remove()
}

func wantLedger(c *Addon, claim, want string) {
	c.Helper()
	withDatabase(c, claim, func(db *Postgres) {
		if got := db.Ledger(); got != want {
			c.Fatalf("%s has the rows %s, want %s", claim, got, want)
		}
	})
}

func TestPostgresKeepsItsRowsWhereverItsDataGoes(t *testing.T) {
	backup, ledgers := t.TempDir(), map[string]string{}
	t.Run("first cluster", func(t *testing.T) {
		c := WithExec(t, Node("n1"), Node("n2"))
		for _, name := range []string{"local", "sized"} {
			c.Bound(c.Claim(name, InClass(name), Asking("256Mi"), SentTo("n1")))
			withDatabase(c, name, func(db *Postgres) {
				db.FillTables(1)
				db.Pgbench("--transactions=200")
				ledgers[name] = db.Ledger()
			})
			c.Verb("move", name, "--to", "n2")
			withDatabase(c, name, func(db *Postgres) {
				// The server is running, so the snapshot is of a database that has to recover.
				c.Verb("snapshot", name, "--name", name+"-seeded")
				before := db.Ledger()
				if db.Pgbench("--transactions=50", "--no-vacuum"); before != ledgers[name] || db.Ledger() == before ||
					db.App.Node.Name != "n2" {
					c.Fatalf("after the move the rows are %s, want %s", before, ledgers[name])
				}
			})
			c.Verb("rollback", name)
			wantLedger(c, name, ledgers[name])
			c.DeleteClaim(name + "-seeded")
		}
		c.Verb("export", "--all", "-f", backup)
	})
	if t.Failed() || len(ledgers) == 0 { // the first part has said why it failed or was skipped
		return
	}
	if err := errors.Join(StopCluster(), StartCluster()); err != nil {
		t.Fatal(err)
	}
	c := WithExec(t, Node("other"))
	c.Verb("import", "--all", "-f", backup)
	for name, want := range ledgers {
		if wantLedger(c, name, want); c.PVOf(name).Spec.StorageClassName != name {
			c.Fatalf("%s is in another class", name)
		}
	}
	c.RefusedIn("import small --size 16Mi -f "+backup+"/sized.tar.gz", "does not fit", "larger --size")
	c.WantNoClaim("small")
}
