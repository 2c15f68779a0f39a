//go:build linux

package copies

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const pgScaledToZero = `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pg}
spec:
  replicas: 0
  serviceName: pg
  selector: {matchLabels: {app: pg}}
  template: {metadata: {labels: {app: pg}}, spec: {containers: [{name: pg, image: pg}],
    volumes: [{name: data, persistentVolumeClaim: {claimName: overridden}}]}}
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: &small {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
    - {metadata: {name: wal}, spec: *small}
`

const webScaledToZero = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web}]
      volumes:
        - {name: files, persistentVolumeClaim: {claimName: files}}
        - {name: index, persistentVolumeClaim: {claimName: index}}
        - {name: read, persistentVolumeClaim: {claimName: data-pg-0, readOnly: true}}
`

// dirOf also works for an agent that runs outside a sandbox, whose root is below its node's folder.
func dirOf(c *Addon, claim string) string {
	volume := c.PVOf(claim)
	return c.Hosts[NodeOf(volume)] + strings.TrimPrefix(DirOf(volume), c.Hosts[NodeOf(volume)])
}

func writeAll(c *Addon, text string, claims ...string) {
	for _, claim := range claims {
		c.Write(dirOf(c, claim), text)
	}
}

func wantAll(c *Addon, text string, claims ...string) {
	c.Helper()
	for _, claim := range claims {
		c.WantData(dirOf(c, claim), text)
	}
}

// commandIn returns the arguments of the command that a message gives after lead.
func commandIn(c *Addon, said, lead string) []string {
	c.Helper()
	match := regexp.MustCompile(lead + "storage-provisioner ([^`\n]+)").FindStringSubmatch(said)
	if match == nil {
		c.Fatalf("there is no command in: %s", said)
	}
	return strings.Fields(match[1])
}

