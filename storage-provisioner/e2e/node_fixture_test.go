//go:build linux

// A simulated node is a mount and a PID namespace, held by a sleeping process. Its "/" is the node's
// folder as a shared mount, with the machine's programs in it read-only. Its /dev is a tmpfs that has
// loop-control and no loop device. The program in ./node makes it, which takes root.
//
//	c := newAddon(t, node("n1"), node("n2"))
//	n1 := c.boot("n1", withDisk("1Gi")) // without that, the root is a folder on the machine's disk
//	c.boot("n2").hide("mkfs.xfs")
//	c.install()
//	c.startAgent("n1")                  // on a booted node, with the pod's propagation and privileges
//	c.claim("data", inClass("local"))
//	app := c.startApp("data", "data", "n1", asUser(1234, 2000))
//	app.sh("echo hello >/data/file")    // see node_app_test.go
//	n1.sh("fstrim ...")                 // as root, on the node
//	c.running["n1"].kill()
//	n1.reboot()
//	c.startAgent("n1")
//	c.must(app.mount())
//
// booted(t, nodes...) boots, installs and starts in one call. c.hosts and c.dir lead into the node's
// namespace, so the helpers that read files see its mounts, but resolve an absolute link on the machine.
// At its end a test fails if a node has a mount, a link to a device or a loop device that it did not
// boot with. All are released in any case.

package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/sandboxtest"
)

const (
	deviceLinks = "/dev/storage-provisioner"
	// The node's own /usr/sbin has only the mkfs programs, so that a test can hide them.
	machineSbin = "/opt/sbin"
	searchPath  = "PATH=/usr/sbin:/usr/bin:/bin:" + machineSbin
)

var nodeProgram = filepath.Join(top, "out/node")

type simulatedNode struct {
	c      *addon
	name   string
	folder string // its "/" as the machine sees it, without the node's mounts
	disk   string // the image that is mounted at the first root, if there is one
	export string // a folder of the machine that the node has at exportPath, as it would have a file server's
	holder *exec.Cmd
	apps   []*app

	mountsAtBoot []string
	loopsAtBoot  []loopDevice
}

// booted is installed, on simulated nodes.
func booted(t testing.TB, nodes ...*v1.Node) *addon {
	c := newAddon(t, nodes...)
	for _, node := range nodes {
		c.boot(node.Name)
	}
	c.install()
	for _, node := range nodes {
		c.startAgent(node.Name)
	}
	return c
}

// withDisk puts the first root on an ext4 filesystem of that size, with no blocks reserved for root.
func withDisk(size string) func(*simulatedNode) {
	return func(n *simulatedNode) {
		n.disk = n.folder + ".disk"
		n.c.must(os.WriteFile(n.disk, nil, 0o600))
		n.c.must(os.Truncate(n.disk, new(quantity(size)).Value()))
		if out, err := exec.Command(n.folder+"/usr/sbin/mkfs.ext4", "-q", "-m", "0", "-b", "4096", n.disk).CombinedOutput(); err != nil {
			n.c.Fatalf("mkfs.ext4: %v: %s", err, out)
		}
	}
}

// boot makes a node of the cluster a simulated one. Call it before the node's agent starts.
func (c *addon) boot(name string, changes ...func(*simulatedNode)) *simulatedNode {
	c.Helper()
	if out, err := exec.Command("sh", "-c", "unshare --mount --pid --fork true && test -w /dev/loop-control").CombinedOutput(); err != nil {
		sandboxtest.Lacks(c, fmt.Sprintf("root, with mount namespaces and loop devices (%v: %s)", err, out))
	}
	if len(c.nodes) == 0 {
		c.claimUIDs = c.watchClaimUIDs()
	}
	n := &simulatedNode{c: c, name: name, folder: filepath.Join(c.scratch, name)}
	n.writeFolder()
	c.nodes[name], c.hosts[name] = changed(n, changes), n.folder+".live"
	n.powerOn()
	return n
}

