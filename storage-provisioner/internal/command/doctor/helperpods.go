package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
)

var pvName = regexp.MustCompile(`pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// indexHelperPods indexes helper pods by PV. Some provisioners start a helper pod to create or delete a volume, and put
// the PV's name in the pod's name.
func indexHelperPods(pods []*v1.Pod) map[string]*v1.Pod {
	helperPods := map[string]*v1.Pod{}
	for _, pod := range pods {
		if pv := pvName.FindString(pod.Name); pv != "" && pod.Status.Phase != v1.PodSucceeded {
			helperPods[pv] = pod
		}
	}
	return helperPods
}

// checkHelperPod reports a helper pod that blocks the creation or deletion of a PV. since is when that work became due.
// failure is the provisioner's latest Warning event, or nil.
func (d *diagnosis) checkHelperPod(p *provisioner, pv string, since time.Time, failure *v1.Event) []Finding {
	var lastError []string
	if failure != nil {
		lastError = evidencef("The provisioner's last error: %s", maskObjectNames(messageOf(failure), failure.InvolvedObject))
		since = slices.MaxFunc([]time.Time{since, cluster.LastSeen(failure).Add(-backlogGracePeriod)}, time.Time.Compare)
	}
	var problem *podProblem
	pod := d.helperPods[pv]
	if pod != nil {
		problem = d.podProblemOf(pod)
	} else if event := last(d.events.byHelperPV[pv]); event != nil && len(p.faults) == 0 && !cluster.LastSeen(event).Before(since) {
		// A helper pod that does not finish is deleted after two minutes, but its events remain.
		pod = &v1.Pod{}
		pod.Namespace, pod.Name = event.InvolvedObject.Namespace, event.InvolvedObject.Name
		problem = d.cannotStart(pod, fmt.Sprintf("%s (%s ago; the pod has since been deleted)", messageOf(event), d.Age(cluster.LastSeen(event))))
	}
	if problem == nil || p.ours {
		return nil
	}
	return asList(Finding{
		ID: "helper-pod-stuck", Cause: p.displayName() + " is waiting for a helper pod that " + problem.summary + ".",
		Evidence: append(evidencef("Pod %s: %s", cluster.Key(pod), problem.detail), lastError...), Cure: problem.cure, Commands: problem.commands,
	})
}
