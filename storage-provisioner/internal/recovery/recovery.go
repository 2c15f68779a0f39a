// Package recovery is the verbs restore and discard. It sees only what the agents have published,
// and only asks: the agent that has the data checks everything again.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	pollPeriod = 250 * time.Millisecond
	// firstReport is how long an agent that has just started is given to publish.
	firstReport = 15 * time.Second
)

var resources = []string{clusterstate.Claims, clusterstate.Volumes, clusterstate.Classes, clusterstate.Nodes, clusterstate.Reports, clusterstate.Leases, clusterstate.Endpoints}

// Cluster is where data is restored or discarded.
type Cluster struct {
	config *rest.Config
	api    *kube.API
	out    io.Writer
	said   map[string]bool
}

// Connect makes no call. Each step is told to out.
func Connect(config *rest.Config, out io.Writer) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.Timeout = kube.RequestTimeout
	api, err := kube.NewAPI(config)
	return &Cluster{config, api, out, map[string]bool{}}, err
}

// say says nothing twice.
func (c *Cluster) say(format string, args ...any) {
	if line := text.OneLine(fmt.Sprintf(format, args...)); !c.said[line] {
		c.said[line] = true
		_, _ = fmt.Fprintln(c.out, line)
	}
}

// Target is what the user has named.
type Target struct {
	Name      string // of a claim or a PV; "" for all
	Namespace string
	Chosen    bool // the namespace was typed, and is not merely the context's
}

// survey is the cluster at one moment, with what each node has that no PV points at.
type survey struct {
	*clusterstate.State
	agents      clusterstate.Agents
	inventories map[string]nodeapi.Inventory
	claims      map[string]*v1.PersistentVolumeClaim
}

func (c *Cluster) survey(ctx context.Context, namespace string) (survey, error) {
	taken, err := clusterstate.Read(ctx, c.config, namespace, resources...)
	if err != nil {
		return survey{}, err
	}
	agents := taken.Agents()
	s := survey{taken, agents, agents.Inventories(taken.Volumes), clusterstate.ByKey(taken.Claims)}
	if len(s.agents) == 0 && (!s.Sees(clusterstate.Reports, "") || !s.Sees(clusterstate.Endpoints, nodeapi.LockNamespace)) {
		return s, fmt.Errorf("you may not read what the agents publish, in the ConfigMaps of %s and the Endpoints of %s; "+
			"to restore without that, make the claim with the annotation %s", nodeapi.Namespace, nodeapi.LockNamespace, volume.AnnRestoreFrom)
	}
	return s, nil
}

// find lets a PV's name stand for its namespace too, unless another was typed.
func (s survey) find(t Target) []nodeapi.Located {
	return nodeapi.Search(s.inventories, func(left nodeapi.Located) bool {
		if t.Name == "" {
			return !t.Chosen || left.Namespace == t.Namespace
		}
		return left.Matches(t.Namespace, t.Name) || !t.Chosen && left.Volume == t.Name
	})
}

func (s survey) lingering(t Target) (pressing bool, why error) {
	return volume.RestoreBlocker(s.Volumes, t.Namespace, t.Name, func(key string) *v1.PersistentVolumeClaim { return s.claims[key] })
}

// settle returns a survey that has all that was deleted before the command began. Otherwise a
// restore straight after a deletion would find the volume before last.
func (c *Cluster) settle(ctx context.Context, t Target, deadline time.Time) (survey, error) {
	began := time.Now()
	for quietSince := began; ; {
		taken := time.Now()
		s, err := c.survey(ctx, t.Namespace)
		if err != nil {
			return s, err
		}
		lag, starting := nodeapi.InventoryLag, len(s.agents) == 0
		for _, agent := range s.agents {
			if starting = starting || agent.InventoryErr != nil && !agent.Away; agent.Stock {
				lag = nodeapi.InventoryLag + nodeapi.RenewPeriod
			}
		}
		found := s.find(t)
		switch pressing, why := s.lingering(t); {
		case len(found) > 0 && found[0].Volume == t.Name:
			return s, nil
		case pressing && taken.After(deadline) && taken.Sub(began) > lag:
			return s, why
		case pressing:
			if quietSince = time.Now(); taken.Sub(began) > lag {
				c.say("Waiting. %v", why)
			}
		case taken.Sub(quietSince) >= lag && (!starting || taken.Sub(began) > firstReport):
			return s, c.checkAgents(s)
		}
		if !kube.Sleep(ctx, pollPeriod) {
			return s, errors.New("interrupted; nothing was changed")
		}
	}
}

func (c *Cluster) checkAgents(s survey) error {
	if len(s.agents) == 0 {
		return errors.New("no agent has reported, so nothing is known of any disk; run `storage-provisioner install` with the --root that has the data, or `storage-provisioner doctor`")
	}
	for _, node := range s.Nodes {
		if s.agents.On(node.Name).Node == "" && !s.agents[0].Stock {
			c.say("Node %s has no agent, so what is on its disk is unknown.", node.Name)
		}
	}
	for node := range s.inventories {
		if agent := s.agents.On(node); agent.InventoryErr != nil {
			c.say("What is on node %s is unknown: %v.", node, agent.InventoryErr)
		} else if agent.Away {
			c.say("The agent on node %s is not running, so its list may be out of date.", node)
		}
	}
	return nil
}

func (s survey) omitted() (n int) {
	for _, i := range s.inventories {
		n += i.OmittedLeftovers
	}
	return n
}

// notFound names the likeliest cause.
func (s survey) notFound(t Target) error {
	if _, why := s.lingering(t); why != nil {
		return why
	}
	var here, elsewhere []string
	for _, left := range s.find(Target{}) {
		if left.Namespace == t.Namespace {
			here = append(here, left.Claim)
		} else if left.Matches(left.Namespace, t.Name) && !slices.Contains(elsewhere, left.Namespace) {
			elsewhere = append(elsewhere, left.Namespace)
		}
	}
	hint := "it may have expired or been purged, and `storage-provisioner volumes -A` lists what there is"
	switch {
	case len(elsewhere) > 0:
		hint = "there is one in " + text.Some(elsewhere, ", ") + ", so use -n; data never crosses namespaces"
	case s.omitted() > 0:
		hint = fmt.Sprintf("the agents list only so many and leave out %d, which a claim with the annotation %s can still restore", s.omitted(), volume.AnnRestoreFrom)
	case len(here) > 0:
		hint += "; the nearest is " + text.Nearest(t.Name, here)
	}
	return fmt.Errorf("namespace %s has no trashed or orphaned volume of a claim or PV named %s; %s", t.Namespace, t.Name, hint)
}

// account describes a leftover in a few words.
func (s survey) account(left nodeapi.Located) string {
	state := "orphaned"
	if left.Trashed() {
		state = "deleted " + s.Age(left.Deleted) + " ago"
	}
	if left.Usage != nil && left.Usage.Known() {
		state = text.Bytes(left.Usage.Bytes) + ", " + state
	}
	return fmt.Sprintf("%s (%s, on node %s)", left.Volume, state, left.Node)
}

func (s survey) accounts(all []nodeapi.Located) string {
	var each []string
	for _, left := range all {
		each = append(each, s.account(left))
	}
	return text.Some(each, ", ")
}
