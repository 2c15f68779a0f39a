//go:build linux

package copies

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/helmtest"
)

func TestBackupOfANamespaceIsWholeOrSaysWhatItLacks(t *testing.T) {
	f := InParallel(t)
	backup := " --all -f " + f.Scratch + "/backup"
	f.SetPolicy(f.Filled("kept"), v1.PersistentVolumeReclaimRetain)
	f.Filled("plain")
	f.Claim("unused", InClass("missing"))
	f.WantText(f.Sh("sp export"+backup), "unused has no volume yet")

	f.Claim("restoring", InClass("missing"), Restoring("earlier"))
	f.HandMadePV(f.NS, f.Scratch+"/elsewhere", func(p *PV) { p.Spec.StorageClassName = "other" })
	foreign := f.Bound(f.Claim("foreign", InClass("other")))
	f.RefusedIn("export"+backup, "Exported claim "+f.NS+"/plain",
		"foreign has a volume that storage-provisioner did not", "restoring is not Bound", "2 of 4 volumes")
	f.DeleteClaim("foreign")
	f.DeletePV(foreign)

	f.Sh("sp snapshot kept --name instant; sp export instant -f instant.tar; grep -a '\"retain\":true' instant.tar")
	f.SetPolicy(f.PVOf("kept"), v1.PersistentVolumeReclaimDelete)
	f.Deleted(f.PVOf("kept"))
	f.Deleted(f.PVOf("plain"))
	f.Sh("cd backup; touch logs.tar.xz .DS_Store; mkdir lost+found older")
	f.RefusedIn("import"+backup, `logs.tar.xz" is not`, `older" is not`, "2 of 4")
	kept, plain := f.PVOf("kept"), f.PVOf("plain")
	if f.WantData(DirOf(kept), "kept"); kept.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain ||
		plain.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimDelete {
		f.Fatalf("got %+v and %+v", kept.Spec, plain.Spec)
	}
	f.SetPolicy(kept, v1.PersistentVolumeReclaimDelete)

	// With neither -n nor a claim's name, nothing says that the default namespace's claim is meant.
	f.Kubectl("create", "-n", "default", "-f", helmtest.ValuesFile(t, ClaimManifest("kept", "", "")))
	f.Kubectl("wait", "-n", "default", "--for=jsonpath={.status.phase}=Bound", "pvc/kept")
	f.Refused([]string{"import", "--replace", "-f", f.Scratch + "/backup/kept.tar.gz"}, "is from namespace", "-n")
	f.CLI("import", "kept", "--replace", "-f", f.Scratch+"/backup/kept.tar.gz")
	f.Kubectl("delete", "-n", "default", "pvc/kept")

	// A Lost claim whose data is gone does not pass for the earlier claim of its name, which is in the trash.
	f.Deleted(plain)
	f.Claim("plain", func(c *PVC) {
		c.Spec.VolumeName, c.Annotations = "gone", map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	})
	f.Await("the claim is Lost", func() bool { return f.Latest(NewClaim("plain")).Status.Phase == v1.ClaimLost })
	f.RefusedIn("export plain -f "+f.Scratch+"/lost.tar", "gone")
}

