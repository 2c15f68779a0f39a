//go:build linux

package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

const meta = ".storage-provisioner"

var (
	// ctx outlives a test's own context, which ends before its clean-up begins.
	ctx = context.Background()

	get    = metav1.GetOptions{}
	list   = metav1.ListOptions{}
	create = metav1.CreateOptions{}
	now    = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
)

// fixture is one test's namespace and root. At the end it deletes the claims that are left, and
// checks that the agent leaves nothing behind, in the cluster or on the disk.
type fixture struct {
	testing.TB
	ns      string
	scratch string
	root    string   // as the agent and its PVs name it
	mounted string   // where the test finds the agent's "/", if the agent is in a sandbox
	agent   *process // the latest
	agents  []*process
	proxies []*httptest.Server
	kept    []string // what is meant to stay in the root

	failure atomic.Value // the first fatal message
}

// newFixture is for a test under the stock manifest.
func newFixture(t testing.TB) *fixture {
	f := newBareFixture(t)
	f.must(applyStock())
	t.Cleanup(f.checkForLeaks)
	f.setLock("")
	return f
}

func newBareFixture(t testing.TB) *fixture {
	scratch, err := os.MkdirTemp("", "storage-provisioner-test-")
	f := &fixture{TB: t, scratch: scratch, root: filepath.Join(scratch, "root")}
	f.must(err)
	f.must(os.Chmod(scratch, 0o755))
	t.Cleanup(func() { f.must(os.RemoveAll(scratch)) })
	t.Cleanup(f.clearCluster)
	f.useNamespace("test-" + rand.String(8))
	return f
}

// Fatal notes the message for clearCluster.
func (f *fixture) Fatal(args ...any) {
	f.Helper()
	f.Fatalf("%s", fmt.Sprint(args...))
}

// Fatalf notes the message for clearCluster.
func (f *fixture) Fatalf(format string, args ...any) {
	f.Helper()
	f.failure.CompareAndSwap(nil, fmt.Sprintf(format, args...))
	f.TB.Fatalf(format, args...)
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// do is must for a call whose result is of no interest.
func (f *fixture) do(_ any, err error) {
	f.Helper()
	f.must(err)
}

func (f *fixture) await(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f *fixture) useNamespace(name string) {
	f.ns = name
	f.do(admin.CoreV1().Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create))
}

// pauseControllers freezes the controller manager, so that whatever happens meanwhile is the agent's doing.
func (f *fixture) pauseControllers() (resume func()) {
	f.do(cluster("signal", "STOP", "controller-manager"))
	resume = func() { f.do(cluster("signal", "CONT", "controller-manager")) }
	f.Cleanup(resume)
	return resume
}

// path returns a path in the namespace's folder.
func (f *fixture) path(name string) string { return filepath.Join(f.root, f.ns, name) }

// pathOf returns where a claim's directory should be, unless its class chooses the path.
func (f *fixture) pathOf(claim *pvc) string { return f.path(folderOf(claim)) }

func folderOf(claim *pvc) string { return fmt.Sprintf("%.246s_%.8s", claim.Name, claim.UID) }

func (f *fixture) write(dir, text string) {
	f.Helper()
	f.must(os.WriteFile(f.mounted+dir+"/data", []byte(text), 0o644))
}

// plant makes a directory with data, as somebody other than the agent would.
func (f *fixture) plant(dir, text string) {
	f.Helper()
	f.must(os.MkdirAll(dir, 0o777))
	f.write(dir, text)
}

func (f *fixture) wantData(dir, want string) {
	f.Helper()
	if got, err := os.ReadFile(f.mounted + dir + "/data"); err != nil || string(got) != want {
		f.Fatalf("%s holds %q (%v), want %q", dir, got, err, want)
	}
}

func (f *fixture) wantEmpty(dir string) {
	f.Helper()
	if entries, err := os.ReadDir(f.mounted + dir); err != nil || len(entries) > 0 {
		f.Fatalf("%s holds %v (%v), want it empty", dir, entries, err)
	}
}

func (f *fixture) exists(path string) bool {
	_, err := os.Lstat(f.mounted + path)
	return err == nil
}

// record returns the path of a PV's record in the folder "pending" or "volumes".
func (f *fixture) record(folder, pv string) string {
	return filepath.Join(f.root, meta, folder, pv+".json")
}

func (f *fixture) keep(paths ...string) { f.kept = append(f.kept, paths...) }

