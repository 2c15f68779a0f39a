//go:build linux

// An app is a user's pod on a simulated node. The scheduler places the pod, Kubernetes' volume plugins
// mount its claim, and the test runs commands as the pod's user. These see the machine's programs, a
// /tmp that they share, and the volume: a filesystem at /data, or a block device at /dev/data.

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"syscall"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"
)

type app struct {
	c      *addon
	node   *simulatedNode
	pod    *v1.Pod
	volume *pv
	path   string // of the volume on the node, while it is mounted
	jobs   []*job
}

// asUser gives a pod a user, whose group has the same number, and an fsGroup unless that is 0.
func asUser(uid, fsGroup int64) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.Spec.SecurityContext = &v1.PodSecurityContext{RunAsUser: &uid, RunAsGroup: &uid}
		if fsGroup != 0 {
			pod.Spec.SecurityContext.FSGroup = &fsGroup
		}
	}
}

// scheduleApp makes a pod as f.pod does, and waits until it has a node and its claim is Bound.
func (c *addon) scheduleApp(name, claim, node string, changes ...func(*v1.Pod)) *app {
	c.Helper()
	c.pod(name, claim, node, changes...)
	a := &app{c: c}
	c.await(name+" has a node", func() bool {
		var err error
		a.pod, err = admin.CoreV1().Pods(c.ns).Get(ctx, name, get)
		c.must(err)
		return a.pod.Spec.NodeName != ""
	})
	if a.node, a.volume = c.nodes[a.pod.Spec.NodeName], c.bound(newClaim(claim)); a.node == nil {
		c.Fatalf("%s is on %s, which was not booted", name, a.pod.Spec.NodeName)
	}
	a.node.apps = append(a.node.apps, a)
	c.must(os.MkdirAll(a.node.path(a.tmp()), 0o750))
	c.must(os.Chmod(a.node.path(a.tmp()), os.ModeSticky|0o777))
	return a
}

// startApp is scheduleApp, and mounts the volume.
func (c *addon) startApp(name, claim, node string, changes ...func(*v1.Pod)) *app {
	c.Helper()
	a := c.scheduleApp(name, claim, node, changes...)
	c.must(a.mount())
	return a
}

func (a *app) tmp() string { return podDir(a.pod) + "/tmp" }

func (a *app) callPlugin(verb string) (string, error) {
	a.c.Helper()
	pod, err := json.Marshal(a.pod)
	a.c.must(err)
	volume, err := json.Marshal(a.volume)
	a.c.must(err)
	return outputOf(a.node.enter(nodeProgram, verb, string(pod), string(volume)))
}

// mount mounts or maps the volume once. Its error has the text that the kubelet would put in an event.
func (a *app) mount() (err error) {
	a.c.Helper()
	a.path, err = a.callPlugin("mount")
	return err
}

// unmount kills the app's jobs first.
func (a *app) unmount() {
	a.c.Helper()
	if a.killJobs(); a.path != "" {
		a.c.do(a.callPlugin("unmount"))
		a.path = ""
	}
}

// remove unmounts the volume and deletes the pod. The claim stays.
func (a *app) remove() {
	a.c.Helper()
	a.unmount()
	a.c.must(admin.CoreV1().Pods(a.pod.Namespace).Delete(ctx, a.pod.Name, now))
}

func (c *addon) unmountApps() {
	c.Helper()
	for _, n := range c.nodes {
		for _, a := range n.apps {
			a.unmount()
		}
	}
}

// commandLine runs a command as the pod would. A pod that is root has no capabilities.
func (a *app) commandLine(command ...string) []string {
	a.c.Helper()
	if a.path == "" {
		a.c.Fatalf("the volume of %s is not mounted", a.pod.Name)
	}
	security := ptr.Deref(a.pod.Spec.SecurityContext, v1.PodSecurityContext{})
	flags := []string{
		"--read-only", fmt.Sprint("--uid=", ptr.Deref(security.RunAsUser, 0)), fmt.Sprint("--gid=", ptr.Deref(security.RunAsGroup, 0)),
		mountFlag(a.tmp(), "/tmp", false, v1.MountPropagationNone),
	}
	if security.FSGroup != nil {
		flags = append(flags, fmt.Sprint("--groups=", *security.FSGroup))
	}
	for _, folder := range append(programFolders(), machineSbin) {
		flags = append(flags, readOnlyFlag(folder, folder))
	}
	if ptr.Deref(a.volume.Spec.VolumeMode, "") == v1.PersistentVolumeBlock {
		flags = append(flags, "--device="+a.path+":/dev/data")
	} else {
		flags = append(flags, mountFlag(a.path, "/data", false, v1.MountPropagationNone))
	}
	return a.node.sandboxed(flags, command...)
}

// try runs a shell script in the app.
func (a *app) try(script string) (string, error) {
	a.c.Helper()
	return outputOf(a.commandLine("sh", "-ec", script))
}

// sh is try for a script that must succeed.
func (a *app) sh(script string) string {
	a.c.Helper()
	out, err := a.try(script)
	if err != nil {
		a.c.Fatalf("%q in %s: %v", script, a.pod.Name, err)
	}
	return out
}

// wantRefusal runs a script that must fail with that text.
func (a *app) wantRefusal(script, text string) {
	a.c.Helper()
	_, err := a.try(script)
	a.c.wantText(fmt.Sprint(err), text)
}

// job is a command that keeps running in an app. It holds the volume, also after the node has unmounted that.
type job struct {
	pid     int
	logFile string
	exited  chan struct{}
}

// background returns once the command has the volume.
func (a *app) background(command ...string) *job {
	a.c.Helper()
	log, err := os.CreateTemp(a.c.scratch, "job")
	a.c.must(err)
	defer func() { a.c.must(log.Close()) }()
	mark := "/started-" + rand.String(8)
	cmd := commandOf(a.commandLine(slices.Concat([]string{"sh", "-c", `: >"$0" && exec "$@"`, "/tmp" + mark}, command)...))
	cmd.Stdout, cmd.Stderr = log, log
	a.c.must(cmd.Start())
	j := &job{logFile: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(j.exited)
	}()
	j.pid, a.jobs = a.c.sandboxedPID(cmd.Process.Pid, j.exited), append(a.jobs, j)
	a.c.await(command[0]+" has started", func() bool {
		if isClosed(j.exited) {
			a.c.Fatalf("%q has exited: %s", command, a.c.read(j.logFile))
		}
		return a.c.exists(a.node.path(a.tmp() + mark))
	})
	return j
}

// end sends a signal, and waits for the job to exit. As in a pod, only SIGKILL ends a program that has no handler.
func (j *job) end(signal syscall.Signal) {
	if j.pid != 0 && !isClosed(j.exited) {
		_ = syscall.Kill(j.pid, signal)
	}
	<-j.exited
}

func (a *app) killJobs() {
	for _, j := range a.jobs {
		j.end(syscall.SIGKILL)
	}
	a.jobs = nil
}