func TestArchivesOfOtherTools(t *testing.T) {
	f := InParallel(t)
	holds := func(claim, want string) {
		t.Helper()
		if got := f.Sh("sp export " + claim + " -f - | tar -tf - | sort | xargs"); got != want {
			f.Fatalf("%s holds %q, want %q", claim, got, want)
		}
	}
	// tar compares times with that of the last archive, and a file's time can lag by a tick of the clock.
	f.Sh(`mkdir tree; echo one >tree/monday; sleep 0.05; tar -C tree -g $PWD/state -cf level0.tar .
		echo two >tree/tuesday; tar -C tree -g $PWD/state -cf level1.tar .; sp import ledger -f level0.tar`)
	f.RefusedIn("import ledger --replace -f "+f.Scratch+"/level1.tar", `lacks "./monday"`, "`tar --incremental -xf`")
	holds("ledger", "./ ./monday")
	f.Sh(`mkdir chain; for level in 0 1; do tar --incremental -xf level$level.tar -C chain; done
		tar -C chain -cf - . | sp import ledger --replace -f -`)
	holds("ledger", "./ ./monday ./tuesday")

	f.Sh(`mkdir store; echo 1 >store/catalog; ln store/catalog store/index; tar -czf wrapped.tar.gz store
		tar -czPf rooted.tar.gz --transform 's,^,/saved/,' store`)
	f.WantText(f.Sh("sp import wrapped -f wrapped.tar.gz"), `"store/"`, "--replace --strip-components 1.")
	f.Sh("sp import wrapped -f wrapped.tar.gz --replace --strip-components 1")
	holds("wrapped", "./ ./catalog ./index")
	f.WantText(f.Sh("sp import rooted -f rooted.tar.gz"), `"saved/store/"`, "--strip-components 2.")
	if said := f.Sh(`sp export rooted -f - | sp import own -f -
		sp import stripped -f rooted.tar.gz --strip-components 2`); strings.Contains(said, "--strip") {
		f.Fatal(said)
	}
	holds("own", "./ ./saved/ ./saved/store/ ./saved/store/catalog ./saved/store/index")
	holds("stripped", "./ ./catalog ./index")
	again := "import stripped --replace -f " + f.Scratch + "/rooted.tar.gz --strip-components "
	f.RefusedIn(again+"3", "leaves nothing", "are unchanged")

	f.WantText(f.Sh(`tar -C store -cf nfs.tar --format pax --pax-option SCHILY.xattr.system.nfs4_acl:=rules .
		sp import nfs -f nfs.tar; sp import nfs -f nfs.tar --replace 2>&1 | grep nfs4_acl`), "3 of the entries")
}

func TestBackupOfAClaimWithTheLongestName(t *testing.T) {
	f := InParallel(t)
	name := strings.Repeat("n", 253)
	pv := f.Filled(name)
	f.Sh("sp export --all -f backup; sp export --all -f backup/; sp export " + name + " -f " + name + ".t")
	f.Deleted(pv)
	f.Sh("sp import --all -f backup; sp import --all -f backup --replace")
	f.WantData(DirOf(f.PVOf(name)), name)
}

// Reading these holes would take an hour.
func TestHolesAreNeitherMovedNorImported(t *testing.T) {
	c := WithExec(t, Node("n1"), Node("n2"))
	dir := c.Dir(c.FilledOn("n1", c.Claim("logs", InClass("local"), SentTo("n1"))))
	c.Sh("cd " + dir + "; for i in $(seq 10); do truncate -s 15T lastlog$i; echo end >>lastlog$i; done")
	c.Sh("tar -C " + dir + " -cSf - . | sp import foreign --class local -f -")
	c.Sh("sp move logs --to n2; sp export logs -f logs.tar.gz; sp import own -f logs.tar.gz")
	for _, claim := range []string{"logs", "foreign", "own"} {
		c.Sh("sp export " + claim + " -f - | tar -xf -; tail -c 4 lastlog10 | grep end; rm lastlog*")
	}
}

