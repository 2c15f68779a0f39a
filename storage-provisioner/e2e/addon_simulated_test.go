//go:build linux

// These test the simulated node itself, on which the tests of mounted volumes rely.

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const privilegedPatch = `{"spec":{"template":{"spec":{
	"containers":[{"name":"storage-provisioner",
		"securityContext":{"privileged":true,"allowPrivilegeEscalation":null,"capabilities":null},
		"volumeMounts":[
			{"mountPath":"/var/lib/storage-provisioner","mountPropagation":"Bidirectional"},
			{"name":"dev","mountPath":"/dev"},
			{"name":"host","mountPath":"/host","readOnly":true,"mountPropagation":"HostToContainer"}]}],
	"volumes":[{"name":"dev","hostPath":{"path":"/dev"}},{"name":"host","hostPath":{"path":"/"}}]}}}}`

// tryAsAgent runs a script with the mounts and privileges of the agent's pod, and the node's programs.
func (n *simulatedNode) tryAsAgent(pod *v1.Pod, script string) (string, error) {
	n.c.Helper()
	flags := n.agentFlags(pod)
	for _, folder := range append(programFolders(), machineSbin) {
		flags = append(flags, readOnlyFlag(folder, folder))
	}
	return outputOf(n.sandboxed(flags, "sh", "-ec", script))
}

func (c *addon) privilegedPodOn(node string) (pod *v1.Pod) {
	c.Helper()
	c.await("the pod on "+node+" is privileged", func() bool {
		pod = c.podOn(node)
		return *pod.Spec.Containers[0].SecurityContext.Privileged
	})
	return pod
}

// attachLoop is a shell function that prints the device. Another program may take a free device first.
const attachLoop = `attach() {
	for try in 1 2 3 4 5 6 7 8 9 10; do
		free=$(losetup -f) && free=${free%% *}
		[ -e $free ] || mknod $free b $(tr : ' ' </sys/block/${free#/dev/}/dev)
		losetup $free "$1" && echo $free && return
	done
	return 1
}
`

func TestAddonSimulatedNodeGivesAPodItsPropagationAndPrivileges(t *testing.T) {
	c := newAddon(t, node("n1"), node("n2"))
	n1, n2 := c.boot("n1", withDisk("1Gi")), c.boot("n2")
	n1.needs("mkfs.xfs")
	c.install()
	_, err := n1.tryAsAgent(c.podOn("n1"), "mount -t tmpfs none "+addonRoot)
	c.wantText(fmt.Sprint(err), "permission denied")
	c.do(admin.AppsV1().DaemonSets("kube-system").Patch(ctx, "storage-provisioner", types.StrategicMergePatchType, []byte(privilegedPatch), metav1.PatchOptions{}))

	image, point := addonRoot+"/image", addonRoot+"/point"
	for n, kind := range map[*simulatedNode]string{n1: "xfs", n2: "ext4"} {
		c.do(n.tryAsAgent(c.privilegedPodOn(n.name), attachLoop+fmt.Sprintf(`
			truncate -s 320M %[1]s && device=$(attach %[1]s)
			chroot /host /sbin/mkfs.%[3]s -q $device
			mkdir %[2]s %[4]s && mount $device %[2]s && ln -s $device %[4]s/link
			echo %[3]s >%[2]s/kind
			test -e /host%[2]s/kind
			mount -t tmpfs none /dev/shm && touch /dev/shm/private`, image, point, kind, deviceLinks)))
		if got := n.sh("cat " + point + "/kind; ls /dev/shm"); got != kind || len(n.leaks()) != 3 {
			t.Fatalf("%s sees %q, and has %q", n.name, got, n.leaks())
		}
		c.wantText(strings.Join(n.leaks(), "\n"), "the mount "+point, "the link "+deviceLinks+"/link", "the device /dev/loop")
	}
	_, err = n1.tryAsAgent(c.podOn("n1"), "touch /host/file")
	c.wantText(fmt.Sprint(err), "Read-only file system")
	_, err = n1.tryAs(1234, "touch "+point+"/file")
	c.wantText(fmt.Sprint(err), "Permission denied")
	restore := n1.hide("mkfs.xfs")
	_, err = n1.tryAsAgent(c.podOn("n1"), "chroot /host /usr/sbin/mkfs.xfs -V")
	c.wantText(fmt.Sprint(err), "No such file")
	restore()

	// A mount on the node reaches an agent that is already running.
	c.startAgent("n1", podLaunch{race: true})
	n1.sh("mkdir /later && mount -t tmpfs none /later && touch /later/file")
	if !c.exists(fmt.Sprintf("/proc/%d/root/host/later/file", c.running["n1"].pid)) {
		t.Fatal("the agent does not see a mount of the node's")
	}

	for _, n := range []*simulatedNode{n1, n2} {
		loops := n.volumeLoops()
		if len(loops) != 1 {
			t.Fatalf("%s has %v before its reboot", n.name, loops)
		}
		n.reboot()
		if left := n.sh("ls -A " + point + "; find /dev -type b"); left != "" || len(n.leaks()) > 0 || slices.ContainsFunc(loops, loopDevice.attached) {
			t.Fatalf("after a reboot %s has %q and %q", n.name, left, n.leaks())
		}
		c.wantText(n.sh(attachLoop+fmt.Sprintf(`device=$(attach %[1]s); mount $device %[2]s; losetup -d $device; ls %[2]s; umount %[2]s; rm -r %[1]s %[2]s`, image, point)), "kind")
	}
}

func TestAddonSimulatedNodeFindsTheLoopDeviceOfADeletedImage(t *testing.T) {
	c := booted(t, node("n1"))
	image := "/" + c.bound(c.claim("data", inClass("standard"))).Name
	device := c.nodes["n1"].sh(attachLoop + fmt.Sprintf("truncate -s 1M %[1]s; attach %[1]s; rm %[1]s", image))
	loops := c.loopsOfDeletedImages()
	if len(loops) != 1 || "/dev/"+loops[0].name != device {
		t.Fatalf("got %v, want %s", loops, device)
	}
	c.must(loops[0].detach())
}

func TestAddonSimulatedNodeServesExecThroughTheAPIServer(t *testing.T) {
	c := booted(t, node("n1"))
	c.nodes["n1"].serveExec()
	pod := c.podOn("n1")
	execute := func(command ...string) (string, error) {
		kubectl := []string{top + "/.tools/bin/kubectl", "--kubeconfig", stateDir + "/admin.conf", "--cache-dir", c.scratch + "/cache", "exec", "-n", pod.Namespace, pod.Name, "--"}
		return outputOf(append(kubectl, command...))
	}
	if out, err := execute("/storage-provisioner", "version"); err != nil || out != strings.TrimSpace(c.cli("version")) {
		t.Fatalf("got %q, %v", out, err)
	}
	// The probe passes only among the agent's own mounts.
	c.do(execute(pod.Spec.Containers[0].ReadinessProbe.Exec.Command...))
	_, err := execute("/storage-provisioner", "--check-ready", "--root=/elsewhere")
	c.wantText(fmt.Sprint(err), "command terminated with exit code 1")
	_, err = execute("sh")
	c.wantText(fmt.Sprint(err), "no program but /storage-provisioner")
}