func (n *simulatedNode) writeFolder() {
	n.c.must(os.MkdirAll(n.folder+"/usr/sbin", 0o755))
	n.c.must(os.Mkdir(n.folder+"/tmp", 0o755))
	n.c.must(os.Chmod(n.folder+"/tmp", os.ModeSticky|0o777))
	n.c.must(os.Symlink("usr/sbin", n.folder+"/sbin"))
	for _, name := range []string{"mkfs.ext4", "mkfs.xfs"} {
		for _, dir := range []string{top + "/.tools/bin", "/usr/sbin", "/sbin"} {
			if program, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				n.c.must(os.WriteFile(n.folder+"/usr/sbin/"+name, program, 0o755))
				break
			}
		}
	}
	n.needs("mkfs.ext4")
}

// needs skips the test unless the node has that mkfs program.
func (n *simulatedNode) needs(mkfs string) {
	if _, err := os.Stat(n.folder + "/usr/sbin/" + mkfs); err != nil {
		sandboxtest.Lacks(n.c, mkfs)
	}
}

// hide takes a mkfs program off the node, and returns a function that puts it back.
func (n *simulatedNode) hide(mkfs string) (restore func()) {
	n.c.Helper()
	n.needs(mkfs)
	shown, hidden := n.folder+"/usr/sbin/"+mkfs, n.folder+"."+mkfs
	n.c.must(os.Rename(shown, hidden))
	return func() { n.c.must(os.Rename(hidden, shown)) }
}

// programFolders lists the machine's folders that nodes and apps need at the same paths.
func programFolders() []string {
	folders, _ := filepath.Glob("/usr/*")
	folders = append(folders, "/bin", "/lib", "/lib64", "/etc", filepath.Dir(nodeProgram))
	if tools, err := filepath.EvalSymlinks(top + "/.tools"); err == nil {
		folders = append(folders, tools)
	}
	if dir, err := postgresFolder(); err == nil {
		folders = append(folders, filepath.Dir(dir))
	}
	return slices.DeleteFunc(slices.Clone(folders), func(folder string) bool {
		info, err := os.Stat(folder)
		within := func(other string) bool { return strings.HasPrefix(folder, other+"/") }
		return err != nil || !info.IsDir() || folder == "/usr" || folder == "/usr/sbin" || slices.ContainsFunc(folders, within)
	})
}

func (n *simulatedNode) powerOn() {
	n.c.Helper()
	args := []string{"boot", "--borrow", "/usr/sbin:" + machineSbin}
	for _, folder := range programFolders() {
		args = append(args, "--borrow", folder+":"+folder)
	}
	if n.export != "" {
		args = append(args, "--share", n.export+":"+exportPath)
	}
	if n.disk != "" {
		args = append(args, "--disk", n.disk+":"+n.c.roots[0])
	}
	var stderr bytes.Buffer
	holder := exec.Command(nodeProgram, append(args, n.folder)...)
	holder.Stderr, holder.SysProcAttr = &stderr, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	stdout, err := holder.StdoutPipe()
	n.c.must(err)
	n.c.must(holder.Start())
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		err = holder.Wait()
		n.c.Fatalf("%s did not boot: %v: %s", n.name, err, &stderr)
	}
	n.holder = holder
	n.c.must(os.Symlink(fmt.Sprintf("/proc/%d/root", holder.Process.Pid), n.path("")))
	// Until then, the holder's other threads keep copies of the machine's mounts.
	n.c.await(n.name+" has booted", func() bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", holder.Process.Pid))
		return string(name) == "sleep\n"
	})
	if n.disk != "" {
		n.c.must(os.RemoveAll(n.path(n.c.roots[0] + "/lost+found")))
	}
	n.mountsAtBoot, n.loopsAtBoot = n.mounts(), n.loops()
}

