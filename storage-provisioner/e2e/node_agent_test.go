//go:build linux

// The agent's pod on a simulated node.

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func mountFlag(source, target string, readOnly bool, propagation v1.MountPropagationMode) string {
	return fmt.Sprintf("--mount=%s:%s:%s:%s", source, target, map[bool]string{false: "rw", true: "ro"}[readOnly], propagation)
}

func readOnlyFlag(source, target string) string {
	return mountFlag(source, target, true, v1.MountPropagationNone)
}

func podDir(pod *v1.Pod) string { return "/var/lib/kubelet/pods/" + string(pod.UID) }

// sandboxed returns a command line for `node sandbox`. Its command is the first process of a PID namespace, as in a pod.
func (n *simulatedNode) sandboxed(flags []string, command ...string) []string {
	return n.enter(slices.Concat([]string{"unshare", "--pid", "--ipc", "--fork", nodeProgram, "sandbox"}, flags, command)...)
}

// sandboxedPID waits for the process that nsenter and unshare start. It returns 0 if they exit first.
func (f *fixture) sandboxedPID(nsenter int, exited <-chan struct{}) (pid int) {
	f.Helper()
	childOf := func(parent int) int {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", parent))
		child, _ := strconv.Atoi(strings.TrimSpace(string(children)))
		return child
	}
	f.await("the sandbox has started", func() bool {
		pid = childOf(childOf(nsenter))
		return pid != 0 || isClosed(exited)
	})
	return pid
}

// agentFlags gives a sandbox the token, the host paths and the privileges of an agent's pod.
func (n *simulatedNode) agentFlags(pod *v1.Pod) (flags []string) {
	n.c.Helper()
	container := pod.Spec.Containers[0]
	for _, mount := range container.VolumeMounts {
		if mount.MountPath == secretsPath {
			secrets := podDir(pod) + "/secrets"
			n.c.must(os.RemoveAll(n.folder + secrets))
			n.c.must(os.MkdirAll(n.folder+podDir(pod), 0o750))
			n.c.must(os.Rename(n.c.secretsOf(pod), n.folder+secrets))
			flags = append(flags, readOnlyFlag(secrets, secretsPath))
			continue
		}
		source := volumeOf(pod, mount).HostPath
		if ptr.Deref(source.Type, "") == v1.HostPathDirectoryOrCreate {
			n.c.must(os.MkdirAll(n.path(source.Path), 0o755))
		}
		flags = append(flags, mountFlag(source.Path, mount.MountPath, mount.ReadOnly, ptr.Deref(mount.MountPropagation, v1.MountPropagationNone)))
	}
	security := ptr.Deref(container.SecurityContext, v1.SecurityContext{})
	for _, capability := range ptr.Deref(security.Capabilities, v1.Capabilities{}).Add {
		flags = append(flags, "--capability="+string(capability))
	}
	return append(flags,
		fmt.Sprint("--privileged=", ptr.Deref(security.Privileged, false)),
		fmt.Sprint("--read-only=", ptr.Deref(security.ReadOnlyRootFilesystem, false)))
}

// launchAgent is launchFrom on a simulated node.
func (n *simulatedNode) launchAgent(pod *v1.Pod, l podLaunch) *process {
	n.c.Helper()
	if l.smallDisk || l.noMount {
		n.c.Fatal("a simulated node has neither smallDisk nor noMount; boot it withDisk")
	}
	flags := append(n.agentFlags(pod), readOnlyFlag(n.c.program(l), "/storage-provisioner"))
	for _, libraries := range []string{"/lib", "/lib64"} {
		if l.race && n.c.exists(libraries) { // that build is not static
			flags = append(flags, readOnlyFlag(libraries, libraries))
		}
	}
	container := pod.Spec.Containers[0]
	p := n.c.spawn(n.sandboxed(flags, slices.Concat(container.Command, container.Args)...), n.c.environmentOf(pod), false)
	p.awaitLog("Starting")
	if p.pid, p.onNode = n.c.sandboxedPID(p.pid, p.exited), true; p.pid == 0 {
		n.c.Fatalf("the agent has exited: %v", p.cmd.ProcessState)
	}
	n.c.must(os.WriteFile(n.folder+".agent", []byte(strconv.Itoa(p.pid)), 0o600))
	return p
}
