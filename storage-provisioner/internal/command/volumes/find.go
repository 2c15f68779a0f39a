package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// This file is what the verbs of package transfer use.

// Find returns the leftover that restore would choose, and prints which one that is.
func (c *Recovery) Find(ctx context.Context, t Target, timeout time.Duration) (protocol.Located, error) {
	s, err := c.readComplete(ctx, t.query(), timeout)
	if err != nil {
		return protocol.Located{}, err
	}
	found, err := s.candidates(t)
	if err != nil {
		return protocol.Located{}, err
	}
	left, err := s.choose(found, RestoreOptions{Target: t})
	if err == nil {
		c.Say("The data is in %s.", s.describe(left))
		c.sayOthers(s, found, left)
	}
	return left, err
}

func (c *Recovery) sayOthers(s snapshot, found []protocol.Located, chosen protocol.Located) {
	others := slices.DeleteFunc(found, func(left protocol.Located) bool { return left.Volume == chosen.Volume })
	if len(others) > 0 && chosen.LostClaim == "" {
		c.Say("This is the newest of %d volumes. To use another volume, give its name: %s.", len(others)+1, s.describeAll(others))
	}
}

// CheckClaim fails unless a command's claim could be created, and would get the data that it asks for.
func (c *Recovery) CheckClaim(ctx context.Context, state *cluster.State, claim *v1.PersistentVolumeClaim) error {
	_, err := c.api.Core.PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsNotFound(err) { // CreateClaim creates the namespace
		return fmt.Errorf("cannot create claim %s: %w", cluster.Key(claim), err)
	}
	return newSnapshot(state, nil).checkNoPVIsReserved(claim)
}

// WaitUntilRestored waits for a claim from CreateClaim to be Bound to the data with that name.
func (c *Recovery) WaitUntilRestored(ctx context.Context, claim *v1.PersistentVolumeClaim, name string, timeout time.Duration) error {
	return errors.Join(c.waitUntilBound(ctx, []restoration{{from: protocol.Located{Leftover: protocol.Leftover{Volume: name}}, claim: claim}}, timeout)...)
}
