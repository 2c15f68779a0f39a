package install

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// ErrNoImage is returned for a first installation that names no image.
var ErrNoImage = errors.New(
	"--image is required for a first installation, such as --image localhost/storage-provisioner:dev after `make image`")

// Request is what the user asks of install.
type Request struct {
	manifest.Options
	Given     map[string]bool // the flags on the command line; any other option keeps its installed value
	Namespace string          // "" for the installed one, or else the default
	TakeOver  bool            // of local-path-provisioner
	Timeout   time.Duration
	DryRun    bool // the API server validates each write and stores nothing
}

func (r Request) waits() bool { return !r.DryRun && r.Timeout > 0 }

// Install applies the addon and waits until the agents are serving. It makes every decision before the first write.
func Install(ctx context.Context, client *cluster.Client, request Request) error {
	i := inspect(ctx, client, request)
	if err := i.decide(); err != nil {
		return err
	}
	roots := i.wanted.Roots
	i.say("Installing %s in the cluster at %s, with volumes in %s",
		i.wanted.Image, client.Config.Host, strings.Join(roots, " and "))
	i.applyAll()
	i.deleteFailedPods()
	i.sayNotes()
	if request.waits() {
		if dropPropagation := i.waitUntilServing(); dropPropagation {
			i.say(
				"A node's mounts are private, so the agents are installed again with --no-mount-propagation. After you mount a disk at a root, restart that node's agent.")
			request.NoMountPropagation, request.Given["no-mount-propagation"] = true, true
			return Install(ctx, client, request)
		}
		if !request.Given["root"] && i.isMinikubeRootThatVanishes(roots[0]) {
			i.say("The root %s does not survive a reboot here, so new volumes go to %s.", roots[0], volume.AddonRoot)
			others := without(roots[1:], func(root string) bool { return root == volume.AddonRoot })
			request.Roots, request.Given["root"] = append([]string{volume.AddonRoot}, others...), true
			return Install(ctx, client, request)
		}
	}
	i.startLocalPaths()
	latest := i.read(cluster.Claims, cluster.Volumes)
	i.removeFinalizers(without(latest.Volumes, i.wanted.ServesPV))
	if request.TakeOver {
		i.stopLocalPaths()
	}
	if request.DryRun {
		i.say("This was a dry run, and nothing was changed.")
	}
	if i.wanted.VolumeSnapshots && i.read(cluster.Claims, snapshot.Snapshots).LacksSnapshotAPI {
		i.note("VolumeSnapshots are served once the cluster has their CRDs. To add those, run: %s", snapshot.ApplyCRDs)
	}
	i.noteClaimsWithoutClass(latest.Claims)
	i.sayNotes()
	return i.err
}

// decide completes the plan. It prints the plan of a take-over, also of one that cannot go ahead yet.
func (i *installer) decide() error {
	const withHelm = "change it with `helm upgrade %s CHART --reset-then-reuse-values --set NAME=VALUE`"
	if err := cmp.Or(i.err, i.checkNotHelm(withHelm), i.checkNoMinikubePod(), i.chooseOptions()); err != nil {
		return err
	}
	if i.wanted.TakeOver {
		i.readLocalPathConfigs()
		err := i.planTakeOver()
		i.sayNotes()
		i.err = cmp.Or(i.err, err)
	} else {
		i.noteOtherProvisioners()
	}
	i.noteEffects()
	if err := cmp.Or(i.err, i.wanted.Check(), i.checkKeepsSizedVolumes()); err != nil {
		return err
	}
	if err := i.planClasses(); err != nil || !i.wanted.TakeOver {
		return err
	}
	// This check is the last, because the user then stops the provisioner that the cluster still depends on.
	i.sayNotes()
	return i.checkStaysStopped()
}
