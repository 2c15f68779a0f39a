//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// withSizedVolumes is one simulated node, n1, whose agent serves sized volumes.
func withSizedVolumes(t testing.TB, changes ...func(*simulatedNode)) (*addon, *simulatedNode) {
	c := newAddon(t, node("n1"))
	n := c.boot("n1", changes...)
	c.install("--sized-volumes", "--default-class", "sized")
	c.startAgent("n1", podLaunch{race: isTest(t)})
	return c, n
}

func isTest(t testing.TB) bool {
	_, is := t.(*testing.T)
	return is
}

// imageClass makes a sized class that waits for its pod and can be expanded.
func (f *fixture) imageClass(name string, parameters map[string]string, changes ...func(*storagev1.StorageClass)) {
	f.Helper()
	f.class(name, append(changes, by("sized.storage-provisioner"), waiting, withParameters(parameters), func(class *storagev1.StorageClass) { class.AllowVolumeExpansion = new(true) })...)
}

func rawDevice(claim *pvc) { claim.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }

// sentTo stands in for the scheduler.
func sentTo(node string) func(*pvc) { return annotated(selectedNode, node) }

// volumeDir returns the directory on its node that has a sized volume's image.
func volumeDir(volume *pv) string {
	if dir := volume.Annotations["storage-provisioner/directory"]; dir != "" {
		return dir
	}
	return strings.TrimSuffix(dirOf(volume), "/mount/data")
}

// number runs a script that prints one.
func (a *app) number(script string) int64 {
	a.c.Helper()
	n, err := strconv.ParseInt(a.sh(script), 10, 64)
	a.c.must(err)
	return n
}

// awaitMount tries again, as the kubelet does.
func (a *app) awaitMount() {
	a.c.Helper()
	a.c.await(a.pod.Name+" has its volume", func() bool { return a.mount() == nil })
}

// reserved returns how much of its node's disk a sized volume takes.
func (n *simulatedNode) reserved(volume *pv) int64 {
	return n.c.du(n.path(volumeDir(volume)+"/image"), "-B1")
}

func (n *simulatedNode) imageLength(volume *pv) int64 {
	info, err := os.Stat(n.path(volumeDir(volume) + "/image"))
	n.c.must(err)
	return info.Size()
}

// wantAttached wants that many loop devices on the node, the kubelet's own included.
func (n *simulatedNode) wantAttached(count int) {
	n.c.Helper()
	n.c.await(fmt.Sprint(n.name, " has ", count, " loop devices"), func() bool { return len(n.volumeLoops()) == count })
}

// mayGrowExt4 reports whether root has CAP_SYS_RESOURCE, without which the kernel refuses to grow a mounted ext4.
func mayGrowExt4(t testing.TB) bool {
	has, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	if err != nil {
		t.Fatal(err)
	}
	return has == 1
}

// installAgain stops the agent of n1, changes the DaemonSet, and starts the agent of the new pod.
func (c *addon) installAgain(how podLaunch, args ...string) {
	c.Helper()
	earlier := c.podOn("n1").UID
	if agent := c.running["n1"]; agent.running() {
		agent.stop()
	}
	// Unlike install, manifests can turn sized volumes off while some exist.
	if slices.Contains(args, "--sized-volumes=false") {
		c.cli("uninstall")
		c.applyManifests(args...)
	} else {
		c.install(args...)
	}
	c.await("the pod is replaced", func() bool { return c.podOn("n1").UID != earlier })
	c.startAgent("n1", how)
}
