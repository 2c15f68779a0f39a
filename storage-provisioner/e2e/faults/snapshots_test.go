//go:build linux

package faults

import (
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// throughSnapshot creates a claim from a VolumeSnapshot of source. The audit finds any claim or PV that outlives the
// snapshot.
func (u *user) throughSnapshot(name string, source holding) error {
	var s Snapshot
	if err := until(name+" has a snapshot that is ready, or has failed", func() (_ bool, err error) {
		if s, err = GetSnapshot(u.namespace, name); apierrors.IsNotFound(err) {
			return false, CreateSnapshot(u.namespace, name, OfClaim(source.name))
		}
		return s.Status.ReadyToUse || strings.Contains(s.Status.Error.Message, "failed for good"), err
	}); err != nil {
		return fmt.Errorf("%w: %+v", err, s)
	}
	if s.Status.ReadyToUse {
		u.done["created from a VolumeSnapshot"]++
		// The snapshot has to keep the earlier data.
		later := source
		later.seed[0]++
		if err := errors.Join(u.write(later), u.obtain(name, &source, nil, FromSnapshot(name)),
			u.write(source)); err != nil {
			return err
		}
	} else {
		u.done["VolumeSnapshots that failed"]++
	}
	if err := until(name+"'s snapshot is gone", func() (bool, error) {
		if err := DeleteSnapshot(u.namespace, name); !apierrors.IsNotFound(err) {
			return false, err
		}
		return true, nil
	}); err != nil {
		return err
	}
	return until(name+"'s snapshot has no claim", func() (bool, error) {
		_, err := Admin.CoreV1().PersistentVolumeClaims(u.namespace).Get(Ctx, "snapcontent-"+string(s.Metadata.UID),
			Get)
		return apierrors.IsNotFound(err), nil
	})
}
