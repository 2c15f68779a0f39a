//go:build linux

package e2e

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
)

// stockWithExec is an agent under minikube's stock rights whose pod can be exec'd in.
func stockWithExec(t *testing.T) *fixture {
	f := newFixture(t)
	f.start()
	f.servePlainExec(home, binary)
	f.awaitDisks(1)
	return f
}

func TestExportAndImportUnderStockRights(t *testing.T) {
	f := stockWithExec(t)
	db := f.filled("db", asking("3Gi"), annotated("note", "kept"), func(c *pvc) {
		c.Labels, c.Spec.AccessModes = map[string]string{"app": "shop"}, []v1.PersistentVolumeAccessMode{v1.ReadWriteMany}
	})
	f.sh("cd " + dirOf(db) + "; mkdir -p a/b; ln data a/link; ln -s ../data a/soft; truncate -s 1G a/b/sparse; echo end >>a/b/sparse")

	f.wantText(f.sh("sp export db -f db.tar.gz"), "Exported claim "+f.ns+"/db")
	if said := f.sh("mkdir out; tar -xzf db.tar.gz -C out; diff -r out " + dirOf(db) + "; stat -c %a db.tar.gz"); said != "600" {
		f.Fatalf("GNU tar or stat says %q", said)
	}
	f.sh("sp import copy -f db.tar.gz; sp export copy -f - | sp import piped -f -")
	copied := f.latest(newClaim("piped"))
	if copied.Labels["app"] != "shop" || copied.Annotations["note"] != "kept" || copied.Spec.Resources.Requests.Storage().String() != "3Gi" ||
		copied.Spec.AccessModes[0] != v1.ReadWriteMany || copied.Annotations["storage-provisioner/restore-from"] != "" {
		f.Fatalf("got %+v", copied)
	}
	f.sh("diff -r out " + dirOf(f.pvOf("piped")))
	if taken := f.du(dirOf(f.pvOf("piped")), "-B1"); taken > 1<<20 {
		f.Fatalf("the sparse file takes %d bytes", taken)
	}
	f.refusedIn("import db -f "+f.scratch+"/db.tar.gz", "exists", "--replace")
	for flag, value := range map[string]string{"--size": "4Gi", "--class": "other", "--node": "other"} {
		f.refusedIn("import db --replace -f "+f.scratch+"/db.tar.gz "+flag+" "+value, "does not match "+flag)
	}
	f.sh("sp import db --replace -f db.tar.gz --size 3Gi --class standard --node " + home)
	f.refusedIn("export db --node other -f "+f.scratch+"/db.tar.gz", "is not on node")

	// A bad archive leaves neither a claim nor data, which the fixture checks at the end.
	f.sh("sp export db -f db.tar; head -c 4096 db.tar >cut.tar; head -c -9 db.tar.gz >cut.tgz; tar -cPf escapes.tar out/data out/../out/data; printf 'PK\\3\\4' >db.zip")
	for file, want := range map[string]string{"cut.tar": "is truncated", "cut.tgz": "is truncated", "escapes.tar": "points outside the volume", "db.zip": "a zip file", "missing.tar": "no such file"} {
		f.refusedIn("import bad -f "+f.scratch+"/"+file, want)
		f.wantNoClaim("bad")
	}
	f.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {persistentvolumeclaims: "0"}}}`)
	f.await("the quota is in force", func() bool {
		return f.kubectl("get", "quota", "few", "-n", f.ns, "-o", "jsonpath={.status.used}") != ""
	})
	f.refusedIn("import bad -f "+f.scratch+"/db.tar", "exceeded quota")
	f.kubectl("delete", "quota", "few", "-n", f.ns)

	// A foreign archive gets the default class, and the class's mode where it has none.
	f.sh("tar -C out -cf - data | sp import foreign -f -")
	if info, err := os.Stat(dirOf(f.pvOf("foreign"))); err != nil || info.Mode().Perm() != 0o777 {
		f.Fatalf("got %v, %v", info, err)
	}
	if mode := f.sh("chmod 750 " + dirOf(f.pvOf("foreign")) + "; tar -C out -cf - data | sp import foreign -f - --replace >/dev/null; stat -c %a " + dirOf(f.pvOf("foreign"))); mode != "750" {
		f.Fatalf("replacing the contents has changed the volume's mode to %s", mode)
	}

	f.sh("sp export --all -f backup/")
	f.deleted(db)
	f.sh("sp export " + db.Name + " -f trashed.tar; tar -xOf trashed.tar ./data | grep -x db")
	f.wantTrashed(db)
	f.sh("mkdir " + dirOf(f.bound(f.claim("db"))) + "/empty")
	f.refusedIn("export db -f "+f.scratch+"/backup/db.tar.gz", "another claim", "--overwrite")
	f.sh("sp export db -f db.tar.gz --overwrite; sp export db -f db.tar.gz")
	f.sh("rm backup/{copy,piped}.tar.gz")
	f.deleted(f.pvOf("foreign"))
	f.wantText(f.sh("sp import --all -f backup --replace"), "now has the contents of the archive in", "as claim "+f.ns+"/foreign")
	f.wantData(dirOf(f.pvOf("db")), "db")
}

func TestBackupOfANamespaceIsWholeOrSaysWhatItLacks(t *testing.T) {
	f := stockWithExec(t)
	backup := " --all -f " + f.scratch + "/backup"
	f.setPolicy(f.filled("kept"), v1.PersistentVolumeReclaimRetain)
	f.filled("plain")
	f.claim("unused", inClass("missing"))
	f.wantText(f.sh("sp export"+backup), "unused has no volume yet")

	f.claim("restoring", inClass("missing"), restoring("earlier"))
	f.handMadePV(f.ns, f.scratch+"/elsewhere", func(p *pv) { p.Spec.StorageClassName = "other" })
	foreign := f.bound(f.claim("foreign", inClass("other")))
	f.refusedIn("export"+backup, "Exported claim "+f.ns+"/plain",
		"foreign has a volume that storage-provisioner did not", "restoring is not Bound", "2 of 4 volumes")
	f.deleteClaim("foreign")
	f.deletePV(foreign)

	f.sh("sp snapshot kept --name instant; sp export instant -f instant.tar; grep -a '\"retain\":true' instant.tar")
	f.setPolicy(f.pvOf("kept"), v1.PersistentVolumeReclaimDelete)
	f.deleted(f.pvOf("kept"))
	f.deleted(f.pvOf("plain"))
	f.sh("cd backup; touch logs.tar.zst .DS_Store; mkdir lost+found older")
	f.refusedIn("import"+backup, `logs.tar.zst" is not`, `older" is not`, "2 of 4")
	kept, plain := f.pvOf("kept"), f.pvOf("plain")
	if f.wantData(dirOf(kept), "kept"); kept.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain ||
		plain.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimDelete {
		f.Fatalf("got %+v and %+v", kept.Spec, plain.Spec)
	}
	f.setPolicy(kept, v1.PersistentVolumeReclaimDelete)

	// With neither -n nor a claim's name, nothing says that the default namespace's claim is meant.
	f.kubectl("create", "-n", "default", "-f", f.valuesFile(claimManifest("kept", "", "")))
	f.kubectl("wait", "-n", "default", "--for=jsonpath={.status.phase}=Bound", "pvc/kept")
	f.refused([]string{"import", "--replace", "-f", f.scratch + "/backup/kept.tar.gz"}, "is from namespace", "-n")
	f.cli("import", "kept", "--replace", "-f", f.scratch+"/backup/kept.tar.gz")
	f.kubectl("delete", "-n", "default", "pvc/kept")

	// A Lost claim whose data is gone does not pass for the earlier claim of its name, which is in the trash.
	f.deleted(plain)
	f.claim("plain", func(c *pvc) {
		c.Spec.VolumeName, c.Annotations = "gone", map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	})
	f.await("the claim is Lost", func() bool { return f.latest(newClaim("plain")).Status.Phase == v1.ClaimLost })
	f.refusedIn("export plain -f "+f.scratch+"/lost.tar", "gone")
}

func TestHelmAdoptsOnlyAClaimOfTheOriginalName(t *testing.T) {
	f := stockWithExec(t)
	f.helm("install", "shop", "testdata/chart")
	f.write(dirOf(f.bound(newClaim("db"))), "seeded")
	f.sh("sp snapshot db --name seeded; sp export db -f - | sp import copy -f -")
	// This snapshot does not come from the command, so it does not describe its source.
	f.bound(f.claim("by-hand", cloneOf("db"), annotated("storage-provisioner/snapshot-of", "db")))
	f.sh("sp export by-hand -f by-hand.tar")
	f.helm("uninstall", "shop", "--wait")
	f.verb("restore", "db", "--name", "restored")
	for _, name := range []string{"copy", "restored"} {
		claim := f.latest(newClaim(name))
		release := claim.Annotations["meta.helm.sh/release-name"]
		if len(claim.Labels) != 1 || claim.Labels["revision"] == "" || release != "" {
			f.Fatalf("got %+v", claim.ObjectMeta)
		}
	}

	f.sh("sp export seeded -f seeded.tar")
	var superseded string
	for _, file := range []string{"seeded.tar", "by-hand.tar"} {
		f.sh("sp import db -f " + file)
		f.helm("install", "shop", "testdata/chart", "--set", "revision=two")
		f.wantData(dirOf(f.pvOf("db")), "seeded")
		superseded = f.supersededID(f.verb("rollback", "db", "--to", "seeded"))
		f.helm("uninstall", "shop", "--wait")
	}
	f.verb("restore", superseded)
	f.helm("install", "shop", "testdata/chart")
}

// exportWhile calls change in the middle of an export to a pipe, and keeps what was sent as piped.tar.
// The volume must have more data than the buffers on the way can hold.
func (f *fixture) exportWhile(change func(), args ...string) (code int, said string) {
	f.Helper()
	var sent, stderr bytes.Buffer
	cmd := command(append([]string{"export", "-f", "-", "-n", f.ns}, args...)...)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	f.must(err)
	f.must(cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	f.do(io.CopyN(&sent, stdout, 512))
	change()
	f.do(io.Copy(&sent, stdout))
	_ = cmd.Wait()
	f.must(os.WriteFile(f.scratch+"/piped.tar", sent.Bytes(), 0o600))
	return cmd.ProcessState.ExitCode(), stderr.String()
}

// wantTornExport checks that an export fails if change runs meanwhile, and that its output cannot be imported.
func (f *fixture) wantTornExport(claim, file string, change func()) {
	f.Helper()
	code, said := f.exportWhile(change, claim)
	if f.wantText(said, file+" changed while", "--live"); code != 1 {
		f.Fatalf("exit %d: %s", code, said)
	}
	f.refusedIn("import torn -f "+f.scratch+"/piped.tar", "is truncated")
}

func TestExportSeesWritesToSizedVolumes(t *testing.T) {
	c := withExec(t, node("n1"))
	c.bound(c.claim("files", inClass("sized"), asking("64Mi"), sentTo("n1")))
	files := c.startApp("files", "files", "")
	files.sh("dd if=/dev/urandom of=/data/large bs=1M count=40")
	c.wantTornExport("files", `"large"`, func() { files.sh("echo more >>/data/large") })

	c.bound(c.claim("raw", inClass("sized"), rawDevice, asking("40Mi"), sentTo("n1")))
	raw := c.startApp("raw", "raw", "")
	raw.sh("dd if=/dev/urandom of=/dev/data bs=1M count=40")
	for _, how := range []string{"conv=fsync", "oflag=direct"} {
		c.wantTornExport("raw", `"."`, func() { raw.sh("dd if=/dev/urandom of=/dev/data bs=4k count=1 " + how) })
	}
	raw.sh("printf unsynced >/dev/data")
	c.sh("sp export raw -f raw.tar; tar -xf raw.tar; head -c 8 volume.img | grep unsynced")
}

func TestExportOfAVolumeInUseNeedsAFilesystemThatShowsChanges(t *testing.T) {
	inMemory, err := os.MkdirTemp("/dev/shm", "storage-provisioner-test-")
	if err != nil {
		t.Skip("there is no tmpfs to write to: ", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(inMemory) })
	f := newFixture(t)
	f.root = inMemory + "/root"
	f.start()
	f.servePlainExec(home, binary)
	f.awaitDisks(1)
	db := f.filled("db")
	f.sh("sp export db -f db.tar")
	f.pod("app", "db", "", pinned(home))
	for _, name := range []string{"db", db.Name} {
		f.refusedIn("export "+name+" -f "+f.scratch+"/db.tar", "tmpfs", "--live")
	}
	f.sh("sp export db -f db.tar --live")
}

func TestExportThatFailsOrSeesChanges(t *testing.T) {
	f := stockWithExec(t)
	db := f.filled("db")
	f.fill(dirOf(db)+"/large", 64<<20)

	// The page is dirty before the export begins, so the second write causes no fault by itself.
	file, err := os.OpenFile(dirOf(db)+"/data", os.O_RDWR, 0)
	f.must(err)
	defer func() { _ = file.Close() }()
	mapped, err := syscall.Mmap(int(file.Fd()), 0, 1, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	f.must(err)
	defer func() { _ = syscall.Munmap(mapped) }()
	mapped[0]++
	f.wantTornExport("db", `"data"`, func() { mapped[0]++ })
	if code, said := f.exportWhile(func() { mapped[0]++ }, "db", "--live"); code != 0 {
		f.Fatalf("exit %d: %s", code, said)
	}
	f.sh("sp import live -f piped.tar; mkdir backup; mv piped.tar backup/db.tar.gz; cksum backup/* >before")
	f.deleteClaim("live")
	f.wantNoClaim("live")
	f.sh("while :; do : >" + dirOf(db) + "/busy; sleep 0.01; done & trap \"kill $!\" EXIT; " +
		"if sp export --all -f backup 2>said; then exit 1; fi; grep 'changed while' said; cksum backup/* | cmp before")

	f.sh("echo earlier >db.tar")
	f.must(syscall.Kill(f.agent.pid, syscall.SIGSTOP))
	export, wait := f.inBackground("export", "db", "-f", f.scratch+"/db.tar")
	f.await("the export has begun", func() bool { return f.sh("ls -A | grep -c partial || true") == "1" })
	f.must(export.Signal(os.Interrupt))
	code, said := wait()
	if f.must(syscall.Kill(f.agent.pid, syscall.SIGCONT)); code != 1 || f.sh("cat db.tar; ls -A | grep partial || true") != "earlier" {
		f.Fatalf("exit %d: %s", code, said)
	}

	f.kubectl("create", "serviceaccount", "reader", "-n", f.ns)
	f.kubectl("create", "clusterrole", f.ns, "--verb=get,list", "--resource=pvc,pv,sc,pods,nodes,configmaps,leases,endpoints")
	f.kubectl("create", "clusterrolebinding", f.ns, "--clusterrole", f.ns, "--serviceaccount", f.ns+":reader")
	defer f.kubectl("delete", "clusterrole,clusterrolebinding", f.ns)
	line := "export db -f " + f.scratch + "/db.tar"
	f.refusedIn(line, "--overwrite")
	f.refusedIn(line+" --kubeconfig "+f.kubeconfig(f.tokenOf(f.ns, "reader")), "you may not exec", "create pods/exec in namespace kube-system")

	// A proxy that allows only WebSocket.
	gate := f.newProxyFor(adminConfig)
	gate.apply(func(call *http.Request) int {
		return map[bool]int{true: http.StatusBadRequest}[strings.HasPrefix(call.Header.Get("Upgrade"), "SPDY")]
	})
	f.verb("export", "db", "-f", f.scratch+"/proxied.tar", "--kubeconfig", f.kubeconfig(gate.config))
	if gate.refused.Load() != 1 {
		f.Fatal("the command has not tried SPDY first")
	}

	f.servePlainExec(home, released)
	f.refusedIn(line, "older than this command")
	f.setKubeletPort(home, "1")
	f.refusedIn(line, "the API server cannot reach the kubelet of node "+home)
	if f.sh("cat db.tar") != "earlier" {
		f.Fatal("a failed export has replaced the file")
	}
}
