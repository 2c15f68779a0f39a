package leader

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/roster"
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
	if asked := t.asked[c.Name]; asked.After(clock.earlier.since.Add(askAfter)) && time.Since(asked) < askAgain {
		return nil
	}
	clock.againIn(askAfter) // in case it is too soon to ask
	return t.ask(ctx, c.Name)
}

func (t *term) ask(ctx context.Context, node string) error {
	report := t.reportOf(node)
	if roster.ReadReport(report).State != roster.Serving || time.Since(t.asked[node]) < askEvery {
		return nil
	}
	err := t.setState(ctx, report, roster.Asked)
	if err == nil {
		t.asked[node] = time.Now()
	}
	return err
}

func (t *term) awaitAnswer(ctx context.Context, report *v1.ConfigMap, clock *stopwatch) error {
	if roster.ReadReport(report).State != roster.Asked || !clock.lasted(report.ResourceVersion, answerTime) {
		return nil
	}
	return t.setState(ctx, report, roster.Stopped)
}

func (t *term) setState(ctx context.Context, report *v1.ConfigMap, state string) error {
	return kube.Patch(ctx, t.api.Core.ConfigMaps(roster.Namespace), report, kube.Fields{"data": kube.Fields{roster.StateKey: state}})
}

// reportOf returns nil for a node whose agent has never reported.
func (t *term) reportOf(node string) *v1.ConfigMap {
	return kube.Get[v1.ConfigMap](t.roster, roster.Key(roster.ReportName(node)))
}
