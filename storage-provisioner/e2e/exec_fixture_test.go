//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The kubelet's end of `kubectl exec`, for the verbs that move data.

// serveExec lets the API server exec the binary in the namespaces of whichever agent the node has then, as root with all capabilities.
func (n *simulatedNode) serveExec() {
	n.c.Helper()
	n.c.serveExecOf(n.name, `exec nsenter --target "$(cat `+n.folder+`.agent)" --mount --pid -- /storage-provisioner "$@"`)
}

// servePlainExec is serveExec for an agent that runs as a plain process.
func (f *fixture) servePlainExec(node, program string) {
	f.Helper()
	f.serveExecOf(node, `exec `+program+` "$@"`)
}

// serveSandboxedExec is serveExec for an agent of a node that is not booted. Its root is a folder of the machine.
func (c *addon) serveSandboxedExec(node string) {
	c.Helper()
	c.serveExecOf(node, `exec `+binary+` "$1" "`+c.hosts[node]+`$2"`)
}

// serveExecOf answers each exec with a shell script, which gets the arguments.
func (f *fixture) serveExecOf(node, script string) {
	f.Helper()
	server := commandOf([]string{nodeProgram, "exec-server", "sh", "-c", script, "/storage-provisioner"})
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := server.StdoutPipe()
	f.must(err)
	f.must(server.Start())
	f.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	port, err := bufio.NewReader(stdout).ReadString('\n')
	f.must(err)
	f.setKubeletPort(node, port)
}

func (f *fixture) setKubeletPort(node, port string) {
	f.Helper()
	status := `{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":` + port + `}}}}`
	f.do(admin.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status"))
}

// withExec is booted, with sized volumes and exec.
func withExec(t testing.TB, nodes ...*v1.Node) *addon {
	c := newAddon(t)
	c.bootWithExec(nodes...)
	return c
}

func (c *addon) bootWithExec(nodes ...*v1.Node) {
	c.Helper()
	for _, node := range nodes {
		c.addNode(node)
		c.boot(node.Name).serveExec()
	}
	c.install("--sized-volumes")
	for i, node := range nodes {
		c.startAgent(node.Name, podLaunch{race: i == 0 && isTest(c.TB)})
	}
	c.awaitDisks(len(nodes))
}

// awaitDisks waits until that many running agents have said where their roots are.
func (f *fixture) awaitDisks(count int) {
	f.Helper()
	f.await("the agents have listed their roots", func() bool {
		running := 0
		for _, disk := range f.volumes().Disks {
			if !disk.Stale && !disk.Shared && (stockPod == nil || disk.Root == f.root) { // an earlier test's inventory may still be on the lock
				running++
			}
		}
		return running == count
	})
}

// verb runs a verb in the test's namespace, which must succeed.
func (f *fixture) verb(args ...string) string {
	f.Helper()
	return f.cli(append(args, "-n", f.ns)...)
}

// refusedIn is refused, in the test's namespace. args has spaces only between its words.
func (f *fixture) refusedIn(args string, parts ...string) {
	f.Helper()
	f.refused(append(strings.Fields(args), "-n", f.ns), parts...)
}

// sh runs a script in the test's scratch folder, where `sp` is the binary in the test's namespace.
func (f *fixture) sh(script string) string {
	f.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", fmt.Sprintf(`sp() { %q -n %s "$@"; }; %s`, binary, f.ns, script))
	cmd.Dir, cmd.Env = f.scratch, slices.Concat(command().Env, []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"})
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// supersededID returns the ID in what a verb has printed.
func (f *fixture) supersededID(output string) string {
	f.Helper()
	id := regexp.MustCompile(`old-[a-z0-9]+`).FindString(output)
	if id == "" {
		f.Fatalf("there is no ID in: %s", output)
	}
	return id
}

func (f *fixture) wantNoClaim(name string) {
	f.Helper()
	f.await(name+" does not exist", func() bool {
		_, err := admin.CoreV1().PersistentVolumeClaims(f.ns).Get(ctx, name, get)
		return apierrors.IsNotFound(err)
	})
}

func (f *fixture) awaitEvent(claim *pvc, reason string) {
	f.Helper()
	f.await(claim.Name+" has the event "+reason, func() bool {
		events, err := admin.CoreV1().Events(f.ns).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + claim.Name + ",reason=" + reason})
		return err == nil && len(events.Items) > 0
	})
}

// inStatefulSet gives a pod a controller that does not exist, and so leaves it to the test to create the pod again.
func inStatefulSet(pod *v1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "StatefulSet", Name: "db", UID: "none", Controller: new(true)}}
}

// inBackground starts a verb in the test's namespace. wait returns its exit code and its output.
func (f *fixture) inBackground(args ...string) (process *os.Process, wait func() (int, string)) {
	f.Helper()
	var out bytes.Buffer
	cmd := command(append(args, "-n", f.ns)...)
	cmd.Stdout, cmd.Stderr = &out, &out
	f.must(cmd.Start())
	wait = sync.OnceValues(func() (int, string) {
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode(), out.String()
	})
	f.Cleanup(func() {
		_ = cmd.Process.Kill()
		wait()
	})
	return cmd.Process, wait
}

func (f *fixture) awaitTerminating(pod string) {
	f.Helper()
	f.await(pod+" is being deleted", func() bool {
		found, err := admin.CoreV1().Pods(f.ns).Get(ctx, pod, get)
		return err == nil && found.DeletionTimestamp != nil
	})
}
