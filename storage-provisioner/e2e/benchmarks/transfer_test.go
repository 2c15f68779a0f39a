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

// transferBench has two agents as plain processes. Their exec also has the two verbs of the baseline, which run GNU
// tar.
type transferBench struct {
	*Addon
	took, peak samples
}

var transferVerbs = []string{"export", "import", "move", "snapshot", "rollback"}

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
				row("%s\t%s\t%s\t%.2f\t%.1f MB", verb, r.took.describe(verb), r.took.describe("base "+verb),
					r.took.median(verb)/r.took.median("base "+verb), slices.Max(r.peak[verb]))
			}
			row("The agents' peaks\t%.1f MB\t%.1f MB", slices.Max(r.peak["n1"]), slices.Max(r.peak["n2"]))
			row("Claim to Bound, during a move and idle\t%s\t%s\t%.2f",
				r.took.describe("busy"), r.took.describe("idle"), r.took.median("busy")/r.took.median("idle"))
			flush()
		}
	}
	b.ReportMetric(0, "ns/op")
}

// round starts new agents, so that their peaks are those of this round.
func (r *transferBench) round(round, files, size int) {
	for name, host := range r.Hosts {
		if earlier := r.Running[name]; earlier != nil {
			earlier.Stop()
		}
		r.PodOn(name)
		r.LaunchPlain(name, host+AddonRoot, r.AgentConfig()).AwaitLog("Started provisioner controller")
		r.serveBaseline(name)
	}
	r.AwaitDisks(2)
	dir := DirOf(r.Bound(r.Claim("db", InClass("local"), SentTo("n1"))))
	r.Must(os.Symlink(dir, r.Scratch+"/source"))
	r.fillForTransfer(dir, files, size)
	inPod := func(node, verb string) string {
		return fmt.Sprintf(
			"%s/.tools/bin/kubectl --cache-dir cache exec -n kube-system %s %s -- /storage-provisioner %s",
			Checkout, map[string]string{"unpack": "-i"}[verb], r.PodOn(node).Name, verb)
	}
	copyAndSync := `cp -a --reflink=auto source/. "$(mktemp -d baseline.XXXXXX)" && sync -f .`
	r.compare(round, inPod("n1", "pack")+" >base.tar && sync base.tar", "export", "db", "-f", r.Scratch+"/db.tar")
	r.compare(round, inPod("n1", "unpack")+" <base.tar",
		"import", "imported", "-f", r.Scratch+"/db.tar", "--node", "n1")
	r.compare(round, inPod("n1", "pack")+" | "+inPod("n2", "unpack"), "move", "imported", "--to", "n2")
	r.compare(round, copyAndSync, "snapshot", "db")
	r.compare(round, copyAndSync, "rollback", "db")
	r.timeClaimsBesideAMove()
	for name, agent := range r.Running {
		r.peak[name] = append(r.peak[name], peakOf(agent.PID))
	}
	r.DeleteWorkloads()
	r.AwaitNoPVs()
	r.Verb("discard", "--all", "--yes")
	r.Sh("rm -rf source baseline.* *.tar")
	for _, host := range r.Hosts {
		r.Await("the trash is purged", func() bool { return r.Sh("ls "+host+AddonRoot+"/"+MetaDir+"/trash") == "" })
	}
	// ext4 is slow to hand out inodes that were freed in the last half minute.
	if r.Sh("sync -f ."); files > 1 {
		time.Sleep(35 * time.Second)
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

// compare times a verb and a script, which swap order each round.
func (r *transferBench) compare(round int, baseline string, args ...string) {
	turns := []func(){func() {
		start := time.Now()
		r.Sh(baseline)
		r.took.since("base "+args[0], start)
	}, func() {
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
		if r.took.since(args[0], start); code != 0 {
			r.Fatalf("%q: %s", args, said)
		}
		sampling.Wait()
		r.peak[args[0]] = append(r.peak[args[0]], peak)
	}}
	for turn := range turns {
		r.Sh("sync -f .")
		turns[(round+turn)%2]()
	}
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

// serveBaseline lets an exec run tar as well as the relay.
func (r *transferBench) serveBaseline(node string) {
	r.ServeExecOf(node, fmt.Sprintf(`case $1 in
		pack) exec tar -C %[1]s/source/ -cf - . ;;
		unpack) cd "$(mktemp -d %[1]s/baseline.XXXXXX)" && tar -xf - && exec sync -f . ;;
		esac; exec %[2]s "$@"`, r.Scratch, Binary))
}
