//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"io"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// answering is a reconciler that has populated the volume of claim, and answers every other call with err.
type answering struct {
	claim *volume.Claim
	err   error
}

func (answering) Enqueue(string)                                              {}
func (a answering) PopulatedClaim(string) *volume.Claim                       { return a.claim }
func (a answering) NewPV(string) (*v1.PersistentVolume, error)                { return nil, a.err }
func (a answering) SavePV(context.Context, string, *v1.ObjectReference) error { return a.err }
func (a answering) CheckDelete(context.Context, string) error                 { return a.err }

func TestTheLibraryIgnoresAStepThatIsNoLongerWanted(t *testing.T) {
	stopped, stop := context.WithCancel(t.Context())
	stop()
	for name, c := range map[string]struct {
		ctx     context.Context
		answer  error
		ignored bool
	}{
		"wanted":     {t.Context(), nil, false},
		"failed":     {t.Context(), io.EOF, false},
		"not wanted": {t.Context(), ErrNotNow, true},
		"stopping":   {stopped, nil, true},
	} {
		err := (&Provisioner{volumes: answering{err: c.answer}}).Delete(c.ctx, &v1.PersistentVolume{})
		if _, ignored := errors.AsType[*controller.IgnoredError](err); ignored != c.ignored || !ignored && !errors.Is(err, c.answer) {
			t.Errorf("%s: got %v", name, err)
		}
		// Any error from Create makes the library try again.
		_, retried := volumeClient{save: func(*v1.PersistentVolume) error { return err }}.Create(c.ctx, nil, metav1.CreateOptions{})
		if (retried != nil) != (name == "failed") {
			t.Errorf("%s: Create gave %v", name, retried)
		}
	}
}

func TestTheLibrarySeesAnAnnotatedCopyOfAClaim(t *testing.T) {
	n := agenttest.NewNode(t, false)
	p := &Provisioner{caches: n.View.Caches}
	cached := n.Claim("db", func(claim *v1.PersistentVolumeClaim) { claim.Annotations = nil })
	p.volumes = answering{claim: cached}
	if seen := p.claimWithUID(string(cached.UID)).(*v1.PersistentVolumeClaim); seen.Annotations[volume.AnnProvisioner] != volume.LocalProvisioner || cached.Waiting.Annotations[volume.AnnProvisioner] != "" {
		t.Errorf("the library sees %v, and the cache has %v", seen.Annotations, cached.Waiting.Annotations)
	}
	p.volumes = answering{}
	if unknown := p.claimWithUID("unknown"); unknown != nil {
		t.Errorf("got %v", unknown)
	}
}
