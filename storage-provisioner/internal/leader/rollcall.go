package leader

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
)

const (
	askAfter   = 3 * time.Second  // of work left undone
	answerTime = 5 * time.Second  // that an agent has to put its state back
	askEvery   = 15 * time.Second // at most, of any one agent
	askAgain   = 5 * time.Minute  // at most, for work that stays undone, such as a refused claim
)

// expect asks whether an agent is alive, once it has left a task's work undone for a while.
func (t *term) expect(ctx context.Context, c candidate, clock *stopwatch) error {
	if !clock.lasted("up to "+c.Name, askAfter) {
		return nil
	}
	if asked := t.asked[c.Name].at; asked.After(clock.earlier.since.Add(askAfter)) && time.Since(asked) < askAgain {
		return nil
	}
	clock.againIn(askAfter) // in case it is too soon to ask
	return t.ask(ctx, c.Name)
}

// question is the last time that an agent was asked, and the version of its report before that.
type question struct {
	at      time.Time
	version string
}

func (t *term) ask(ctx context.Context, node string) error {
	return t.askUnless(ctx, node, time.Now().Add(-askEvery))
}

func (t *term) askUnless(ctx context.Context, node string, askedSince time.Time) error {
	report := t.reportOf(node)
	if nodeapi.ReadReport(report).State != nodeapi.Serving || t.asked[node].at.After(askedSince) {
		return nil
	}
	err := t.setState(ctx, report, nodeapi.Asked)
	if err == nil {
		t.asked[node] = question{time.Now(), report.ResourceVersion}
	}
	return err
}

// callRoll asks every agent that has ever reported, and returns one that has not answered since a time, or "".
func (t *term) callRoll(ctx context.Context, since time.Time) (silent string) {
	for _, c := range t.candidates() {
		report := t.reportOf(c.Name)
		if report == nil {
			continue
		}
		_ = t.askUnless(ctx, c.Name, since) // failing this, it counts as silent and is asked again
		if last := t.asked[c.Name]; last.at.Before(since) || last.version == report.ResourceVersion || nodeapi.ReadReport(report).State != nodeapi.Serving {
			silent = max(silent, c.Name)
		}
	}
	return silent
}

func (t *term) awaitAnswer(ctx context.Context, report *v1.ConfigMap, clock *stopwatch) error {
	if nodeapi.ReadReport(report).State != nodeapi.Asked || !clock.lasted(report.ResourceVersion, answerTime) {
		return nil
	}
	return t.setState(ctx, report, nodeapi.Stopped)
}

func (t *term) setState(ctx context.Context, report *v1.ConfigMap, state string) error {
	return kube.Patch(ctx, t.api.Core.ConfigMaps(nodeapi.Namespace), report, kube.Fields{"data": kube.Fields{nodeapi.StateKey: state}})
}

// reportOf returns nil for a node whose agent has never reported.
func (t *term) reportOf(node string) *v1.ConfigMap {
	return kube.Get[v1.ConfigMap](t.roster, nodeapi.CacheKey(nodeapi.ReportName(node)))
}