// leftovers lists what is in the root, but for its fixed layout, trash that is whole, and what is meant to stay.
func (f *fixture) leftovers() (found []string) {
	fixed := []string{".", meta, meta + "/root.json", meta + "/reserve", meta + "/agent.sock", meta + "/lock", meta + "/pending", meta + "/volumes", meta + "/trash"}
	_ = fs.WalkDir(os.DirFS(f.mounted+f.root), ".", func(path string, entry fs.DirEntry, _ error) error {
		full := filepath.Join(f.root, path)
		related := func(kept string) bool {
			return strings.HasPrefix(kept+"/", full+"/") || strings.HasPrefix(full, kept+"/")
		}
		if item := strings.TrimSuffix(full, ".json"); filepath.Dir(path) == meta+"/trash" && f.exists(item) && f.exists(item+".json") {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if entry != nil && !slices.Contains(fixed, path) && !slices.ContainsFunc(f.kept, related) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

func (f *fixture) wantCleanRoot() {
	f.Helper()
	if found := f.leftovers(); len(found) > 0 {
		f.Fatalf("the root holds %q", found)
	}
}

func (f *fixture) awaitCleanRoot() {
	f.Helper()
	f.await("the root is clean", func() bool { return len(f.leftovers()) == 0 })
}

// committed waits until a PV's record has left the pending folder, and returns its path.
func (f *fixture) committed(volume *pv) string {
	f.Helper()
	record := f.record("volumes", volume.Name)
	f.await("the record is committed", func() bool { return f.exists(record) })
	return record
}

func (f *fixture) deleteWorkloads() {
	f.must(admin.CoreV1().Pods(f.ns).DeleteCollection(ctx, now, list))
	f.must(admin.CoreV1().PersistentVolumeClaims(f.ns).DeleteCollection(ctx, now, list))
}

func (f *fixture) awaitNoPVs() {
	f.Helper()
	f.await("all PVs are gone", func() bool { return len(f.allPVs()) == 0 })
}

func (f *fixture) checkForLeaks() {
	if f.Failed() || f.Skipped() {
		return
	}
	f.deleteWorkloads()
	f.awaitNoPVs()
	f.awaitCleanRoot()
	for _, path := range f.kept {
		if !f.exists(path) {
			f.Errorf("%s is gone", path)
		}
	}
	for _, agent := range f.agents {
		agent.stop()
	}
}

// clearCluster keeps one test's failure from the next.
func (f *fixture) clearCluster() {
	for i, agent := range f.agents {
		agent.kill()
		if f.Failed() {
			f.Logf("agent %d logged:\n%s", i, agent.log())
		}
	}
	for _, server := range f.proxies {
		server.Close()
	}
	if f.Failed() {
		events, _ := cluster("run", "kubectl", "get", "pv,pvc,events", "-n", f.ns)
		f.Logf("the root holds %q\n%s", f.leftovers(), events)
		// The logs are long, and a CI system may show only their end.
		if failure := f.failure.Load(); failure != nil {
			f.Logf("the test stopped with: %v", failure)
		}
	}
	f.deleteWorkloads()
	f.must(admin.CoreV1().PersistentVolumes().DeleteCollection(ctx, now, list))
	f.must(admin.CoreV1().Events("default").DeleteCollection(ctx, now, metav1.ListOptions{FieldSelector: "reason=TrashPurgedEarly"}))
	f.must(admin.StorageV1().StorageClasses().DeleteCollection(ctx, now, metav1.ListOptions{FieldSelector: "metadata.name!=standard"}))
	f.awaitNoPVs()
}

func (f *fixture) warnings(object metav1.Object) []v1.Event {
	f.Helper()
	events, err := admin.CoreV1().Events("").List(ctx, metav1.ListOptions{
		FieldSelector: fmt.Sprintf("type=Warning,involvedObject.uid=%s,source!=persistentvolume-controller,source!=volume_expand", object.GetUID()),
	})
	f.must(err)
	return events.Items
}

// awaitWarning waits for the agent's warning on an object, and checks that it is the only one.
func (f *fixture) awaitWarning(object metav1.Object, reason string, parts ...string) v1.Event {
	f.Helper()
	f.await(object.GetName()+" has a warning", func() bool { return len(f.warnings(object)) > 0 })
	events := f.warnings(object)
	missing := func(part string) bool { return !strings.Contains(events[0].Message, part) }
	if len(events) != 1 || events[0].Reason != reason || slices.ContainsFunc(parts, missing) {
		f.Fatalf("want one %s warning with %q, got %v", reason, parts, events)
	}
	f.wantDoctorToReport(events[0])
	return events[0]
}
