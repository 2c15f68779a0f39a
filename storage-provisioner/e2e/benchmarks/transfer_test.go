//go:build linux

package benchmarks

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// transferBench has two agents as plain processes. Their exec also has the verbs of the baseline, which run GNU tar.
type transferBench struct {
	*Addon
	took, peak samples
	link       slowLink
}

const (
	// Random data does not compress, so this shows what trying costs.
	gzipOverPlain = "export to .tar.gz, against ours to .tar"
	copyAndSync   = `cp -a --reflink=auto source/. "$(mktemp -d baseline.XXXXXX)" && sync -f .`
)

var transferVerbs = []string{"export", gzipOverPlain, "import", "move", "snapshot", "rollback"}

type transferWorkload struct {
	name        string
	files, size int
}

var transferWorkloads = UsualOr([]transferWorkload{
	{"A tenth of 2 GiB", 1, 2 << 30 / 10}, {"One file of 2 GiB", 1, 2 << 30},
	{"10,000 files", 10_000, 0}, {"100,000 files", 100_000, 0},
}, []transferWorkload{{"One file of 1 MiB", 1, 1 << 20}})

func BenchmarkTransfers(b *testing.B) {
	r := &transferBench{Addon: NewAddon(b, Node("n1"), Node("n2"))}
	r.Install()

	row, flush := table(r.Fixture)
	for b.Loop() {
		for _, workload := range transferWorkloads {
			r.took, r.peak = samples{}, samples{}
			for round := range UsualOr(Setting("ROUNDS", 3), 1) {
				r.round(round, workload.files, workload.size)
			}
			row("\n%s, on %d cores\tOurs\tBaseline\tRatio\tThe command's peak", workload.name, runtime.NumCPU())
			for _, verb := range transferVerbs {
				row("%s\t%.1f MB", r.besideBaseline(verb), slices.Max(r.peak[verb]))
			}
			row("The agents' peaks\t%.1f MB\t%.1f MB", slices.Max(r.peak["n1"]), slices.Max(r.peak["n2"]))
			row("Claim to Bound, during a move and idle\t%s\t%s\t%.2f",
				r.took.describe("busy"), r.took.describe("idle"), r.took.median("busy")/r.took.median("idle"))
			flush()
		}
	}
	b.ReportMetric(0, "ns/op")
}

func (r *transferBench) round(round, files, size int) {
	r.startAgents()
	r.fillForTransfer(r.newSource(), files, size)
	r.compare(round, "export", r.inPod("n1", "pack")+" >base.tar && sync base.tar",
		"export", "db", "-f", r.Scratch+"/db.tar")
	r.compare(round, gzipOverPlain, "sp export db -f plain.tar", "export", "db", "-f", r.Scratch+"/db.tar.gz")
	r.Sh("rm plain.tar db.tar.gz")
	r.compare(round, "import", r.inPod("n1", "unpack")+" <base.tar",
		"import", "imported", "-f", r.Scratch+"/db.tar", "--node", "n1")
	r.compare(round, "move", r.inPod("n1", "pack")+" | "+r.inPod("n2", "unpack"), "move", "imported", "--to", "n2")
	r.compare(round, "snapshot", copyAndSync, "snapshot", "db")
	r.compare(round, "rollback", copyAndSync, "rollback", "db")
	r.timeClaimsBesideAMove()
	for name, agent := range r.Running {
		r.peak[name] = append(r.peak[name], peakOf(agent.PID))
	}
	r.clear(files > 1)
}

// startAgents replaces any that run, so that their peaks are those of one round.
func (r *transferBench) startAgents() {
	for name, host := range r.Hosts {
		if earlier := r.Running[name]; earlier != nil {
			earlier.Stop()
		}
		r.PodOn(name)
		r.LaunchPlain(name, host+AddonRoot, r.AgentConfig()).AwaitLog("Started provisioner controller")
		r.serveBaseline(name)
	}
	r.AwaitDisks(2)
}

// newSource makes the claim db, which the baselines read too, and returns its directory.
func (r *transferBench) newSource() string {
	dir := DirOf(r.Bound(r.Claim("db", InClass("local"), SentTo("n1"))))
	r.Must(os.Symlink(dir, r.Scratch+"/source"))
	return dir
}

// inPod returns the command line for a verb of serveBaseline.
func (r *transferBench) inPod(node, verb string, flags ...string) string {
	if strings.HasPrefix(verb, "unpack") {
		flags = append(flags, "-i")
	}
	return fmt.Sprintf("%s/.tools/bin/kubectl --cache-dir cache exec -n kube-system %s %s -- /storage-provisioner %s",
		Checkout, strings.Join(flags, " "), r.PodOn(node).Name, verb)
}

