package install

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

// This file finds local-path-provisioner, stops it and starts it again. takeover.go makes the plan.

// annWasReplicas is on local-path-provisioner's Deployment, where it tells `uninstall` how far to scale it up.
const annWasReplicas = "storage-provisioner/was-replicas"

// localPath is one installation of local-path-provisioner.
type localPath struct {
	*appsv1.Deployment
	provisioner string
	config      localpath.Config // read only for a take-over
}

func (l localPath) String() string { return "deployment/" + l.Name + " in " + l.Namespace }

func (l localPath) replicas() int { return int(ptr.Deref(l.Spec.Replicas, 1)) }

func (l localPath) scaleCommand() string {
	return "kubectl -n " + l.Namespace + " scale deployment/" + l.Name + " --replicas=0"
}

func (i *installer) findLocalPaths() {
	for _, deployment := range list[appsv1.Deployment](i, ref{"apps/v1", "Deployment", "", ""}, "", "") {
		if name := localpath.ProvisionerOf(deployment.Spec.Template.Spec); name != "" {
			i.localPaths = append(i.localPaths, localPath{Deployment: deployment, provisioner: name})
		}
	}
}

func (i *installer) readLocalPathConfigs() {
	const byHand = "install with --also-serve PROVISIONER and a --root for each of its paths, as docs/switching.md shows"
	if len(i.localPaths) == 0 && len(i.wanted.AlsoServe) == 0 {
		i.failf(
			"the cluster has no Deployment of local-path-provisioner, so nothing was changed; to serve the classes and the data that it has left, " +
				byHand)
	}
	for n, l := range i.localPaths {
		source := localpath.SourceOf(l.Spec.Template.Spec)
		var object v1.ConfigMap
		i.get(ref{"v1", "ConfigMap", l.Namespace, source.ConfigMap}, &object)
		config, err := localpath.ReadConfig(source, object.Data)
		if i.localPaths[n].config = config; l.provisioner == localpath.UnknownProvisioner {
			err = errors.New("its provisioner name is in a variable")
		}
		if err != nil {
			i.failf(
				"%s cannot be taken over, so nothing was changed: %w; correct that, or scale it to zero and "+byHand, l,
				err)
		}
	}
}

// stopLocalPaths comes after the agents are serving, so that a cluster on which they cannot start keeps its storage.
func (i *installer) stopLocalPaths() {
	for _, l := range i.localPaths {
		i.scale(l, 0, cmp.Or(l.Annotations[annWasReplicas], strconv.Itoa(max(1, l.replicas()))))
	}
	for _, l := range i.localPaths {
		if i.wanted.waits() {
			i.waitUntilStopped(l)
		}
		// local-path-provisioner would have deleted its helper pods next. A helper pod that started later, as after a
		// slow image pull, could remove a directory that is a new volume's by then.
		for _, pod := range i.podsIn(l.Namespace, "") {
			if localpath.IsHelperPod(pod) {
				i.remove(ref{"v1", "Pod", l.Namespace, pod.Name},
					"the leftover helper pod/"+pod.Name+" in "+l.Namespace)
			}
		}
	}
}

func (i *installer) scale(l localPath, replicas int, wasReplicas any) {
	change := kube.Annotation(annWasReplicas, wasReplicas)
	change["spec"] = kube.Fields{"replicas": replicas}
	i.patch(ref{"apps/v1", "Deployment", l.Namespace, l.Name}, types.MergePatchType, change)
	i.report(l, fmt.Sprint("scaled to ", replicas))
}

func (i *installer) waitUntilStopped(l localPath) {
	for start := time.Now(); i.err == nil; time.Sleep(pollPeriod) {
		pods := placement.Filter(i.podsIn(l.Namespace, ""), func(pod *v1.Pod) bool {
			return localpath.RivalOf(pod, []string{l.Namespace}) == l.provisioner
		})
		if len(pods) == 0 {
			i.say("The pods of %s are gone, and storage-provisioner serves %s.", l, l.provisioner)
			return
		}
		if time.Since(start) > i.wanted.Timeout {
			i.failf(
				"pod %s is still there after %v, and the agents serve %s only once it is gone; if its node is down, delete it with --force; if something has scaled its Deployment up again, stop that program, and install again",
				cluster.Key(pods[0]), i.wanted.Timeout, l.provisioner)
		}
	}
}

// startLocalPaths starts each local-path-provisioner that was taken over, and whose name is no longer to be served.
func (i *installer) startLocalPaths() {
	for _, l := range i.localPaths {
		was, marked := l.Annotations[annWasReplicas]
		if i.wanted.Serves(l.provisioner) || !marked && !i.former.Serves(l.provisioner) {
			continue
		}
		replicas, _ := strconv.Atoi(was)
		i.scale(l, cmp.Or(l.replicas(), max(1, replicas)), nil)
		i.say(
			"local-path-provisioner serves %s again. If you changed something to keep k3s or another tool from starting it, undo that.",
			l.provisioner)
	}
}