func TestHelmAdoptsOnlyAClaimOfTheOriginalName(t *testing.T) {
	f := InParallel(t)
	f.Helm("install", "shop", Testdata+"/chart")
	f.Write(DirOf(f.Bound(NewClaim("db"))), "seeded")
	f.Sh("sp snapshot db --name seeded; sp export db -f - | sp import copy -f -")
	// This snapshot does not come from the command, so it does not describe its source.
	f.Bound(f.Claim("by-hand", CloneOf("db"), Annotated("storage-provisioner/snapshot-of", "db")))
	f.Sh("sp export by-hand -f by-hand.tar")
	f.Helm("uninstall", "shop", "--wait")
	f.Verb("restore", "db", "--name", "restored")
	for _, name := range []string{"copy", "restored"} {
		claim := f.Latest(NewClaim(name))
		release := claim.Annotations["meta.helm.sh/release-name"]
		if len(claim.Labels) != 1 || claim.Labels["revision"] == "" || release != "" {
			f.Fatalf("got %+v", claim.ObjectMeta)
		}
	}

	f.Sh("sp export seeded -f seeded.tar")
	var superseded string
	for _, file := range []string{"seeded.tar", "by-hand.tar"} {
		f.Sh("sp import db -f " + file)
		f.Helm("install", "shop", Testdata+"/chart", "--set", "revision=two")
		f.WantData(DirOf(f.PVOf("db")), "seeded")
		superseded = f.SupersededID(f.Verb("rollback", "db", "--to", "seeded"))
		f.Helm("uninstall", "shop", "--wait")
	}
	f.Verb("restore", superseded)
	f.Helm("install", "shop", Testdata+"/chart")
}