func (r *transferBench) clear(manyFiles bool) {
	r.DeleteWorkloads()
	r.AwaitNoPVs()
	r.Verb("discard", "--all", "--yes")
	r.Sh("rm -rf source baseline.* *.tar *.tar.*")
	for _, host := range r.Hosts {
		r.Await("the trash is purged", func() bool { return r.Sh("ls "+host+AddonRoot+"/"+MetaDir+"/trash") == "" })
	}
	// ext4 is slow to hand out inodes that were freed in the last half minute.
	if r.Sh("sync -f ."); manyFiles {
		time.Sleep(UsualOr(35*time.Second, 0))
	}
}

// fillForTransfer writes random bytes. Without a size, the files have 1 to 4,096 bytes, and each folder has 1,000.
func (r *transferBench) fillForTransfer(dir string, files, size int) {
	random := rand.NewChaCha8([32]byte{})
	for i := range files {
		r.Must(os.MkdirAll(fmt.Sprint(dir, "/", i/1000), 0o755))
		file, err := os.Create(fmt.Sprint(dir, "/", i/1000, "/", i))
		r.Must(err)
		r.Do(io.CopyN(file, random, int64(cmp.Or(size, 1+i%4096))))
		r.Must(file.Close())
	}
}

// compare times a verb and a script, which swap order each round. It also notes what the verb cost the agent of n1, and
// what it sent over the link.
func (r *transferBench) compare(round int, measure, baseline string, args ...string) {
	turns := []func(){func() {
		start := time.Now()
		r.Sh(baseline)
		r.took.since("base "+measure, start)
	}, func() {
		r.link.takeBusier()
		used := processorTimeOf(r.Fixture, r.Running["n1"], func() { r.timeVerb(measure, args...) })
		r.took.add("agent "+measure, used)
		r.took.add("link "+measure, r.link.takeBusier())
	}}
	for turn := range turns {
		r.Sh("sync -f .")
		turns[(round+turn)%2]()
	}
}

func (r *transferBench) timeVerb(measure string, args ...string) {
	start := time.Now()
	process, wait := r.InBackground(args...)
	var peak float64
	var sampling sync.WaitGroup
	sampling.Go(func() {
		for now := peakOf(process.Pid); now > 0; now = peakOf(process.Pid) {
			peak = now
			time.Sleep(20 * time.Millisecond)
		}
	})
	code, said := wait()
	if r.took.since(measure, start); code != 0 {
		r.Fatalf("%q: %s", args, said)
	}
	sampling.Wait()
	r.peak.add(measure, peak)
}

// besideBaseline returns a table's cells for what compare has timed: the measure, ours, the baseline and their ratio.
func (r *transferBench) besideBaseline(measure string) string {
	return fmt.Sprintf("%s\t%s\t%s\t%.2f", measure, r.took.describe(measure), r.took.describe("base "+measure),
		r.took.median(measure)/r.took.median("base "+measure))
}

// timeClaimsBesideAMove makes claims on the node that the data goes to.
func (r *transferBench) timeClaimsBesideAMove() {
	timeClaim := func(measure string) {
		start := time.Now()
		r.Bound(r.Claim(fmt.Sprint(measure, "-", len(r.took[measure])), InClass("local"), SentTo("n1")))
		r.took.since(measure, start)
		time.Sleep(200 * time.Millisecond)
	}
	for range 5 {
		timeClaim("idle")
	}
	moved := make(chan struct{})
	_, wait := r.InBackground("move", "imported", "--to", "n1")
	go func() {
		defer close(moved)
		if code, said := wait(); code != 0 {
			r.Error(said)
		}
	}()
	for timeClaim("busy"); !IsClosed(moved); {
		timeClaim("busy")
	}
}

// peakOf returns a process's VmHWM in megabytes, or 0 once it has exited.
func peakOf(pid int) (megabytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &megabytes)
	return megabytes * 1024 / 1e6
}

// serveBaseline lets an exec run tar as well as the relay. A second argument is a flag for tar.
func (r *transferBench) serveBaseline(node string) {
	r.ServeExecOf(node, fmt.Sprintf(`case $1 in
		nothing) exit ;;
		pack) exec tar -C %[1]s/source/ $2 -cf - . ;;
		unpack) cd "$(mktemp -d %[1]s/baseline.XXXXXX)" && tar $2 -xf - && exec sync -f . ;;
		esac; exec %[2]s "$@"`, r.Scratch, Binary))
}
