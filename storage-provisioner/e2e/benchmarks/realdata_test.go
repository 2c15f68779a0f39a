//go:build linux

package benchmarks

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// dataSet has a script that prints a directory of real data.
type dataSet struct{ name, needs, find string }

var dataSets = UsualOr([]dataSet{
	{"Go toolchain", "go", "go env GOROOT"},
	{"PostgreSQL", Checkout + "/.tools/bin/initdb", makePostgres},
	{"node_modules", "npm", "npm root --global"},
}, []dataSet{{"Go's archive packages", "go", `echo "$(go env GOROOT)/src/archive"`}})

// initdb refuses root, so this runs as nobody in a user namespace. The server cannot outlive the PID namespace.
const makePostgres = `PATH=$(dirname "$(realpath "$TOOLS/initdb")"):$PATH
	export PGDATA=$SCRATCH/pgdata PGHOST=$SCRATCH PGUSER=postgres
	"$TOOLS/bwrap" --unshare-user --uid 65534 --gid 65534 --unshare-pid --die-with-parent --dev-bind / / sh -ec '
		initdb --username=postgres --auth=trust
		pg_ctl start --options "-k $PGHOST -c listen_addresses="
		pgbench --initialize --quiet --scale=10
		pg_ctl stop' >&2
	echo "$PGDATA"`

var archiveEndings = []string{".tar.gz", ".tar.zst"}

const overLink = " at 100 Mbit/s"

// BenchmarkRealData is BenchmarkTransfers for data that compresses. DATA is a pattern for the names of dataSets.
func BenchmarkRealData(b *testing.B) {
	r := &transferBench{Addon: NewAddon(b, Node("n1"), Node("n2"))}
	r.Install()
	wanted, err := regexp.Compile(os.Getenv("DATA"))
	r.Must(err)
	slow := "--kubeconfig=" + r.link.open(r.Fixture)
	for b.Loop() {
		for _, set := range dataSets {
			if !wanted.MatchString(set.name) {
				continue
			}
			if _, err := exec.LookPath(set.needs); err != nil {
				b.Logf("%s is left out: %v", set.name, err)
				continue
			}
			r.took, r.peak = samples{}, samples{}
			dir, rounds := r.findData(set), UsualOr(Setting("ROUNDS", 3), 1)
			for round := range rounds {
				r.startAgents()
				// A toolchain from Go's module cache is read-only, and only root could remove such a copy.
				r.Sh(fmt.Sprintf("cp -a %q/. %q && chmod -R u+w source/", dir, r.newSource()))
				r.compareRealData(round)
				if round == rounds-1 {
					r.compareArchives(round, ".tar.gz", overLink, slow)
					r.compareMove(round, overLink, slow)
				}
				r.clear(true)
			}
			r.reportRealData(set.name + ", " + r.Sh(fmt.Sprintf("du -sh %q/ | cut -f1", dir)))
		}
	}
	b.ReportMetric(0, "ns/op")
}

// findData keeps the caller's environment, which go and npm need.
func (r *transferBench) findData(set dataSet) string {
	var said strings.Builder
	cmd := exec.Command("sh", "-ec", set.find)
	cmd.Env, cmd.Stderr = append(os.Environ(), "TOOLS="+Checkout+"/.tools/bin", "SCRATCH="+r.Scratch), &said
	out, err := cmd.Output()
	dir := strings.TrimSpace(string(out))
	if err != nil || dir == "" {
		r.Fatalf("found no data for %s: %v: %s", set.name, err, &said)
	}
	return dir
}

func (r *transferBench) compareRealData(round int) {
	for _, ending := range archiveEndings {
		r.compareArchives(round, ending, "")
	}
	r.compareMove(round, "")
	r.compare(round, "snapshot", copyAndSync, "snapshot", "db")
	r.compare(round, "rollback", copyAndSync, "rollback", "db")
}

// compareArchives gives flags to both the command and kubectl.
func (r *transferBench) compareArchives(round int, ending, how string, flags ...string) {
	file := r.Scratch + "/db" + ending
	r.Sh("rm -f base.tar.gz " + file)
	r.compare(round, "export to "+ending+how, r.inPod("n1", "pack -z", flags...)+" >base.tar.gz && sync base.tar.gz",
		append([]string{"export", "db", "-f", file}, flags...)...)
	r.took.add(ending, megabytes(r.Fixture, file))
	r.took.add("base size", megabytes(r.Fixture, r.Scratch+"/base.tar.gz"))
	r.compare(round, "import from "+ending+how, r.inPod("n1", "unpack -z", flags...)+" <base.tar.gz",
		append([]string{"import", importedName(ending, how), "-f", file, "--node", "n1"}, flags...)...)
}

func importedName(ending, how string) string {
	return map[string]string{"": "fast", overLink: "slow"}[how] + strings.ReplaceAll(ending, ".", "-")
}

func (r *transferBench) compareMove(round int, how string, flags ...string) {
	r.compare(round, "move"+how, r.inPod("n1", "pack", flags...)+" | "+r.inPod("n2", "unpack", flags...),
		append([]string{"move", importedName(".tar.gz", how), "--to", "n2"}, flags...)...)
}

func (r *transferBench) reportRealData(title string) {
	row, flush := table(r.Fixture)
	size := func(title, measure string) {
		ours, base := r.took.median(measure), r.took.median("base size")
		row("%s\t%.2f MB\t%.2f MB\t%.2f", title, ours, base, ours/base)
	}
	row("\n%s, on %d cores\tOurs\tBaseline\tRatio", title, runtime.NumCPU())
	for _, ending := range archiveEndings {
		export := "export to " + ending
		row("%s", r.besideBaseline(export))
		size("  its size", ending)
		row("  the agent's cores\t%.2f\t\t", r.took.median("agent "+export)/r.took.median(export))
		row("%s", r.besideBaseline("import from "+ending))
	}
	for _, measure := range []string{"move", "snapshot", "rollback"} {
		row("%s", r.besideBaseline(measure))
	}
	for _, measure := range []string{"export to .tar.gz", "import from .tar.gz", "move"} {
		row("%s", r.besideBaseline(measure+overLink))
		size("  its bytes, against the baseline's .tar.gz", "link "+measure+overLink)
	}
	flush()
}