func TestTheClaimsOfAWorkloadStayTogether(t *testing.T) {
	c := WithExec(t, Node("n1"), Node("n2"))
	c.Apply(pgScaledToZero)
	c.Apply(webScaledToZero)
	defer c.Kubectl("delete", "statefulset,deployment", "--all", "-n", c.NS)
	pg := []string{"data-pg-0", "wal-pg-0", "data-pg-1", "wal-pg-1"}
	for i, name := range append(pg, "files", "index") {
		class := map[bool]string{true: "sized", false: "local"}[name == "wal-pg-1"]
		c.Bound(c.Claim(name, InClass(class), Asking("16Mi"), SentTo(fmt.Sprint("n", 1+i/2%2))))
	}
	writeAll(c, "seeded", append(pg, "files", "index")...)

	c.Verb("snapshot", "statefulset/pg", "--name", "seeded")
	c.WantText(c.Verb("volumes"), "seeded\tdata-pg-0,data-pg-1,wal-pg-0,wal-pg-1\t")
	c.RefusedIn("snapshot deploy/web --name seeded", "already exists")
	c.RefusedIn("rollback statefulset/pg seeded", "that snapshot with --to")
	c.RefusedIn("snapshot sts/missing", "has no statefulset missing")
	writeAll(c, "changed", pg...)
	for _, line := range []string{"snapshot files", "export wal-pg-1 -f -", "rollback data-pg-0 wal-pg-0 wal-pg-1"} {
		c.RefusedIn(line, "a pod also keeps data in claim", "--partial")
	}
	_, _, refusal := c.Run("rollback", "wal-pg-1", "--to", "seeded", "-n", c.NS, "--as", "root", "--as-group",
		"system:masters")
	c.WantText(refusal, "--to=seeded --as=root --as-group=system:masters -n "+c.NS+" data-pg-1 wal-pg-1`")
	wantAll(c, "changed", pg...)
	c.CLI(commandIn(c, refusal, "`")...)
	wantAll(c, "seeded", "data-pg-1", "wal-pg-1")
	wantAll(c, "changed", "data-pg-0", "wal-pg-0")

	// A later snapshot of a part is not the newest of the whole.
	c.Verb("snapshot", "data-pg-0", "--partial")
	writeAll(c, "changed", pg...)
	said := c.Verb("rollback", "statefulset.apps/pg")
	wantAll(c, "seeded", pg...)
	undo := commandIn(c, said, "To undo this, run: ")
	c.RefusedIn("restore --replace "+undo[1], "restore --replace -n "+c.NS+" "+undo[1]+" "+undo[3]+"`")
	c.Verb(undo...)
	wantAll(c, "changed", pg...)
	if left := c.Kubectl("get", "pvc", "-n", c.NS, "-o", "yaml"); strings.Contains(left, "storage-provisioner/old-") {
		c.Fatalf("a decision has stayed: %s", left)
	}

	c.Kubectl("label", "pvc", "files", "index", "app=web", "-n", c.NS)
	c.Verb("snapshot", "-l", "app=web", "--name", "web")
	c.RefusedIn("rollback --all", "there is no snapshot of claims")
	c.RefusedIn("rollback deployment/web --to seeded", "is not a snapshot of claims")
	c.Verb("snapshot", "--all", "--name", "everything")
	c.WantText(c.Kubectl("delete", "pvc", "-n", c.NS, "-l", "storage-provisioner/snapshot=everything"),
		"everything-index")

	c.WantText(c.Sh("sp export deployment/web -f web; sp export seeded -f seeded/; ls web seeded"),
		"files.tar.gz\nindex.tar.gz", "seeded-wal-pg-1.tar.gz")
	writeAll(c, "changed", "files", "index")
	c.RefusedIn("import files --replace -f "+c.Scratch+"/web/files.tar.gz", "import --replace -n "+c.NS+" --all",
		"--partial")
	c.Sh("cp -r web cut; truncate -s -20 cut/index.tar.gz")
	c.RefusedIn("import --all --replace -f "+c.Scratch+"/cut", "index", "are unchanged", "2 of 2")
	wantAll(c, "changed", "files", "index")
	c.Sh("cp -r web mixed; sp export files --partial -f mixed")
	c.RefusedIn("import --all --replace -f "+c.Scratch+"/mixed", "are of different moments", "2 of 2")
	c.Sh("sp import --all --replace -f web")
	wantAll(c, "seeded", "files", "index")

	// Deleting these pods would not bring them back on their data.
	inJob := func(pod *v1.Pod) {
		InStatefulSet(pod)
		pod.OwnerReferences[0].Kind = "Job"
	}
	job := c.StartApp("job", "files", "", inJob)
	c.RefusedIn("snapshot deployment/web --restart-pods", "pod job", "is a Job's")
	job.Remove()
	app := c.StartApp("app", "files", "", InStatefulSet)
	c.Kubectl("delete", "pvc", "files", "--wait=false", "-n", c.NS)
	for _, verb := range []string{"snapshot", "rollback", "export -f " + c.Scratch + "/web"} {
		c.RefusedIn(verb+" deployment/web --restart-pods", "files is being deleted")
	}
	app.Remove()
}

// The writer always counts up first in a and then in b, so at any instant b is at most one behind, and never ahead.
func TestASetIsOfOneInstantOrThereIsNone(t *testing.T) {
	r := newMoveRig(t, Binary)
	a := DirOf(r.Bound(r.Claim("a", InClass("local"), SentTo("n1"))))
	b := DirOf(r.Bound(r.Claim("b", InClass("local"), SentTo("n2"))))
	r.Fill(a+"/large", 32<<20) // so that b's copy is complete long before a's
	stop := r.KeepWriting(b)
	r.RefusedIn("snapshot a b --name torn", "claim "+r.NS+"/b", "--restart-pods", "No snapshot was created")
	r.RefusedIn("export a b -f "+r.Scratch+"/torn", "--restart-pods", "No archive")
	if left := r.Sh("ls -A torn") +
		r.Kubectl("get", "pvc", "-n", r.NS, "-l", "storage-provisioner/snapshot", "-o", "name"); left != "" {
		r.Fatalf("%s has stayed", left)
	}
	r.Verb("snapshot", "a", "b", "--name", "live", "--live")
	stop()

	stopped := make(chan struct{})
	var writing sync.WaitGroup
	writing.Go(func() {
		for count, pause := 0, 5*time.Millisecond; !IsClosed(stopped); count++ {
			for _, dir := range []string{a, b} {
				_ = os.WriteFile(fmt.Sprint(dir, "/count-", count), nil, 0o600)
			}
			time.Sleep(pause)
			pause += pause / 4 // the volumes get quieter, until a copy can catch up
		}
	})
	r.Await("the snapshot and the export have caught up", func() bool {
		code, _, _ := r.Run("export", "a", "b", "-f", r.Scratch+"/both", "-n", r.NS)
		if code == 0 {
			code, _, _ = r.Run("snapshot", "a", "b", "--name", "both", "-n", r.NS)
		}
		return code == 0
	})
	close(stopped)
	writing.Wait()
	for _, list := range [][2]string{
		{"ls " + DirOf(r.PVOf("both-a")), "ls " + DirOf(r.PVOf("both-b"))},
		{"tar -tf both/a.tar.gz", "tar -tf both/b.tar.gz"},
	} {
		inA, inB := strings.Count(r.Sh(list[0]), "count-"), strings.Count(r.Sh(list[1]), "count-")
		if inB == 0 || inA != inB && inA != inB+1 {
			r.Fatalf("%q: a has counted to %d, and b to %d", list, inA, inB)
		}
	}
}

