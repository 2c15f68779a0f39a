package volumes

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// RestoreOptions says what to restore. With a Timeout of 0, restore does not wait for the claims.
type RestoreOptions struct {
	Target
	ClaimName, Class string
	DryRun           bool
}

// Restore makes a claim for each volume, and waits until they are Bound.
func (c *Cluster) Restore(ctx context.Context, o RestoreOptions) error {
	s, err := c.readComplete(ctx, o.Target)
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
	c.sayOthers(s, placement.OnNode(s.find(o.query()), o.Node), next.from)
	return errors.Join(c.runSteps(ctx, s, []restoration{next}, o)...)
}

func (c *Cluster) restoreAll(ctx context.Context, s state, o RestoreOptions) error {
	steps, notes, failures := s.planAll(o)
	total := len(steps) + len(failures)
	c.SayAll(notes)
	failures = append(failures, c.runSteps(ctx, s, steps, o)...)
	for _, failure := range failures {
		c.Say("Not restored: %v", failure)
	}
	switch {
	case len(failures) > 0:
		return fmt.Errorf("%d of %s could not be restored, for the reasons above; no data was deleted", len(failures), text.Count(total, "volume"))
	case total == 0:
		c.Say("There is nothing to restore.")
	}
	return s.checkAllSearched(o.Target)
}

// runSteps returns one error for each step that failed.
func (c *Cluster) runSteps(ctx context.Context, s state, steps []restoration, o RestoreOptions) (failures []error) {
	var waiting []restoration
	for _, next := range steps {
		key := cluster.Key(next.claim)
		if o.DryRun {
			c.Say("Would restore %s from %s.", key, s.describe(next.from))
			continue
		}
		c.Say("Restoring %s from %s.", key, s.describe(next.from))
		switch err := c.createClaim(ctx, s, &next); {
		case err != nil:
			failures = append(failures, err)
		case next.classMissing:
			class, _ := volume.ClassOf(next.claim)
			cure := "create the class"
			if isSized(next.from.Leftover) {
				cure = installSized + ", create the class if it is your own"
			}
			failures = append(failures, fmt.Errorf("claim %s is Pending, because its class %s does not exist; %s, and the claim then binds automatically", key, class, cure))
		case c.Timeout > 0:
			waiting = append(waiting, next)
		}
	}
	return append(failures, c.waitUntilBound(ctx, waiting)...)
}

// permit tells the agent that an administrator wants a claim to have the data of a namespace that was deleted.
func (c *Cluster) permit(ctx context.Context, s state, next restoration) error {
	if s.OnlyAgent() != nil || next.from.Claimed.IsZero() {
		return nil
	}
	deleted, err := c.NamespaceWasDeletedSince(ctx, next.claim.Namespace, next.from.Claimed)
	if !deleted || err != nil {
		return nil //nolint:nilerr // the agent checks this too, and warns the claim
	}
	permit := protocol.Permit{Volume: next.from.Volume, Claim: next.claim.Name}
	if _, err := c.ask(ctx, s, next.from.Node, protocol.Request{Permit: &permit}); err != nil {
		return fmt.Errorf("%s is of a namespace that was deleted, and the agent on node %s could not be told to restore it: %w", permit.Volume, next.from.Node, err)
	}
	return nil
}

func (c *Cluster) createClaim(ctx context.Context, s state, next *restoration) error {
	if err := c.permit(ctx, s, *next); err != nil {
		return err
	} else if next.isLost {
		return c.askForPV(ctx, *next)
	} else if next.exists {
		return nil
	}
	created, err := c.createWithNamespace(ctx, next.claim)
	switch {
	case apierrors.IsAlreadyExists(err):
		return nameTaken(*next)
	case err != nil:
		return fmt.Errorf("cannot create claim %s: %w; the data is unchanged, so fix that error and restore the claim again", cluster.Key(next.claim), err)
	}
	next.claim = created
	return nil
}

// createWithNamespace also creates the claim's namespace, if that is missing.
func (c *Cluster) createWithNamespace(ctx context.Context, claim *v1.PersistentVolumeClaim) (*v1.PersistentVolumeClaim, error) {
	claims := c.Core.PersistentVolumeClaims(claim.Namespace)
	created, err := claims.Create(ctx, claim, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = c.Core.Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: claim.Namespace}}, metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			c.Say("Created namespace %s.", claim.Namespace)
			created, err = claims.Create(ctx, claim, metav1.CreateOptions{})
		}
	}
	return created, err
}

// askForPV annotates a Lost claim, so that the agent which has its data creates its PV again.
func (c *Cluster) askForPV(ctx context.Context, s restoration) error {
	request := kube.Fields{volume.AnnRestoreFrom: s.from.Volume, volume.AnnRestoreNode: s.from.Node}
	// The patch names the UID, since the controller manager may have changed the resource version.
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: s.claim.Name}}
	if err := kube.Patch(ctx, c.Core.PersistentVolumeClaims(s.claim.Namespace), claim, kube.Fields{"metadata": kube.Fields{"uid": s.claim.UID, "annotations": request}}); err != nil {
		return fmt.Errorf("cannot annotate claim %s: %w; the data is unchanged, so fix that error and restore the claim again", cluster.Key(s.claim), err)
	}
	return nil
}

// checkNewClaim fails unless a command's claim could be created, and would get the data that it asks for.
func (c *Cluster) checkNewClaim(ctx context.Context, s state, claim *v1.PersistentVolumeClaim) error {
	_, err := c.Core.PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsNotFound(err) { // createWithNamespace creates the namespace
		return fmt.Errorf("cannot create claim %s: %w", cluster.Key(claim), err)
	}
	return s.checkNoPVIsReserved(claim)
}
