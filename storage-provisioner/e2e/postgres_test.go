//go:build linux

package e2e

import (
	"errors"
	"testing"
)

// withDatabase starts PostgreSQL on a claim in a new pod, and stops it cleanly afterwards.
func (c *addon) withDatabase(claim string, use func(*postgres)) {
	c.Helper()
	app := c.startApp("postgres", claim, "", asPostgres)
	db := app.postgres()
	if app.sh("ls /data") == "" {
		db.initdb()
	}
	db.start()
	use(db)
	db.stop()
	app.remove()
}

func (c *addon) wantLedger(claim, want string) {
	c.Helper()
	c.withDatabase(claim, func(db *postgres) {
		if got := db.ledger(); got != want {
			c.Fatalf("%s has the rows %s, want %s", claim, got, want)
		}
	})
}

func TestPostgresKeepsItsRowsWhereverItsDataGoes(t *testing.T) {
	backup, ledgers := t.TempDir(), map[string]string{}
	t.Run("first cluster", func(t *testing.T) {
		c := withExec(t, node("n1"), node("n2"))
		for _, name := range []string{"local", "sized"} {
			c.bound(c.claim(name, inClass(name), asking("256Mi"), sentTo("n1")))
			c.withDatabase(name, func(db *postgres) {
				db.fillTables(1)
				db.pgbench("--transactions=200")
				ledgers[name] = db.ledger()
			})
			c.verb("move", name, "--to", "n2")
			c.withDatabase(name, func(db *postgres) {
				// The server is running, so the snapshot is of a database that has to recover.
				c.verb("snapshot", name, "--name", name+"-seeded")
				before := db.ledger()
				if db.pgbench("--transactions=50", "--no-vacuum"); before != ledgers[name] || db.ledger() == before || db.app.node.name != "n2" {
					c.Fatalf("after the move the rows are %s, want %s", before, ledgers[name])
				}
			})
			c.verb("rollback", name)
			c.wantLedger(name, ledgers[name])
			c.deleteClaim(name + "-seeded")
		}
		c.verb("export", "--all", "-f", backup)
	})
	if t.Failed() || len(ledgers) == 0 { // the first part has said why it failed or was skipped
		return
	}
	if err := errors.Join(stopCluster(), startCluster()); err != nil {
		t.Fatal(err)
	}
	c := withExec(t, node("other"))
	c.verb("import", "--all", "-f", backup)
	for name, want := range ledgers {
		if c.wantLedger(name, want); c.pvOf(name).Spec.StorageClassName != name {
			c.Fatalf("%s is in another class", name)
		}
	}
	c.refusedIn("import small --size 16Mi -f "+backup+"/sized.tar.gz", "does not fit", "larger --size")
	c.wantNoClaim("small")
}
