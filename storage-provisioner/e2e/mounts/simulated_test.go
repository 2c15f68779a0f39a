//go:build linux

// These test the simulated node itself, on which the tests of mounted volumes rely.

package mounts

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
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
func tryAsAgent(n *SimulatedNode, pod *v1.Pod, script string) (string, error) {
	n.C.Helper()
	flags := n.AgentFlags(pod)
	for _, folder := range append(ProgramFolders(), MachineSbin) {
		flags = append(flags, ReadOnlyFlag(folder, folder))
	}
	return OutputOf(n.Sandboxed(flags, "sh", "-ec", script))
}

func privilegedPodOn(c *Addon, node string) (pod *v1.Pod) {
	c.Helper()
	c.Await("the pod on "+node+" is privileged", func() bool {
		pod = c.PodOn(node)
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
	c := NewAddon(t, Node("n1"), Node("n2"))
	n1, n2 := c.Boot("n1", WithDisk("1Gi")), c.Boot("n2")
	n1.Needs("mkfs.xfs")
	c.Install()
	_, err := tryAsAgent(n1, c.PodOn("n1"), "mount -t tmpfs none "+AddonRoot)
	c.WantText(fmt.Sprint(err), "permission denied")
	c.Do(
		Admin.AppsV1().DaemonSets("kube-system").Patch(Ctx, "storage-provisioner", types.StrategicMergePatchType,
			[]byte(privilegedPatch), metav1.PatchOptions{}))

	image, point := AddonRoot+"/image", AddonRoot+"/point"
	for n, kind := range map[*SimulatedNode]string{n1: "xfs", n2: "ext4"} {
		c.Do(tryAsAgent(n, privilegedPodOn(c, n.Name), attachLoop+fmt.Sprintf(`
			truncate -s 320M %[1]s && device=$(attach %[1]s)
			chroot /host /sbin/mkfs.%[3]s -q $device
			mkdir %[2]s %[4]s && mount $device %[2]s && ln -s $device %[4]s/link
			echo %[3]s >%[2]s/kind
			test -e /host%[2]s/kind
			mount -t tmpfs none /dev/shm && touch /dev/shm/private`, image, point, kind, DeviceLinks)))
		if got := n.Sh("cat " + point + "/kind; ls /dev/shm"); got != kind || len(n.Leaks()) != 3 {
			t.Fatalf("%s sees %q, and has %q", n.Name, got, n.Leaks())
		}
		c.WantText(strings.Join(n.Leaks(), "\n"), "the mount "+point, "the link "+DeviceLinks+"/link",
			"the device /dev/loop")
	}
	_, err = tryAsAgent(n1, c.PodOn("n1"), "touch /host/file")
	c.WantText(fmt.Sprint(err), "Read-only file system")
	_, err = n1.TryAs(1234, "touch "+point+"/file")
	c.WantText(fmt.Sprint(err), "Permission denied")
	restore := n1.Hide("mkfs.xfs")
	_, err = tryAsAgent(n1, c.PodOn("n1"), "chroot /host /usr/sbin/mkfs.xfs -V")
	c.WantText(fmt.Sprint(err), "No such file")
	restore()

	// A mount on the node reaches an agent that is already running.
	c.StartAgent("n1", PodLaunch{Race: true})
	n1.Sh("mkdir /later && mount -t tmpfs none /later && touch /later/file")
	if !c.Exists(fmt.Sprintf("/proc/%d/root/host/later/file", c.Running["n1"].PID)) {
		t.Fatal("the agent does not see a mount of the node's")
	}

	for _, n := range []*SimulatedNode{n1, n2} {
		loops := n.VolumeLoops()
		if len(loops) != 1 {
			t.Fatalf("%s has %v before its reboot", n.Name, loops)
		}
		n.Reboot()
		if left := n.Sh("ls -A " + point + "; find /dev -type b"); left != "" || len(n.Leaks()) > 0 ||
			slices.ContainsFunc(loops, LoopDevice.Attached) {
			t.Fatalf("after a reboot %s has %q and %q", n.Name, left, n.Leaks())
		}
		c.WantText(
			n.Sh(
				attachLoop+
					fmt.Sprintf(
						`device=$(attach %[1]s); mount $device %[2]s; losetup -d $device; ls %[2]s; umount %[2]s; rm -r %[1]s %[2]s`,
						image, point)), "kind")
	}
}

func TestAddonSimulatedNodeFindsTheLoopDeviceOfADeletedImage(t *testing.T) {
	c := Booted(t, Node("n1"))
	image := "/" + c.Bound(c.Claim("data", InClass("standard"))).Name
	device := c.Nodes["n1"].Sh(attachLoop + fmt.Sprintf("truncate -s 1M %[1]s; attach %[1]s; rm %[1]s", image))
	loops := c.LoopsOfDeletedImages()
	if len(loops) != 1 || "/dev/"+loops[0].Name != device {
		t.Fatalf("got %v, want %s", loops, device)
	}
	c.Must(loops[0].Detach())
}

func TestAddonSimulatedNodeServesExecThroughTheAPIServer(t *testing.T) {
	c := Booted(t, Node("n1"))
	pod := c.PodOn("n1")
	execute := func(command ...string) (string, error) {
		kubectl := []string{
			Checkout + "/.tools/bin/kubectl", "--kubeconfig", StateDir + "/admin.conf", "--cache-dir",
			c.Scratch + "/cache", "exec", "-n", pod.Namespace, pod.Name, "--",
		}
		return OutputOf(append(kubectl, command...))
	}
	if out, err := execute("/storage-provisioner", "version"); err != nil ||
		out != strings.TrimSpace(c.CLI("version")) {
		t.Fatalf("got %q, %v", out, err)
	}
	// The probe passes only among the agent's own mounts.
	c.Do(execute(pod.Spec.Containers[0].ReadinessProbe.Exec.Command...))
	_, err := execute("/storage-provisioner", "--check-ready", "--root=/elsewhere")
	c.WantText(fmt.Sprint(err), "command terminated with exit code 1")
	_, err = execute("sh")
	c.WantText(fmt.Sprint(err), "no program but /storage-provisioner")
}
