package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

var errOtherPV = errors.New("was bound to another PV")

// awaitBound waits until a claim that a verb has created is Bound to its own PV. It gives up when the Timeout has
// passed since progressed, which it moves on when the claim is Bound. Meanwhile it shows the claim's events to see,
// and ends the wait if see fails.
func (c *Cluster) awaitBound(
	ctx context.Context, created *v1.PersistentVolumeClaim, progressed *time.Time,
	see func(*v1.PersistentVolumeClaim, *v1.Event) error,
) error {
	key, ownPV := cluster.Key(created), volume.SummarizeClaim(created).PVName()
	for claim := range c.follow(ctx, created) {
		switch {
		case claim.deleted:
			return fmt.Errorf("claim %s was deleted before it was Bound; run the command again", key)
		case cmp.Or(claim.Spec.VolumeName, ownPV) != ownPV:
			return fmt.Errorf("claim %s %w, %s", key, errOtherPV, claim.Spec.VolumeName)
		case claim.Status.Phase == v1.ClaimBound:
			*progressed = time.Now()
			return nil
		case claim.isQuiet && claim.UID != "":
			// After an error the list is empty, and the wait goes on without the events.
			events, _ := c.Core.Events(claim.Namespace).List(ctx,
				metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(claim.UID)})

			for _, event := range events.Items {
				if err := see(claim.PersistentVolumeClaim, &event); err != nil {
					return err
				}
			}
		}
		if time.Since(*progressed) > c.Timeout {
			return fmt.Errorf(
				"claim %s is not Bound yet, and is still waiting for its data; raise --timeout, or run `storage-provisioner doctor %[1]s` to find out why",
				key)
		}
	}
	return ctx.Err()
}

// sighting is a claim as it is now. The claim is empty if the API server does not answer, as during a restart.
type sighting struct {
	*v1.PersistentVolumeClaim
	deleted bool
	isQuiet bool // it has not changed for a while
}

// follow reads a claim at once, and again after each change, until ctx ends. It also reads it now and then, for a user
// who may not watch, for a watch that has ended, and for what the claim does not show.
func (c *Cluster) follow(ctx context.Context, claim *v1.PersistentVolumeClaim) iter.Seq[sighting] {
	return func(yield func(sighting) bool) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		claims, changed := c.Core.PersistentVolumeClaims(claim.Namespace), timers.NewSignal()
		go func() {
			changes, err := claims.Watch(ctx, metav1.ListOptions{FieldSelector: kube.Named(claim.Name)})
			if err == nil {
				for range changes.ResultChan() {
					changed.Wake()
				}
			}
		}()
		for isQuiet := false; ctx.Err() == nil; isQuiet = !changed.Wait(ctx, slowPollPeriod) {
			current, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
			if !yield(sighting{current, apierrors.IsNotFound(err) || err == nil && current.UID != claim.UID, isQuiet}) {
				return
			}
		}
	}
}

// waitUntilRestored prints the warnings of a claim that is still waiting for the leftover with an ID, and deletes the
// claim if that data is gone.
func (c *Cluster) waitUntilRestored(
	ctx context.Context, created *v1.PersistentVolumeClaim, id string, progressed *time.Time,
) error {
	key := cluster.Key(created)
	err := c.awaitBound(ctx, created, progressed, func(claim *v1.PersistentVolumeClaim, event *v1.Event) error {
		switch {
		case event.Type != v1.EventTypeWarning,
			slices.Contains([]string{"ClaimLost", "ClaimMisbound", "FailedBinding"}, event.Reason):
		case kube.ProblemOf(event).Code != volume.CodeNothingToRestore:
			c.SayOnce("Waiting for %s. %s", key, event.Message)
		case volume.Waiting(claim) &&
			c.Core.PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name,
				*metav1.NewRVDeletionPrecondition(claim.ResourceVersion)) == nil:
			return fmt.Errorf(
				"%s was deleted permanently, or restored by another claim, before claim %s could use it; the new claim has been deleted",
				id, key)
		}
		return nil
	})
	if pv, _ := c.ReadWholePV(ctx, volume.SummarizeClaim(created).PVName()); err == nil && pv != nil &&
		pv.Annotations[volume.AnnRestoredFrom] != id {
		err = fmt.Errorf("claim %s %w, %s", key, errOtherPV, pv.Name)
	}
	switch {
	case errors.Is(err, errOtherPV):
		return fmt.Errorf(
			"%w, instead of the restored data; the data is unchanged, so restore %s with --name or --class",
			err, id)
	case ctx.Err() != nil && err != nil:
		return withOutcome(err, "Claim %s is not Bound yet, and is still waiting for its data.", key)
	case err == nil:
		// The agent does this too, but a Helm upgrade may follow at once. A failure is left to the agent.
		_ = c.TidyClaim(ctx, created.Namespace, created.Name)
		c.Say("Claim %s is Bound.", key)
	}
	return err
}

// waitForSnapshot does not time out while the agent reports that it is copying.
func (c *Cluster) waitForSnapshot(ctx context.Context, snapshot *v1.PersistentVolumeClaim) error {
	var status atomic.Value
	status.Store("Waiting for the agent...")
	defer c.showProgress(func() string { return status.Load().(string) })()
	progressed, reports := time.Now(), map[string]bool{}
	return c.awaitBound(ctx, snapshot, &progressed, func(_ *v1.PersistentVolumeClaim, event *v1.Event) error {
		// A problem that has no cure passes by itself.
		if problem := kube.ProblemOf(event); event.Reason == kube.ReasonProvisioningFailed && problem.Cure != "" {
			return problem
		} else if event.Reason == kube.ReasonCloning && !reports[event.Message] {
			progressed, reports[event.Message] = time.Now(), true
			status.Store(event.Message)
		}
		return nil
	})
}