func TestARollbackOfASetEndsAllOldOrAllNew(t *testing.T) {
	r := newMoveRig(t, Binary)
	dirs := []string{
		DirOf(r.Bound(r.Claim("a", InClass("local"), SentTo("n1")))),
		DirOf(r.Bound(r.Claim("b", InClass("local"), SentTo("n2")))),
	}
	writeAll(r.Addon, "new", "a", "b")
	r.Verb("snapshot", "a", "b")
	gate := r.NewProxyFor(AdminConfig)
	isMountable := func(dir string) bool {
		info, err := os.Stat(dir)
		return err == nil && info.IsDir()
	}
	// Each event comes when both agents are prepared, and the command is about to write its decision.
	for name, test := range map[string]struct {
		event      func(command *os.Process) (status int)
		want, said string
	}{
		"the command is killed": {func(command *os.Process) int {
			_ = command.Kill()
			return http.StatusBadGateway
		}, "old", ""},
		"the decision is refused": {func(*os.Process) int { return http.StatusForbidden }, "old", "are unchanged"},
		"the decision is lost": {func(*os.Process) int { return http.StatusBadGateway }, "old",
			"never with a mixture"},
		"an agent is killed": {func(*os.Process) int {
			r.Running["n2"].Kill()
			return 0
		}, "new", "never with a mixture"},
		"an agent is back before the decision": {func(*os.Process) int {
			r.restart("n2")
			r.Await("b has its contents", func() bool { return isMountable(dirs[1]) })
			return 0
		}, "old", "an agent has cancelled"},
		"the command stops after the decision": {func(command *os.Process) int {
			_ = command.Signal(syscall.SIGSTOP)
			time.AfterFunc(2*time.Second, func() { _ = command.Kill() })
			return 0
		}, "new", ""},
	} {
		writeAll(r.Addon, "old", "a", "b")
		deciding, status := make(chan struct{}), make(chan int)
		var once sync.Once
		gate.Apply(func(call *http.Request) (refusal int) {
			if strings.HasPrefix(call.Header.Get("Upgrade"), "SPDY") {
				return http.StatusBadRequest // this proxy passes only WebSocket on
			} else if call.Method == http.MethodPut {
				once.Do(func() {
					close(deciding)
					refusal = <-status
				})
			}
			return refusal
		})
		command, wait := r.InBackground("rollback", "a", "b", "--kubeconfig", r.Kubeconfig(gate.Config))
		r.Await("the command decides", func() bool { return IsClosed(deciding) })
		status <- test.event(command)
		if code, said := wait(); code == 0 || !strings.Contains(said, test.said) {
			r.Fatalf("%s: exit %d: %s", name, code, said)
		}
		if name == "an agent is killed" {
			if _, said, _ := r.Run("doctor", "-n", r.NS); strings.Contains(said, "storage-provisioner/old-") {
				r.Fatalf("doctor wants the decision removed: %s", said)
			}
			if r.WantData(dirs[0], "new"); isMountable(dirs[1]) {
				r.Fatal("a pod could have the new a and the old b")
			}
			r.restart("n2")
		}
		r.Await(name+", and the fences are lifted", func() bool { return isMountable(dirs[0]) && isMountable(dirs[1]) })
		wantAll(r.Addon, test.want, "a", "b")
		r.AwaitDisks(2)
	}
}