// exportWhile calls change in the middle of an export to a pipe, and keeps what was sent as piped.tar.
// The volume must have more data than the buffers on the way can hold.
func exportWhile(f *Fixture, change func(), args ...string) (code int, said string) {
	f.Helper()
	var sent, stderr bytes.Buffer
	cmd := Command(append([]string{"export", "-f", "-", "-n", f.NS}, args...)...)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	f.Must(err)
	f.Must(cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	f.Do(io.CopyN(&sent, stdout, 512))
	change()
	f.Do(io.Copy(&sent, stdout))
	_ = cmd.Wait()
	f.Must(os.WriteFile(f.Scratch+"/piped.tar", sent.Bytes(), 0o600))
	return cmd.ProcessState.ExitCode(), stderr.String()
}

// wantTornExport checks that an export fails if change runs meanwhile, and that its output cannot be imported.
func wantTornExport(f *Fixture, claim, file string, change func()) {
	f.Helper()
	code, said := exportWhile(f, change, claim)
	if f.WantText(said, file+" changed while", "--live"); code != 1 {
		f.Fatalf("exit %d: %s", code, said)
	}
	f.RefusedIn("import torn -f "+f.Scratch+"/piped.tar", "is truncated")
}

func TestExportSeesWritesToSizedVolumes(t *testing.T) {
	c := WithExec(t, Node("n1"))
	c.Bound(c.Claim("files", InClass("sized"), Asking("64Mi"), SentTo("n1")))
	files := c.StartApp("files", "files", "")
	files.Sh("dd if=/dev/urandom of=/data/large bs=1M count=40")
	wantTornExport(c.Fixture, "files", `"large"`, func() { files.Sh("echo more >>/data/large") })

	c.Bound(c.Claim("raw", InClass("sized"), RawDevice, Asking("40Mi"), SentTo("n1")))
	raw := c.StartApp("raw", "raw", "")
	raw.Sh("dd if=/dev/urandom of=/dev/data bs=1M count=40")
	for _, how := range []string{"conv=fsync", "oflag=direct"} {
		wantTornExport(c.Fixture, "raw", `"."`, func() {
			raw.Sh("dd if=/dev/urandom of=/dev/data bs=4k count=1 " + how)
		})
	}
	raw.Sh("printf unsynced >/dev/data")
	c.Sh("sp export raw -f raw.tar; tar -xf raw.tar; head -c 8 volume.img | grep unsynced")
}

func TestExportOfAVolumeInUseNeedsAFilesystemThatShowsChanges(t *testing.T) {
	inMemory, err := os.MkdirTemp("/dev/shm", "storage-provisioner-test-")
	if err != nil {
		t.Skip("there is no tmpfs to write to: ", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(inMemory) })
	f := NewFixture(t)
	f.Root = inMemory + "/root"
	f.Start()
	f.AwaitDisks(1)
	db := f.Filled("db")
	f.Sh("sp export db -f db.tar")
	f.Pod("app", "db", "", Pinned(Home))
	for _, name := range []string{"db", db.Name} {
		f.RefusedIn("export "+name+" -f "+f.Scratch+"/db.tar", "tmpfs", "--live")
	}
	f.Sh("sp export db -f db.tar --live")
}

func TestExportThatFailsOrSeesChanges(t *testing.T) {
	f := StockWithExec(t)
	db := f.Filled("db")
	f.Fill(DirOf(db)+"/large", 64<<20)

	// The page is dirty before the export begins, so the second write causes no fault by itself.
	file, err := os.OpenFile(DirOf(db)+"/data", os.O_RDWR, 0)
	f.Must(err)
	defer func() { _ = file.Close() }()
	mapped, err := syscall.Mmap(int(file.Fd()), 0, 1, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	f.Must(err)
	defer func() { _ = syscall.Munmap(mapped) }()
	mapped[0]++
	wantTornExport(f, "db", `"data"`, func() { mapped[0]++ })
	if code, said := exportWhile(f, func() { mapped[0]++ }, "db", "--live"); code != 0 {
		f.Fatalf("exit %d: %s", code, said)
	}
	f.Sh("sp import live -f piped.tar; mkdir backup; mv piped.tar backup/db.tar.gz; cksum backup/* >before")
	f.DeleteClaim("live")
	f.WantNoClaim("live")
	stop := f.KeepWriting(DirOf(db))
	f.Sh("if sp export --all -f backup 2>said; then exit 1; fi; grep 'changed while' said; cksum backup/* | cmp before")
	stop()

	f.Sh("echo earlier >db.tar")
	f.Agent.Suspend()
	export, wait := f.InBackground("export", "db", "-f", f.Scratch+"/db.tar")
	f.Await("the export has begun", func() bool { return f.Sh("ls -A | grep -c partial || true") == "1" })
	f.Must(export.Signal(os.Interrupt))
	code, said := wait()
	if f.Must(syscall.Kill(f.Agent.PID, syscall.SIGCONT)); code != 1 ||
		f.Sh("cat db.tar; ls -A | grep partial || true") != "earlier" {
		f.Fatalf("exit %d: %s", code, said)
	}

	f.Kubectl("create", "serviceaccount", "reader", "-n", f.NS)
	f.Kubectl("create", "clusterrole", f.NS, "--verb=get,list",
		"--resource=pvc,pv,sc,pods,nodes,configmaps,leases,endpoints")
	f.Kubectl("create", "clusterrolebinding", f.NS, "--clusterrole", f.NS, "--serviceaccount", f.NS+":reader")
	defer f.Kubectl("delete", "clusterrole,clusterrolebinding", f.NS)
	line := "export db -f " + f.Scratch + "/db.tar"
	f.RefusedIn(line, "--overwrite")
	f.RefusedIn(line+" --kubeconfig "+f.Kubeconfig(f.TokenOf(f.NS, "reader")), "you may not exec",
		"create pods/exec in namespace kube-system")

	// A proxy that allows only WebSocket.
	gate := f.NewProxyFor(AdminConfig)
	gate.Apply(func(call *http.Request) int {
		return map[bool]int{true: http.StatusBadRequest}[strings.HasPrefix(call.Header.Get("Upgrade"), "SPDY")]
	})
	f.Verb("export", "db", "-f", f.Scratch+"/proxied.tar", "--kubeconfig", f.Kubeconfig(gate.Config))
	if gate.Refused.Load() != 1 {
		f.Fatal("the command has not tried SPDY first")
	}

	f.SetKubeletPort(Home, "1")
	f.RefusedIn(line, "the API server cannot reach the kubelet of node "+Home)
	if f.Sh("cat db.tar") != "earlier" {
		f.Fatal("a failed export has replaced the file")
	}
}
