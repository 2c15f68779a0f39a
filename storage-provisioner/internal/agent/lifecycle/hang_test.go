//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"
)

type slow struct {
	answering
	requeued bool
}

func (s *slow) Enqueue(string) { s.requeued = true }

func (*slow) CheckDelete(context.Context, string) error {
	time.Sleep(time.Hour)
	return nil
}

func TestTheLibraryWaitsForASlowCallUnlessARootHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, hangs := range []bool{true, false} {
			volumes := &slow{}
			err := (&Provisioner{volumes: volumes, rootHangs: func() bool { return hangs }}).Delete(t.Context(), &v1.PersistentVolume{})
			if _, ignored := errors.AsType[*controller.IgnoredError](err); ignored != hangs || volumes.requeued != hangs {
				t.Errorf("with hangs %v: got %v, requeued %v", hangs, err, volumes.requeued)
			}
		}
		time.Sleep(time.Hour)
	})
}
