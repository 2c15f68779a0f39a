package leader

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// reprobePeriod lies between two probes for the same work, such as a refused claim.
const reprobePeriod = 5 * time.Minute

// probe is one check of whether an agent is alive. The leader sets the state in the agent's report
// to Asked, and a running agent answers by setting it back to Serving.
type probe struct {
	sent          time.Time
	versionBefore string // the report's resource version
}

// probeIfSlow probes a node's agent once it has left an object's work undone for timers.ProbeAfter.
func (l *leader) probeIfSlow(ctx context.Context, node string) error {
	if !l.waited("the agent on "+node+" has not acted", timers.ProbeAfter) {
		return nil
	}
	if sent := l.probes[node].sent; sent.After(l.wait.since.Add(timers.ProbeAfter)) &&
		time.Since(sent) < reprobePeriod {
		return nil
	}
	l.requeueAfter(timers.ProbeAfter) // timers.MinProbePeriod may not have passed yet
	return l.probeOnceSince(ctx, node, time.Now().Add(-timers.MinProbePeriod))
}

// probeOnceSince probes a node's agent, unless it has been probed since the given time.
func (l *leader) probeOnceSince(ctx context.Context, node string, since time.Time) error {
	object := l.reports.of(node)
	if object.State != protocol.Serving || l.probes[node].sent.After(since) {
		return nil
	}
	err := l.setState(ctx, object, protocol.Asked)
	if err == nil {
		l.probes[node] = probe{time.Now(), object.ResourceVersion}
	}
	return err
}

// probeAll probes every agent that has a report. It returns the node of an agent that has answered no
// probe sent since the given time, or "".
func (l *leader) probeAll(ctx context.Context, since time.Time) (unanswered string) {
	for _, c := range l.candidates() {
		object := l.reports.of(c.Name)
		if object.Node == "" {
			continue
		}
		_ = l.probeOnceSince(ctx, c.Name, since) // if this fails, the next call probes the agent again
		last := l.probes[c.Name]
		if last.sent.Before(since) || last.versionBefore == object.ResourceVersion || object.State != protocol.Serving {
			unanswered = c.Name
		}
	}
	return unanswered
}

// reconcileReport probes an agent whose node or pod has given a new reason for doubt, and marks the agent as stopped if
// it does not answer in time. So nobody else has to look at the node or the pod.
func (l *leader) reconcileReport(ctx context.Context, object *configMap) error {
	switch node := object.Node; {
	case object.State == protocol.Serving:
		doubt := l.doubtAbout(node)
		if doubt != "" && doubt != l.doubts[node] {
			if err := l.probeOnceSince(ctx, node, time.Now()); err != nil {
				return err
			}
		}
		l.doubts[node] = doubt
	case object.State == protocol.Asked &&
		l.waited("no answer to version "+object.ResourceVersion, timers.ProbeTimeout):
		return l.setState(ctx, object, protocol.Stopped)
	}
	return nil
}

// doubtAbout is "" unless a node's kubelet has gone silent or says that the agent's pod is not ready. It changes with
// each crash of that pod.
func (l *leader) doubtAbout(name string) (doubt string) {
	if node := l.Node(name); node != nil && placement.Readiness(node) == v1.ConditionUnknown {
		return "silent"
	}
	for _, pod := range kube.Find[v1.Pod](l.agentPods, byNode, name) {
		if placement.Condition(pod, v1.PodReady).Status == v1.ConditionFalse {
			doubt = max(doubt, pod.ResourceVersion)
		}
	}
	return doubt
}

func (l *leader) setState(ctx context.Context, report *configMap, state string) error {
	return kube.Patch(ctx, l.API.Core.ConfigMaps(l.API.Namespaces.Reports()), report,
		kube.Fields{"data": kube.Fields{protocol.StateKey: state}})
}
