//go:build linux

package smoke

import (
	"bytes"
	"os"
	"os/exec"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// podRunner runs the pods of scripts/smoke as apps on the simulated nodes, and writes their status.
// It ignores a pod's image, starts each command once, and expects at most one volume.
type podRunner struct {
	c             *Addon
	started       map[types.UID]*startedPod
	ignoreFSGroup bool // to make a check fail
}

type startedPod struct {
	*App
	cmd    *exec.Cmd
	output bytes.Buffer
	exited chan struct{}
}

func newPodRunner(c *Addon) *podRunner {
	return &podRunner{c: c, started: map[types.UID]*startedPod{}}
}

func (r *podRunner) runUntil(done <-chan struct{}) {
	r.c.Helper()
	for ; !IsClosed(done); time.Sleep(50 * time.Millisecond) {
		pods, err := Admin.CoreV1().Pods("").List(Ctx,
			metav1.ListOptions{LabelSelector: "smoke", FieldSelector: "spec.nodeName!="})
		r.c.Must(err)
		for _, pod := range Pointers(pods.Items) {
			r.sync(pod)
		}
	}
}

func (r *podRunner) sync(pod *v1.Pod) {
	switch p := r.started[pod.UID]; {
	case pod.DeletionTimestamp != nil:
		if p != nil {
			p.Unmount()
		}
		_ = Admin.CoreV1().Pods(pod.Namespace).Delete(Ctx, pod.Name, AtOnce) // the pod may be gone already
	case pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed:
	case p == nil:
		r.start(pod)
	case IsClosed(p.exited):
		p.Unmount()
		ended := &v1.ContainerStateTerminated{
			ExitCode: int32(p.cmd.ProcessState.ExitCode()), Message: p.output.String(),
		}
		pod.Status = v1.PodStatus{
			Phase:             v1.PodFailed,
			ContainerStatuses: []v1.ContainerStatus{{Name: "main", State: v1.ContainerState{Terminated: ended}}},
		}
		if ended.ExitCode == 0 {
			pod.Status.Phase = v1.PodSucceeded
		}
		r.updateStatus(pod)
	case pod.Status.Phase == v1.PodPending && p.Path != "":
		if _, err := OutputOf(p.CommandLine(pod.Spec.Containers[0].ReadinessProbe.Exec.Command...)); err == nil {
			pod.Status = v1.PodStatus{
				Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
			}
			r.updateStatus(pod)
		}
	}
}

// updateStatus leaves a conflict to the next round.
func (r *podRunner) updateStatus(pod *v1.Pod) {
	if _, err := Admin.CoreV1().Pods(pod.Namespace).UpdateStatus(Ctx, pod,
		metav1.UpdateOptions{}); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		r.c.Must(err)
	}
}

// start does nothing if the volume cannot be mounted yet, so the next round tries again.
func (r *podRunner) start(pod *v1.Pod) {
	if r.ignoreFSGroup {
		pod.Spec.SecurityContext.FSGroup = nil
	}
	p := &startedPod{App: &App{C: r.c, Node: r.c.Nodes[pod.Spec.NodeName], Pod: pod}, exited: make(chan struct{})}
	command := pod.Spec.Containers[0].Command
	switch {
	case len(pod.Spec.Volumes) == 0:
		p.cmd = CommandOf(p.Node.Enter(command...))
	case r.mount(p.App):
		p.cmd = CommandOf(p.CommandLine(command...))
	default:
		return
	}
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	r.c.Must(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	p.Jobs = []*Job{{PID: r.c.SandboxedPID(p.cmd.Process.Pid, p.exited), Exited: p.exited}}
	p.Node.Apps, r.started[pod.UID] = append(p.Node.Apps, p.App), p
}

func (r *podRunner) mount(a *App) bool {
	claim, err := Admin.CoreV1().PersistentVolumeClaims(a.Pod.Namespace).Get(Ctx,
		a.Pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName, Get)
	if err != nil || claim.Status.Phase != v1.ClaimBound {
		return false
	}
	a.Volume = r.c.PV(claim.Spec.VolumeName)
	r.c.Must(os.MkdirAll(a.Node.Path(a.Tmp()), 0o750))
	r.c.Must(os.Chmod(a.Node.Path(a.Tmp()), os.ModeSticky|0o777))
	return a.Mount() == nil
}
