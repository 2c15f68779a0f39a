//go:build linux

package smoke

import (
	"bytes"
	"cmp"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// smokeRun is one run of scripts/smoke.
type smokeRun struct {
	cmd            *exec.Cmd
	report, stderr bytes.Buffer
	exited         chan struct{}
}

func startSmoke(c *Addon, env ...string) *smokeRun {
	c.Helper()
	s := &smokeRun{cmd: exec.Command(Checkout + "/scripts/smoke"), exited: make(chan struct{})}
	s.cmd.Env = slices.Concat(Command().Env, []string{
		"PATH=" + Checkout + "/.tools/bin:" + os.Getenv("PATH"), "HOME=" + c.Scratch, "TMPDIR=" + c.Scratch,
		"CONTEXT=test", "TIMEOUT=60",
	}, env)
	s.cmd.Stdout, s.cmd.Stderr, s.cmd.SysProcAttr = &s.report, &s.stderr, &syscall.SysProcAttr{Setpgid: true}
	c.Must(s.cmd.Start())
	go func() {
		_ = s.cmd.Wait()
		close(s.exited)
	}()
	c.Cleanup(func() { s.signal(syscall.SIGKILL) })
	return s
}

// signal reaches the script and its commands, as Ctrl-C does.
func (s *smokeRun) signal(signal syscall.Signal) {
	if !IsClosed(s.exited) {
		_ = syscall.Kill(-s.cmd.Process.Pid, signal)
	}
}

// finishSmoke runs the script's pods until the script exits with that code, and returns all that it printed.
func finishSmoke(c *Addon, s *smokeRun, pods *podRunner, code int) string {
	c.Helper()
	pods.runUntil(s.exited)
	if s.cmd.ProcessState.ExitCode() != code {
		c.Fatalf("got %v, want exit code %d:\n%s%s", s.cmd.ProcessState, code, &s.stderr, &s.report)
	}
	return s.stderr.String() + s.report.String()
}

var resultLine = regexp.MustCompile(`(?m)^(PASS|FAIL|SKIP) +(\S+)`)

func wantResults(c *Addon, report string, want ...string) {
	c.Helper()
	var got []string
	for _, match := range resultLine.FindAllStringSubmatch(report, -1) {
		got = append(got, match[1]+" "+match[2])
	}
	if !slices.Equal(got, want) {
		c.Fatalf("got %q, want %q, in:\n%s", got, want, report)
	}
}

// wantNothingOfSmoke also looks at the nodes' disks, where a metadata file names its volume's namespace.
func wantNothingOfSmoke(c *Addon) {
	c.Helper()
	left := c.Kubectl("get", "pv,storageclasses,namespaces", "--no-headers")
	for line := range strings.Lines(left) {
		deleted := strings.HasPrefix(line, "namespace/") && strings.Contains(line, "Terminating")
		if strings.Contains(line, "smoke-") && !deleted {
			c.Fatalf("the script has left %s", line)
		}
	}
	c.Await("no root has a file of the script's", func() bool {
		for _, n := range c.Nodes {
			if n.Sh("grep -rlsE 'smoke-[0-9]' "+strings.Join(c.Roots, " ")+" || true") != "" {
				return false
			}
		}
		return true
	})
}

func TestSmokeRefusesToGuessWhatToTest(t *testing.T) {
	c := NewAddon(t)
	refused := func(want string, env ...string) {
		t.Helper()
		c.WantText(finishSmoke(c, startSmoke(c, env...), newPodRunner(c), 2), want)
	}
	refused("Name the kubectl context", "CONTEXT=")
	refused("cannot be listed", "CONTEXT=other")
	refused("TIMEOUT must be", "TIMEOUT=3m")
	refused("CHECKS must be", "CHECKS=(")

	c.Do(Admin.CoreV1().PersistentVolumes().Create(Ctx, NewPV("old", "/old", func(volume *PV) {
		volume.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": "k8s.io/minikube-hostpath"}
	}), Create))
	refused("would take over", "IMAGE="+AddonImage)
	c.WantNothingOfOurs()
	c.Kubectl("delete", "pv", "old")

	c.Install()
	second, err := Admin.AppsV1().DaemonSets("kube-system").Get(Ctx, "storage-provisioner", Get)
	c.Must(err)
	second.ObjectMeta = metav1.ObjectMeta{Name: "second", Labels: second.Labels}
	c.Do(Admin.AppsV1().DaemonSets(c.NS).Create(Ctx, second, Create))
	refused(c.NS + "/second")
	c.Must(Admin.AppsV1().DaemonSets(c.NS).Delete(Ctx, "second", AtOnce))
}

func TestSmokeReportsAgentsThatDoNotStart(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Install()
	report := finishSmoke(c, startSmoke(c, "TIMEOUT=1", "CHECKS=write"), newPodRunner(c), 1)
	wantResults(c, report, "FAIL agents", "SKIP directory/write", "PASS clean-up")
	c.WantText(report, "No node has a Ready agent", "Output of doctor")
	wantNothingOfSmoke(c)
}

func TestSmokeInstallsSkipsWhatIsOffAndCleansUpWhenInterrupted(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2", Cordoned))
	c.Boot("n1")
	c.Boot("n2")
	pods := newPodRunner(c)
	s := startSmoke(c, "IMAGE="+AddonImage, "CHECKS=move|sized|also-serve|listen|shared")
	c.StartAgent("n1")
	c.StartAgent("n2")
	report := finishSmoke(c, s, pods, 0)
	wantResults(c, report, "PASS agents", "SKIP directory/move", "SKIP sized", "SKIP also-serve", "SKIP listen",
		"SKIP shared", "PASS clean-up")
	c.WantText(report, "needs two nodes", "without --sized-volumes", "2 passed, 0 failed, 5 skipped")

	s = startSmoke(c)
	c.Await("the script has a volume", func() bool { return len(c.AllPVs()) > 0 })
	s.signal(syscall.SIGINT)
	wantResults(c, finishSmoke(c, s, pods, 130), "PASS agents", "FAIL directory/write", "PASS clean-up")
	wantNothingOfSmoke(c)
}

// withEveryFeature has two nodes. They share the machine's network, so only n1's agent gets the port of --listen.
func withEveryFeature(t *testing.T) *Addon {
	c := NewAddon(t, Node("n1"), Node("n2", Tainted))
	c.Roots = append(c.Roots, "/mnt/second", SharedPath)
	export := c.Scratch + "/export"
	c.Must(os.Mkdir(export, 0o755))
	for _, name := range []string{"n1", "n2"} {
		n := c.Boot(name, func(n *SimulatedNode) { n.Export = export })
		n.MountExport()
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	c.Must(err)
	c.Must(free.Close())
	c.ApplySnapshotCRDs()
	c.Install("--volume-snapshots", "--sized-volumes", "--root", AddonRoot, "--root", "/mnt/second", "--shared-root",
		SharedPath,
		"--also-serve", "example.com/old", "--class-root", "old=/mnt/second", "--listen", free.Addr().String())
	c.StartAgent("n1")
	pod := c.PodOn("n2")
	pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "--listen=127.0.0.1:0")
	agent := c.LaunchFrom(pod)
	c.Await("the agent on n2 is ready", func() bool { return c.Probe(pod, agent) })
	c.SetStatus(pod, `{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}`)
	c.Apply(
		`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: old}, provisioner: example.com/old, reclaimPolicy: Retain}`)
	return c
}

func TestSmokeGoesOnAfterAFailureAndTouchesOnlyItsOwnData(t *testing.T) {
	c := withEveryFeature(t)
	live := c.FilledOn("n1", c.Claim("live", InClass("local"), SentTo("n1")))
	deleted := c.FilledOn("n1", c.Claim("deleted", InClass("local"), SentTo("n1")))
	c.DeleteClaim("deleted")
	// A claim in the class old would be bound to this PV.
	free := NewPV("free", "/free", func(volume *PV) { volume.Spec.StorageClassName = "old" })
	c.Do(Admin.CoreV1().PersistentVolumes().Create(Ctx, free, Create))

	pods := newPodRunner(c)
	pods.ignoreFSGroup = true
	report := finishSmoke(c,
		startSmoke(c, "CHECKS=directory/(fsgroup|rollback)|sized/limit|class/old|listen|across-nodes"), pods, 1)
	wantResults(c, report, "PASS agents", "FAIL directory/fsgroup", "PASS directory/rollback", "PASS sized/limit",
		"PASS class/old", "PASS listen", "PASS shared/across-nodes", "PASS clean-up")
	c.WantText(report, strings.TrimSpace(c.CLI("version")), AddonImage, "kube-system/storage-provisioner",
		"--shared-root="+SharedPath, "Kubernetes:  v1.", "n2: kubelet",
		"Details of directory/fsgroup", "Permission denied", "Output of doctor", "example.com/old")

	wantNothingOfSmoke(c)
	c.WantData(c.Dir(live), "live")
	if c.PV("free").Spec.ClaimRef != nil || c.AwaitListed("deleted", "Trashed").Volume != deleted.Name {
		t.Fatal("the script has changed a volume that it did not create")
	}
	c.Kubectl("delete", "pv", "free")
}

// All checks together take minutes, so only `make soak` sets SMOKE to ".", which selects every check.
func TestSmokeChecksPass(t *testing.T) {
	usual := []string{"directory/restore", "directory/export", "directory/volume-snapshot", "class/private"}
	checks := cmp.Or(os.Getenv("SMOKE"), strings.Join(usual, "|"))
	c := withEveryFeature(t)
	c.Kubectl("apply", "-f", Checkout+"/docs/examples/class.yaml")
	s := startSmoke(c, "CHECKS="+checks, "TIMEOUT=30")
	newPodRunner(c).runUntil(s.exited)
	t.Log(&s.report)
	for _, match := range resultLine.FindAllStringSubmatch(s.report.String(), -1) {
		want := "PASS"
		if match[2] == "sized/expand" && !MayGrowExt4(t) {
			want = "FAIL"
		}
		if match[1] != want {
			t.Errorf("%s: got %s, want %s", match[2], match[1], want)
		}
	}
	for _, check := range append(usual, "clean-up") {
		c.WantText(s.report.String(), "PASS  "+check)
	}
	wantNothingOfSmoke(c)
}
