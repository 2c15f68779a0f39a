package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

var (
	pvName = regexp.MustCompile(`pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

	// The kubelet's words for a missing key, in a variable and in a volume.
	keyForVariable = regexp.MustCompile(`couldn't find key (\S+) in ConfigMap \S+/(\S+)`)
	keyForVolume   = regexp.MustCompile(`for volume "([^"]+)" : configmap references non-existent config key: (\S+)`)
)

func pvInName(name string) string {
	if !strings.Contains(name, "pvc-") {
		return ""
	}
	return pvName.FindString(name)
}

// withoutNames makes one error read the same for every claim, so that they are grouped.
func withoutNames(message string, object v1.ObjectReference) string {
	if object.Namespace != "" {
		message = strings.NewReplacer(object.Namespace+"/"+object.Name, "CLAIM", `"`+object.Name+`"`, "CLAIM").Replace(message)
	}
	return fmt.Sprintf("%.300s", pvName.ReplaceAllString(message, "PV"))
}

// indexHelpers finds the pods that some provisioners start to make or delete a volume, and name after it.
func indexHelpers(pods []*v1.Pod) map[string]*v1.Pod {
	helpers := map[string]*v1.Pod{}
	for _, pod := range pods {
		if pv := pvInName(pod.Name); pv != "" && pod.Status.Phase != v1.PodSucceeded {
			helpers[pv] = pod
		}
	}
	return helpers
}

// ailment is what keeps a provisioner's pod, or its helper, from working.
type ailment struct {
	id, what, detail, cure string
	commands               []string
}

func (e *exam) ailmentOf(pod *v1.Pod) *ailment {
	switch t, node := workload.TroubleOf(pod), e.nodes[workload.Node(pod)]; {
	case node != nil && nodeapi.Readiness(node) == v1.ConditionUnknown:
		return &ailment{id: "node-down", what: "is on a node that does not answer", detail: "the kubelet of " + node.Name + " has stopped reporting", cure: "Start the node. If it is gone for good, delete it with `kubectl delete node`."}
	case t.Kind == workload.Unschedulable:
		cure, commands := e.makeRoom(pod, e.Nodes)
		return &ailment{id: "unschedulable", what: "cannot be scheduled", detail: t.Detail, cure: cure, commands: commands}
	case t.Kind == workload.NoImage:
		return &ailment{id: "image", what: "cannot pull the image " + t.Image, detail: t.Detail, cure: "Put the image's name right, give the node access to its registry, or load it there, as with `minikube image load`."}
	case t.Kind == workload.Crashing:
		return &ailment{id: "crashing", what: "keeps crashing", detail: t.Detail, cure: "Put right what its log names: " + e.seeLog(pod, "-c", t.Container, "--previous") + "."}
	case t.Kind == workload.CannotStart:
		return e.cannotStart(pod, t.Detail)
	}
	// A volume that cannot be mounted shows only in events.
	if event := last(e.events.with(pod.UID, "FailedMount", "FailedCreatePodSandBox")); event != nil && pod.Status.Phase == v1.PodPending {
		return e.cannotStart(pod, messageOf(event))
	}
	return nil
}

func (e *exam) cannotStart(pod *v1.Pod, detail string) *ailment {
	var key, configMap string
	if match := keyForVariable.FindStringSubmatch(detail); match != nil {
		key, configMap = match[1], match[2]
	} else if match := keyForVolume.FindStringSubmatch(detail); match != nil {
		key = match[2]
		for _, source := range pod.Spec.Volumes {
			if source.Name == match[1] && source.ConfigMap != nil {
				configMap = source.ConfigMap.Name
			}
		}
	}
	a := &ailment{id: "cannot-start", what: "cannot start", detail: detail, cure: "Put right what the kubelet names. It tries again by itself."}
	if key != "" {
		a.what = "cannot start, since a ConfigMap lacks the key " + key
		a.cure = "Add the key, as the provisioner's own manifest has it: `" + e.kubectl("-n", pod.Namespace, "edit", "configmap", cmp.Or(configMap, "NAME")) + "`."
	}
	return a
}

// checkServer returns nil for a pod that works, or may be about to.
func (e *exam) checkServer(p *provisioner, pod *v1.Pod) *Finding {
	if a := e.ailmentOf(pod); a != nil {
		return &Finding{
			ID: "provisioner-" + a.id, Cause: p.title() + " has a pod that " + a.what + ".",
			Evidence: say("Pod %s: %s", clusterstate.Key(pod), a.detail), Cure: a.cure, Commands: a.commands,
		}
	}
	if ready := workload.Condition(pod, v1.PodReady); pod.Status.Phase == v1.PodRunning && ready.Status == v1.ConditionFalse && !e.young(ready.LastTransitionTime.Time) {
		f := e.notStarted(p, pod)
		f.Evidence = say("Pod %s runs, and has not been Ready for %s.", clusterstate.Key(pod), e.Age(ready.LastTransitionTime.Time))
		return &f
	}
	return nil
}

// checkHelper takes the time at which the work became due, and its latest failure or nil.
func (e *exam) checkHelper(p *provisioner, pv string, since time.Time, failure *v1.Event) []Finding {
	var lastError []string
	if failure != nil {
		lastError = say("The provisioner's last error: %s", withoutNames(messageOf(failure), failure.InvolvedObject))
		since = slices.MaxFunc([]time.Time{since, lastSeen(failure).Add(-queueGrace)}, time.Time.Compare)
	}
	var a *ailment
	pod := e.helpers[pv]
	if pod != nil {
		a = e.ailmentOf(pod)
	} else if event := last(e.events.byHelper[pv]); event != nil && len(p.faults) == 0 && !lastSeen(event).Before(since) {
		// A helper that does not finish is deleted after two minutes, and its events stay.
		pod = &v1.Pod{}
		pod.Namespace, pod.Name = event.InvolvedObject.Namespace, event.InvolvedObject.Name
		a = e.cannotStart(pod, fmt.Sprintf("%s (%s ago; the pod is gone now)", messageOf(event), e.Age(lastSeen(event))))
	}
	if a == nil || p.ours {
		return nil
	}
	return one(Finding{
		ID: "helper-pod-stuck", Cause: p.title() + " waits for a helper pod that " + a.what + ".",
		Evidence: append(say("Pod %s: %s", clusterstate.Key(pod), a.detail), lastError...), Cure: a.cure, Commands: a.commands,
	})
}
