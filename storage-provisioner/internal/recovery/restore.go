package recovery

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// RestoreOptions with no name in the Target restore every orphan.
type RestoreOptions struct {
	Target
	As, Class     string
	Trash, DryRun bool
	Timeout       time.Duration // 0 does not wait
}

// Restore makes a claim for each volume, and waits until they are Bound.
func (c *Cluster) Restore(ctx context.Context, o RestoreOptions) error {
	deadline := time.Now().Add(o.Timeout)
	s, err := c.settle(ctx, o.Target, deadline)
	if err != nil {
		return err
	}
	if o.Name == "" {
		return c.restoreAll(ctx, s, o)
	}
	next, err := s.planOne(o)
	if err != nil {
		return err
	}
	if found := s.find(o.Target); len(found) > 1 {
		c.say("This takes the newest of %d. To pick another, give its name: %s.", len(found), s.accounts(found[1:]))
	}
	return errors.Join(c.carryOut(ctx, s, []step{next}, o)...)
}

func (c *Cluster) restoreAll(ctx context.Context, s survey, o RestoreOptions) error {
	var restored, failed int
	for {
		steps, notes, faults := s.planAll(o)
		for _, note := range notes {
			c.say("%s", note)
		}
		late := c.carryOut(ctx, s, steps, o)
		for _, fault := range append(faults, late...) {
			c.say("Not restored: %v", fault)
		}
		restored, failed = restored+len(steps)-len(late), len(faults)+len(late)
		// Those that are restored make room in the inventories for those that were left out.
		if s.omitted() == 0 || len(steps) == 0 || len(late) > 0 || o.DryRun || o.Timeout == 0 {
			break
		}
		var err error
		if s, err = c.settle(ctx, o.Target, time.Now()); err != nil {
			return err
		}
	}
	if s.omitted() > 0 {
		c.say("The agents list only so many, and leave out %d; run this again once these are Bound.", s.omitted())
	}
	switch {
	case failed > 0:
		return fmt.Errorf("%d of %s did not come back, for the reasons above; no data was removed", failed, text.Count(restored+failed, "volume"))
	case restored == 0:
		c.say("There is nothing to restore.")
	}
	return nil
}

// carryOut returns one error for each step that failed.
func (c *Cluster) carryOut(ctx context.Context, s survey, steps []step, o RestoreOptions) (faults []error) {
	var waiting []step
	for _, next := range steps {
		key := clusterstate.Key(next.claim)
		if o.DryRun {
			c.say("Would restore %s from %s.", key, s.account(next.from))
			continue
		}
		c.say("Restoring %s from %s.", key, s.account(next.from))
		switch err := c.create(ctx, &next); {
		case err != nil:
			faults = append(faults, err)
		case next.noClass:
			class, _ := volume.ClassOf(next.claim)
			faults = append(faults, fmt.Errorf("claim %s was made, but its class %s does not exist; apply the class, and the claim binds by itself", key, class))
		case o.Timeout > 0:
			waiting = append(waiting, next)
		}
	}
	return append(faults, c.await(ctx, waiting, o.Timeout)...)
}

func (c *Cluster) create(ctx context.Context, next *step) error {
	if next.made {
		return nil
	}
	namespace := next.claim.Namespace
	claims := c.api.Core.PersistentVolumeClaims(namespace)
	made, err := claims.Create(ctx, next.claim, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = c.api.Core.Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			c.say("Made namespace %s.", namespace)
			made, err = claims.Create(ctx, next.claim, metav1.CreateOptions{})
		}
	}
	switch {
	case apierrors.IsAlreadyExists(err):
		return nameTaken(*next)
	case err != nil:
		return fmt.Errorf("cannot make claim %s: %w; the data is untouched, so put that right and restore it again", clusterstate.Key(next.claim), err)
	}
	next.claim = made
	return nil
}

// await gives up when no claim has been Bound for a whole timeout, and outlasts a restart of the API server.
func (c *Cluster) await(ctx context.Context, waiting []step, timeout time.Duration) (faults []error) {
	for deadline := time.Now().Add(timeout); len(waiting) > 0; {
		// The first is likely to be done first, so a long list costs few calls.
		done, fault := c.check(ctx, waiting[0])
		if done {
			if waiting, deadline = waiting[1:], time.Now().Add(timeout); fault != nil {
				faults = append(faults, fault)
			}
			continue
		}
		if time.Now().Before(deadline) && kube.Sleep(ctx, pollPeriod) {
			continue
		}
		claim := waiting[0].claim
		faults = append(faults, fmt.Errorf("claim %s is not Bound yet, and goes on waiting for its data; `storage-provisioner doctor %[1]s` says why", clusterstate.Key(claim)))
		waiting = waiting[1:]
	}
	return faults
}

// check passes on the claim's warnings. It takes back a claim whose data was purged first.
func (c *Cluster) check(ctx context.Context, s step) (done bool, fault error) {
	key, claims := clusterstate.Key(s.claim), c.api.Core.PersistentVolumeClaims(s.claim.Namespace)
	claim, err := claims.Get(ctx, s.claim.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && claim.UID != s.claim.UID:
		return true, fmt.Errorf("claim %s was deleted meanwhile; restore it again", key)
	case err != nil:
		return false, nil //nolint:nilerr // the API server may be restarting
	case claim.Status.Phase == v1.ClaimBound:
		pv, err := c.api.Core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if claim.Spec.VolumeName != volume.NameFor(claim) || err == nil && pv.Annotations[volume.AnnRestoredFrom] != s.from.Volume {
			return true, fmt.Errorf("claim %s was given the PV %s, and not its data, which is untouched; restore %s with --as or --class", key, claim.Spec.VolumeName, s.from.Volume)
		}
		c.say("Claim %s is Bound.", key)
		return true, nil
	}
	events, err := c.api.Core.Events(claim.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(claim.UID)})
	if err != nil {
		return false, nil //nolint:nilerr // the wait goes on without them
	}
	for _, event := range events.Items {
		if !strings.HasSuffix(event.Message, volume.NothingToRestore(claim.Namespace, s.from.Volume).Error()) {
			c.say("Waiting for %s. %s", key, event.Message)
		} else if volume.Waiting(claim) && claims.Delete(ctx, claim.Name, *metav1.NewRVDeletionPrecondition(claim.ResourceVersion)) == nil {
			return true, fmt.Errorf("%s was purged, or restored by another claim, before claim %s could have it; that claim has been removed again", s.from.Volume, key)
		}
	}
	return false, nil
}