// powerOff ends the node's processes and mounts, and waits until its loop devices are free.
// The kernel unmounts cleanly, so this is no loss of power.
func (n *simulatedNode) powerOff() {
	n.c.Helper()
	if n.holder == nil {
		return
	}
	if agent := n.c.running[n.name]; agent != nil {
		agent.kill()
	}
	for _, app := range n.apps {
		app.killJobs()
		app.path = ""
	}
	loops := n.loops()
	var errs []error
	for _, loop := range loops {
		errs = append(errs, loop.detach())
	}
	errs = append(errs, n.holder.Process.Kill(), os.Remove(n.path("")))
	_ = n.holder.Wait()
	n.holder = nil
	n.c.must(errors.Join(errs...))
	n.c.await(fmt.Sprint(loops, " are free"), func() bool { return !slices.ContainsFunc(loops, loopDevice.attached) })
}

// reboot keeps only the node's files. The test starts the agent and mounts each app's volume again.
func (n *simulatedNode) reboot() {
	n.c.Helper()
	n.powerOff()
	n.powerOn()
}

// path returns where the test finds a path of the node.
func (n *simulatedNode) path(onNode string) string { return n.folder + ".live" + onNode }

// enter returns a command line that runs command on the node, as root.
func (n *simulatedNode) enter(command ...string) []string {
	return append([]string{"nsenter", "--target", strconv.Itoa(n.holder.Process.Pid), "--mount", "--pid", "--"}, command...)
}

func commandOf(line []string) *exec.Cmd {
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = []string{searchPath, "LC_ALL=C"}
	return cmd
}

// outputOf returns what a command printed. An error has its standard error too.
func outputOf(line []string) (string, error) {
	var stderr bytes.Buffer
	cmd := commandOf(line)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s%s", err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// try runs a shell script on the node, as root.
func (n *simulatedNode) try(script string) (string, error) { return n.tryAs(0, script) }

func (n *simulatedNode) tryAs(uid int, script string) (string, error) {
	id := strconv.Itoa(uid)
	return outputOf(n.enter("setpriv", "--reuid", id, "--regid", id, "--clear-groups", "sh", "-ec", script))
}

// sh is try for a script that must succeed.
func (n *simulatedNode) sh(script string) string {
	n.c.Helper()
	out, err := n.try(script)
	if err != nil {
		n.c.Fatalf("%q on %s: %v", script, n.name, err)
	}
	return out
}

// mounts lists the node's mount points, each as often as something is mounted there.
func (n *simulatedNode) mounts() (points []string) {
	n.c.Helper()
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", n.holder.Process.Pid))
	n.c.must(err)
	for line := range strings.Lines(string(table)) {
		points = append(points, strings.ReplaceAll(strings.Fields(line)[4], `\040`, " "))
	}
	return points
}

// leaks describes the mounts, links to devices and loop devices that the node has gained since it booted.
func (n *simulatedNode) leaks() (found []string) {
	n.c.Helper()
	expected := slices.Clone(n.mountsAtBoot)
	for _, point := range n.mounts() {
		if i := slices.Index(expected, point); i >= 0 {
			expected = slices.Delete(expected, i, i+1)
		} else {
			found = append(found, "the mount "+point)
		}
	}
	links, _ := os.ReadDir(n.path(deviceLinks))
	for _, link := range links {
		found = append(found, "the link "+deviceLinks+"/"+link.Name())
	}
	for _, loop := range n.volumeLoops() {
		found = append(found, "the device "+loop.String())
	}
	return found
}

// checkNodesForLeaks waits, because the kernel releases a loop device some time after its last user.
func (c *addon) checkNodesForLeaks() {
	var found []string
	defer func() {
		if len(found) > 0 {
			c.Logf("the nodes still have %q", found)
		}
	}()
	c.await("the nodes have no mount or device left", func() bool {
		found = nil
		for name, n := range c.nodes {
			for _, leak := range n.leaks() {
				found = append(found, leak+" on "+name)
			}
		}
		for _, loop := range c.loopsOfDeletedImages() {
			found = append(found, "the device "+loop.String())
		}
		return len(found) == 0
	})
}

func (c *addon) powerOffNodes() {
	// Deferred calls all run, also when one of them fails the test.
	for _, n := range c.nodes {
		defer n.powerOff()
	}
	for _, loop := range c.loopsOfDeletedImages() {
		c.must(loop.detach())
	}
}
