//go:build linux

// Real PostgreSQL in an app's volume. It listens only on a socket in the app's /tmp.

package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/sandboxtest"
)

// asPostgres is for the pod of a database. initdb wants a user that /etc/passwd has, and this one is nobody.
var asPostgres = asUser(65534, 999)

// The database is one level down, because initdb must own its folder and fsGroup changes only the group.
const postgresData = "/data/pgdata"

func postgresFolder() (string, error) {
	initdb, err := filepath.EvalSymlinks(top + "/.tools/bin/initdb")
	return filepath.Dir(initdb), err
}

type postgres struct {
	app    *app
	bin    string
	server *job
}

func (a *app) postgres() *postgres {
	bin, err := postgresFolder()
	if err != nil {
		sandboxtest.Lacks(a.c, "PostgreSQL")
	}
	return &postgres{app: a, bin: bin}
}

func (p *postgres) commandLine(program string, args ...string) []string {
	return append([]string{"env", "PGHOST=/tmp", "PGUSER=postgres", "PGDATA=" + postgresData, filepath.Join(p.bin, program)}, args...)
}

// run runs one of PostgreSQL's programs, which must succeed.
func (p *postgres) run(program string, args ...string) string {
	p.app.c.Helper()
	out, err := outputOf(p.app.commandLine(p.commandLine(program, args...)...))
	if err != nil {
		p.app.c.Fatalf("%s %q: %v", program, args, err)
	}
	return out
}

func (p *postgres) initdb() {
	p.app.c.Helper()
	p.run("initdb", "--username=postgres", "--auth=trust")
}

// start waits until the server answers.
func (p *postgres) start() {
	c := p.app.c
	c.Helper()
	// fsGroup opens every file to the group at each mount, and PostgreSQL refuses such a folder. Its image does this too.
	p.app.sh("chmod 00700 " + postgresData)
	p.server = p.app.background(p.commandLine("postgres", "-k", "/tmp", "-c", "listen_addresses=")...)
	c.await("PostgreSQL answers", func() bool {
		if isClosed(p.server.exited) {
			c.Fatalf("PostgreSQL has exited: %s", c.read(p.server.logFile))
		}
		_, err := outputOf(p.app.commandLine(p.commandLine("pg_isready")...))
		return err == nil
	})
}

// stop shuts the server down cleanly. Unmounting the app, or a reboot, kills it instead.
func (p *postgres) stop() { p.server.end(syscall.SIGINT) }

// query returns one line for each row, with "|" between the columns.
func (p *postgres) query(sql string) string {
	p.app.c.Helper()
	return p.run("psql", "--no-psqlrc", "--no-align", "--tuples-only", "--command", sql)
}

// fillTables makes pgbench's tables, with 100,000 accounts and about 15 MB for each unit of scale.
func (p *postgres) fillTables(scale int) {
	p.app.c.Helper()
	p.run("pgbench", "--initialize", "--quiet", fmt.Sprint("--scale=", scale))
}

var pgbenchRate = regexp.MustCompile(`tps = ([0-9.]+)`)

// pgbench returns the transactions per second.
func (p *postgres) pgbench(args ...string) float64 {
	p.app.c.Helper()
	out := p.run("pgbench", args...)
	match := pgbenchRate.FindStringSubmatch(out)
	if match == nil {
		p.app.c.Fatalf("pgbench gave no rate: %s", out)
	}
	rate, err := strconv.ParseFloat(match[1], 64)
	p.app.c.must(err)
	return rate
}

// ledger sums up pgbench's tables as "accounts|transactions|digest of the balances".
func (p *postgres) ledger() string {
	p.app.c.Helper()
	return p.query(`select count(*), (select count(*) from pgbench_history), md5(string_agg(abalance::text, ',' order by aid)) from pgbench_accounts`)
}
