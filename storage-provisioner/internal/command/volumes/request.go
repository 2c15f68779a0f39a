package volumes

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// resendAfter is longer than the lock renewal that can pass between an agent taking a request and publishing the result.
const resendAfter = 3 * timers.LockRenewal

// ask sends a request to an agent and waits for the result.
func (c *Recovery) ask(ctx context.Context, agent cluster.Agent, request protocol.Request, timeout time.Duration) (protocol.Result, error) {
	if agent.Stock {
		return exchange(ctx, c.api.Core.Endpoints(protocol.LockNamespace), protocol.EndpointsName, request, timeout)
	}
	return exchange(ctx, c.api.Core.ConfigMaps(agent.Namespaces.Reports()), protocol.ReportName(agent.Node), request, timeout)
}

// objectClient is the part of a typed client that exchange needs.
type objectClient[T metav1.Object] interface {
	kube.Patcher[T]
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
}

// exchange puts a request in the annotations of the named object, and polls those for the result.
func exchange[T metav1.Object](ctx context.Context, client objectClient[T], name string, request protocol.Request, timeout time.Duration) (result protocol.Result, err error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return result, err
	}
	id := rand.Text()
	requestKey, resultKey := protocol.RequestPrefix+id, protocol.ResultPrefix+id
	// Ctrl-C cancels no patch. A cancelled request could still arrive after its removal.
	annotate := func(annotations kube.Fields) error {
		object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}}
		return kube.Patch(context.WithoutCancel(ctx), client, object, kube.Fields{"metadata": kube.Fields{"annotations": annotations}})
	}
	// A request that stayed behind would be carried out whenever the agent is back.
	defer func() { _ = annotate(kube.Fields{requestKey: nil, resultKey: nil}) }()
	if err := annotate(kube.Fields{requestKey: string(encoded)}); err != nil {
		return result, fmt.Errorf("cannot send the request to the agent: %w", err)
	}
	lastSeen := time.Now()
	err = wait.PollUntilContextTimeout(ctx, slowPollPeriod, timeout, false, func(ctx context.Context) (bool, error) {
		object, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false, nil //nolint:nilerr // the API server may be restarting
		}
		switch annotations := object.GetAnnotations(); {
		case annotations[resultKey] != "":
			return true, json.Unmarshal([]byte(annotations[resultKey]), &result)
		case annotations[requestKey] != "":
			lastSeen = time.Now()
		case time.Since(lastSeen) > resendAfter:
			// The agent may have restarted. If it is only slow, it ignores the repeated ID.
			_ = annotate(kube.Fields{requestKey: string(encoded)})
			lastSeen = time.Now()
		}
		return false, nil
	})
	switch {
	case err != nil && ctx.Err() != nil:
		err = errors.New("interrupted; the request is withdrawn unless the agent has already started on it")
	case wait.Interrupted(err):
		err = fmt.Errorf("the agent has not answered in %v; the request is withdrawn unless the agent has already started on it; the agent's log may give the reason", timeout)
	}
	return result, err
}
