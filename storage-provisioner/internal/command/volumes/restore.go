package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// RestoreOptions says what to restore. With a Timeout of 0, restore does not wait for the claims.
type RestoreOptions struct {
	Target
	ClaimName, Class string
}

// Restore makes a claim for each volume, and waits until they are Bound.
func (c *Cluster) Restore(ctx context.Context, o RestoreOptions) error {
	s, err := c.readComplete(ctx, o.Target)
	if err != nil {
		return err
	}
	return c.restore(ctx, s, o)
}

// restore creates all the claims before it waits for any. It then waits for one claim at a time, so a long list costs
// few calls, and gives up when no claim has become Bound for a whole Timeout.
func (c *Cluster) restore(ctx context.Context, s state, o RestoreOptions) error {
	var steps []restoration
	var incomplete error
	if o.Name == "" {
		steps, incomplete = s.planAll(o, c.Say), s.checkAllSearched(o.Target)
	} else if left, err := c.pick(s, o.Target); err != nil {
		return err
	} else {
		steps = append(steps, s.plan(left, o))
	}
	if steps == nil {
		c.Say("There is nothing to restore.")
	}
	for i, r := range steps {
		if r.err == nil && c.DryRun {
			c.Say("Would restore %s from %s.", r.key, s.describe(r.Located))
		} else if r.err == nil {
			c.Say("Restoring %s from %s.", r.key, s.describe(r.Located))
			steps[i].err = c.request(ctx, s, r)
		}
	}
	progressed := time.Now()
	// After Ctrl-C, each claim's outcome is still reported.
	err := forEach(context.WithoutCancel(ctx), c, 1, steps, "restored", func(r restoration) error {
		if r.err != nil || c.DryRun || c.Timeout <= 0 {
			return r.err
		}
		return c.waitUntilRestored(ctx, r.claim, r.Volume, &progressed)
	})
	return cmp.Or(err, incomplete)
}

// permit tells the agent that an administrator wants a claim to have the data of a namespace that was deleted.
func (c *Cluster) permit(ctx context.Context, s state, r restoration) error {
	if s.OnlyAgent() != nil || r.Claimed.IsZero() {
		return nil
	}
	// An error counts as "no", because the agent checks this too, and warns the claim.
	if deleted, _ := c.NamespaceWasDeletedSince(ctx, r.Namespace, r.Claimed); !deleted {
		return nil
	}
	if _, err := c.ask(ctx, s, r.Node,
		protocol.Request{Permit: &protocol.Permit{Volume: r.Volume, Claim: r.claim.Name}}); err != nil {
		return fmt.Errorf(
			"%s is of a namespace that was deleted, and the agent on node %s could not be told to restore it: %w",
			r.Volume, r.Node, err)
	}
	return nil
}

// request creates a restoration's claim. It annotates a Lost claim instead, so that the agent creates the PV again.
func (c *Cluster) request(ctx context.Context, s state, r restoration) error {
	err := c.permit(ctx, s, r)
	switch {
	case err != nil:
		return err
	case r.isLost:
		// The patch names the UID instead of the resource version, which the controller manager may have changed.
		r.claim.ResourceVersion = ""
		annotations := kube.Fields{volume.AnnRestoreFrom: r.Volume, volume.AnnRestoreNode: r.Node}
		err = kube.Patch(ctx, c.Core.PersistentVolumeClaims(r.Namespace), r.claim,
			kube.Fields{"metadata": kube.Fields{"uid": r.claim.UID, "annotations": annotations}})
	case !r.exists:
		err = c.create(ctx, r.claim)
	}
	switch class, _ := volume.ClassOf(r.claim); {
	case apierrors.IsAlreadyExists(err):
		return r.nameTaken()
	case err != nil:
		return fmt.Errorf(
			"cannot create or annotate claim %s: %w; the data is unchanged, so fix that error and restore the claim again",
			r.key, err)
	case class != "" && s.Class(class) == nil && s.Sees(cluster.Classes, ""):
		return fmt.Errorf(
			"claim %s is Pending, because its class %s does not exist; create the class, as `storage-provisioner install --sized-volumes` does for sized, and the claim then binds automatically",
			r.key, class)
	}
	return nil
}

// create creates a claim, and its namespace if that is missing. It gives the claim its UID.
func (c *Cluster) create(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	claims := c.Core.PersistentVolumeClaims(claim.Namespace)
	created, err := claims.Create(ctx, claim, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = c.Core.Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: claim.Namespace}},
			metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			c.Say("Created namespace %s.", claim.Namespace)
			created, err = claims.Create(ctx, claim, metav1.CreateOptions{})
		}
	}
	claim.UID = created.UID // a typed client returns an empty object with its error
	return err
}

// checkNewClaim fails unless a command's claim could be created, and would get the data that it asks for.
func (c *Cluster) checkNewClaim(ctx context.Context, s state, claim *v1.PersistentVolumeClaim) error {
	_, err := c.Core.PersistentVolumeClaims(claim.Namespace).Create(ctx, claim,
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsNotFound(err) { // create creates the namespace
		return fmt.Errorf("cannot create claim %s: %w", cluster.Key(claim), err)
	}
	return s.checkNoPVIsReserved(claim)
}

// RestoreOver gives Bound claims copies of leftovers. With "" for the claim, each goes to the claim that had the data.
func (c *Cluster) RestoreOver(ctx context.Context, set Set, claim string) error {
	var all []replacement
	var s state
	for _, t := range set.Targets {
		left, err := c.findLeftover(ctx, t)
		if err == nil && all == nil {
			s, err = c.readWithPods(ctx, left.Namespace)
		}
		if err != nil {
			return err
		}
		key := left.Namespace + "/" + cmp.Or(claim, left.ClaimName())
		target, err := s.toReplace(key)
		switch {
		case s.ClaimsByKey[key] == nil:
			return fmt.Errorf(
				"there is no claim %s whose contents could be replaced; omit --replace, and restore creates the claim",
				key)
		case err != nil:
			return err
		case slices.ContainsFunc(all, func(r replacement) bool {
			return r.key == key || r.Namespace != left.Namespace
		}):
			return errors.New("name one volume for each claim, all of one namespace")
		}
		all = append(all, replacement{boundClaim: target, from: leftoverSource(left)})
	}
	return c.replace(ctx, s, set, "restore", all)
}
