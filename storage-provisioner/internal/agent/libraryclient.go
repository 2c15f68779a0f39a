//go:build linux

package agent

import (
	"context"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// The library's two Normal events for each claim would compete with the writes that bind it. So
// they wait for a lull in new PVs, though not for long.
const (
	lull             = 100 * time.Millisecond
	longestEventWait = time.Second
)

// libraryClient has only the core group, which is all that the library calls when it is given
// its informers. It sends the creation of PVs through the agent.
type libraryClient struct {
	kubernetes.Interface
	core *coreClient
}

func newLibraryClient(core corev1.CoreV1Interface, save func(*v1.PersistentVolume) error) libraryClient {
	return libraryClient{core: &coreClient{CoreV1Interface: core, save: save}}
}

func (c libraryClient) CoreV1() corev1.CoreV1Interface { return c.core }

type coreClient struct {
	corev1.CoreV1Interface
	save  func(*v1.PersistentVolume) error
	saves atomic.Int64
}

func (c *coreClient) PersistentVolumes() corev1.PersistentVolumeInterface {
	return volumeClient{c.CoreV1Interface.PersistentVolumes(), c}
}

func (c *coreClient) Events(namespace string) corev1.EventInterface {
	return &eventClient{EventInterface: c.CoreV1Interface.Events(namespace), core: c}
}

type volumeClient struct {
	corev1.PersistentVolumeInterface
	core *coreClient
}

func (c volumeClient) Create(_ context.Context, pv *v1.PersistentVolume, _ metav1.CreateOptions) (*v1.PersistentVolume, error) {
	c.core.saves.Add(1)
	return pv, c.core.save(pv)
}

// Delete takes a PV that is gone for one that it deleted. The library would log an error and try again.
func (c volumeClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	if err := c.PersistentVolumeInterface.Delete(ctx, name, options); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// eventClient is called for one event at a time, in order.
type eventClient struct {
	corev1.EventInterface
	core      *coreClient
	savesSeen int64
}

// CreateWithEventNamespace is what client-go's event sink calls.
func (c *eventClient) CreateWithEventNamespace(event *v1.Event) (*v1.Event, error) {
	if event.Type == v1.EventTypeNormal {
		c.awaitLull(event.LastTimestamp.Time)
	}
	return c.CreateWithEventNamespaceWithContext(context.Background(), event)
}

func (c *eventClient) awaitLull(happened time.Time) {
	time.Sleep(lull - time.Since(happened))
	for c.savesSeen != c.core.saves.Load() && time.Since(happened) < longestEventWait {
		c.savesSeen = c.core.saves.Load()
		time.Sleep(lull)
	}
}
