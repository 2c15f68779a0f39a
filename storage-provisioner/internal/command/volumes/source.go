package volumes

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// source is a PV, a trash item or an orphan that an agent can read.
type source struct {
	namespace, volume, node string
	what                    string      // names it in a message
	claim                   *boundClaim // nil unless it was named by its claim
}

func (b boundClaim) asSource(kind string) source {
	what := kind + " " + b.key
	if name := b.Annotations[volume.AnnVolumeSnapshot]; name != "" {
		what = "VolumeSnapshot " + b.Namespace + "/" + name
	}
	return source{b.Namespace, b.pv.Name, b.node, what, &b}
}

func leftoverSource(left protocol.Located) source {
	return source{left.Namespace, left.Volume, left.Node, left.Volume, nil}
}

func (c *Cluster) findSource(ctx context.Context, s state, t Target) (source, error) {
	claim, pv := s.ClaimsByKey[t.key()], s.pv(t.Name)
	switch {
	case claim != nil && claim.Status.Phase == v1.ClaimLost:
		t.Name, t.Chosen = claim.Spec.VolumeName, true // the claim's name could find the data of an earlier claim
	case claim != nil:
		b, err := s.bound(t.key())
		if err != nil {
			return source{}, err
		}
		return b.asSource("claim"), nil
	case pv == nil, pv.Claim.Name == "", !pv.Served():
	case !t.Chosen, pv.Claim.Namespace == t.Namespace:
		return source{pv.Claim.Namespace, pv.Name, s.nodeOf(pv), "PV " + pv.Name, nil}, nil
	}
	left, err := c.findLeftover(ctx, t)
	if err != nil && claim == nil && ctx.Err() == nil {
		err = fmt.Errorf("%w. Also, %w", s.NoSuchClaim(t.Namespace, t.Name), err)
	}
	return leftoverSource(left), err
}

// isInUse reports whether a pod may have a PV's data, which a pod keeps even if its claim is Lost.
func (s state) isInUse(pvName string) bool {
	return slices.ContainsFunc(s.Claims, func(claim *v1.PersistentVolumeClaim) bool {
		return claim.Spec.VolumeName == pvName && len(s.users(cluster.Key(claim), "")) > 0
	})
}
