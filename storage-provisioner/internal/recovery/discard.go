package recovery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// askAgain is the pause before a request that an agent has taken, and not carried out, is repeated.
const askAgain = 5 * time.Second

// Discard purges one volume, if confirm agrees to what it is told, and waits until that has begun.
func (c *Cluster) Discard(ctx context.Context, t Target, timeout time.Duration, confirm func(what string) error) error {
	s, err := c.settle(ctx, t, time.Now().Add(timeout))
	if err != nil {
		return err
	}
	left, err := s.pickForDiscard(t)
	if err != nil {
		return err
	}
	if err := confirm(text.OneLine(fmt.Sprintf("the data of claim %s/%s, in %s", left.Namespace, left.Claim, s.account(left)))); err != nil {
		return err
	}
	// A request that stayed behind would be carried out whenever the agent is back.
	box := mailbox{c.api, s.agents.On(left.Node)}
	defer func() { _ = box.put(context.WithoutCancel(ctx), left.Volume, false) }()
	exactly := Target{Name: left.Volume, Namespace: left.Namespace, Chosen: true}
	var asked time.Time
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		if time.Since(asked) > askAgain {
			if err := box.put(ctx, left.Volume, true); err != nil {
				return fmt.Errorf("cannot ask the agent on node %s: %w; nothing was discarded", left.Node, err)
			}
			asked = time.Now()
		}
		if !kube.Sleep(ctx, pollPeriod) {
			break
		}
		if s, err = c.survey(ctx, t.Namespace); err != nil || s.agents.On(left.Node).InventoryErr != nil || s.agents.On(left.Node).Node == "" {
			continue
		}
		if len(s.find(exactly)) == 0 {
			return c.reportGone(s, left)
		}
		if _, err := s.pickForDiscard(exactly); err != nil {
			return err
		}
	}
	return fmt.Errorf("the agent on node %s has not discarded %s so far, and the request is withdrawn; its log says why", left.Node, left.Volume)
}

func (s survey) pickForDiscard(t Target) (nodeapi.Located, error) {
	found := s.find(t)
	if len(found) == 0 {
		return nodeapi.Located{}, s.notFound(t)
	}
	left := found[0]
	if len(found) > 1 && left.Volume != t.Name {
		return left, fmt.Errorf("claim %s has left %d volumes, so name one of them: %s", t.Name, len(found), s.accounts(found))
	}
	if why := cmp.Or(left.NotRestorable, left.NotDiscardable); why != "" {
		return left, fmt.Errorf("%s cannot be discarded. %s", left.Volume, why)
	}
	if s.agents.On(left.Node).Away {
		return left, fmt.Errorf("the agent on node %s is not running, so nothing was discarded; `storage-provisioner doctor` says why", left.Node)
	}
	return left, nil
}

// reportGone tells a discard from a restore that came first.
func (c *Cluster) reportGone(s survey, left nodeapi.Located) error {
	for _, pv := range s.Volumes {
		if pv.Annotations[volume.AnnRestoredFrom] == left.Volume {
			return fmt.Errorf("%s was restored meanwhile, as PV %s, so nothing was discarded", left.Volume, pv.Name)
		}
	}
	c.say("Discarded %s. Its space is freed in the background.", left.Volume)
	return nil
}

// mailbox is where one agent looks for requests.
type mailbox struct {
	api   *kube.API
	agent clusterstate.Agent
}

// put adds a name to the request or takes it out, and keeps the names that others have asked for.
func (m mailbox) put(ctx context.Context, name string, wanted bool) error {
	edit := func(request string) (edited any, changed bool) {
		names := strings.Fields(request)
		changed = slices.Contains(names, name) != wanted
		if names = slices.DeleteFunc(names, func(other string) bool { return other == name }); wanted {
			names = append(names, name)
		}
		if len(names) == 0 {
			return nil, changed
		}
		return strings.Join(names, " "), changed
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if m.agent.Stock {
			locks := m.api.Core.Endpoints(nodeapi.LockNamespace)
			lock, err := locks.Get(ctx, nodeapi.EndpointsName, metav1.GetOptions{})
			if request, changed := edit(lock.Annotations[nodeapi.DiscardAnnotation]); err == nil && changed {
				return kube.Patch(ctx, locks, lock, kube.Annotation(nodeapi.DiscardAnnotation, request))
			}
			return err
		}
		reports := m.api.Core.ConfigMaps(nodeapi.Namespace)
		report, err := reports.Get(ctx, nodeapi.ReportName(m.agent.Node), metav1.GetOptions{})
		if request, changed := edit(report.Data[nodeapi.DiscardKey]); err == nil && changed {
			return kube.Patch(ctx, reports, report, kube.Fields{"data": kube.Fields{nodeapi.DiscardKey: request}})
		}
		return err
	})
}
