package install

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// plan has the facts about a cluster, and what install or uninstall decides from them. Its methods do no I/O.
type plan struct {
	cluster.State
	daemonSet      appsv1.DaemonSet // empty if the addon is not installed
	former         manifest.Options // as installed
	localPaths     []localPath
	hasMinikubePod bool

	wanted       Request  // the plan completes the options in it
	defaultClass string   // may be another provisioner's class; "" if there will be no default
	noDefault    bool     // the user has asked that none of our classes be the default
	usable       []string // the addon's classes that will be there, without those whose name another provisioner has
	removed      []string // our optional classes that exist and are to be deleted
	patches      []classPatch
	notes        []string // the lines that have yet to be printed
}

func (p *plan) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

// without is slices.DeleteFunc on a copy.
func without[T any](items []T, unwanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), unwanted)
}

// agent returns the installed agent's container, or an empty one.
func (p *plan) agent() v1.Container {
	for _, container := range p.daemonSet.Spec.Template.Spec.Containers {
		if container.Name == protocol.Name {
			return container
		}
	}
	return v1.Container{}
}

// checkNotHelm refuses to change a Helm release, because Helm's next upgrade would undo the change or fail on it.
// advice names the Helm command to use instead, with %s for the release.
func (p *plan) checkNotHelm(advice string) error {
	if name := localpath.HelmRelease(&p.daemonSet); name != "" {
		return fmt.Errorf("the Helm release %s manages this installation, so nothing was changed; "+advice, name,
			name+" -n "+p.daemonSet.Namespace)
	}
	return nil
}

// chooseOptions fills in the options that the user has not given.
func (p *plan) chooseOptions() error {
	if p.wanted.Options = p.wanted.Keeping(p.agent(), p.wanted.Given); p.wanted.Image == "" {
		return ErrNoImage
	}
	p.chooseLocalPathNamespaces()
	if err := p.keepSharedRoot(); err != nil {
		return err
	}
	if !p.wanted.Given["class-root"] {
		p.updateClassRoots()
	}
	return p.chooseRoots()
}

// keepSharedRoot keeps a shared root that holds a PV.
func (p *plan) keepSharedRoot() error {
	for _, pv := range p.Volumes {
		switch root := cmp.Or(pv.Annotations[volume.AnnRoot], p.former.SharedRoot); {
		case !p.wanted.ServesPV(pv), !p.former.IsSharedPV(pv), root == p.wanted.SharedRoot:
		case p.wanted.SharedRoot == "" && !p.wanted.Given["shared-root"]:
			p.wanted.SharedRoot = root
		default:
			return fmt.Errorf(
				"PV %s lies in the shared root %q, so that root has to stay, and nothing was changed; first export the volumes that you need from it, and delete their claims",
				pv.Name, root)
		}
	}
	return nil
}

// updateClassRoots makes the installed class roots follow the shared root, and drops those of a provisioner that is no
// longer served.
func (p *plan) updateClassRoots() {
	for name, root := range p.former.ClassRoots {
		if root == p.former.SharedRoot {
			root = p.wanted.SharedRoot
		}
		if p.wanted.ClassRoots[name] = root; root == "" || p.former.Serves(name) && !p.wanted.Serves(name) {
			delete(p.wanted.ClassRoots, name)
		}
	}
}

// chooseRoots keeps every root that holds a PV, because that PV could not be reclaimed otherwise.
func (p *plan) chooseRoots() (err error) {
	roots := slices.Clone(p.wanted.Roots)
	if len(roots) == 0 {
		roots = []string{p.firstRoot()}
	}
	for _, pv := range p.Volumes {
		if root := p.rootOf(pv); root != "" && !slices.Contains(roots, root) {
			roots = append(roots, root)
			p.note("The root %s is served as well, since PV %s is in it.", root, pv.Name)
		}
	}
	for _, root := range text.InOrder(p.wanted.ClassRoots) {
		if slices.Contains(p.former.Roots, root) && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	if p.wanted.Roots, err = volume.CleanRoots(roots); err != nil {
		return fmt.Errorf("every root that holds a PV or is a --class-root has to stay, but %w", err)
	}
	return nil
}

// firstRoot chooses the root of a first installation. After an uninstallation, that is the root of our newest PV.
func (p *plan) firstRoot() string {
	if p.minikubeProfile() != "" {
		return volume.MinikubeRoot
	}
	root, newest := volume.AddonRoot, time.Time{}
	for _, pv := range p.Volumes {
		isOurs := volume.RootID(pv) != "" && volume.IsOurName(volume.Provisioner(pv)) &&
			slices.Contains(Classes, pv.Spec.StorageClassName)
		if its := p.rootOf(pv); isOurs && its != "" && pv.CreationTimestamp.After(newest) {
			root, newest = its, pv.CreationTimestamp.Time
		}
	}
	return root
}

// rootOf returns the root of its node that holds a PV, or "" if that is unknown or we do not serve the PV.
func (p *plan) rootOf(pv *v1.PersistentVolume) string {
	if !p.wanted.ServesPV(pv) || pv.Annotations[volume.AnnShared] != "" {
		return ""
	}
	return volume.RootOf([]string{cmp.Or(pv.Annotations[volume.AnnRoot], volume.MinikubeRoot)}, volume.Dir(pv))
}

// checkKeepsSizedVolumes refuses agents that could not mount the existing sized volumes after a reboot.
func (p *plan) checkKeepsSizedVolumes() error {
	if i := slices.IndexFunc(p.Volumes, isSized); i >= 0 && !p.wanted.SizedVolumes {
		return fmt.Errorf(
			"PV %s is a sized volume, which only agents with --sized-volumes can mount, so nothing was changed; "+
				"install with --sized-volumes, or first clone each sized claim into the class local, and delete those claims and their PVs",
			describePV(p.Volumes[i]))
	}
	return nil
}

func isSized(pv *v1.PersistentVolume) bool { return volume.Provisioner(pv) == volume.SizedProvisioner }

// noteEffects says what the user may not expect of the chosen options.
func (p *plan) noteEffects() {
	if p.wanted.SizedVolumes {
		p.note("Sized volumes are on, so the agents' pods are privileged.")
	}
	if root := p.wanted.SharedRoot; root != "" {
		p.note(
			"The shared root is %s, so the agents can read and write everything under %s. `storage-provisioner doctor` names each node on which that storage is not mounted. With only one node, the agent uses whatever is at that path now.",
			root, manifest.SharedMount(root))
	}
	var released int
	for _, object := range p.Volumes {
		pv := p.wanted.SummarizePV(object)
		if pv.Reclaimable() && pv.NeverAdopted() && volume.RootOf(p.wanted.Roots, pv.Dir) != "" {
			released++
		}
	}
	if released > 0 {
		p.note("The earlier provisioner has left %s. The agents delete each PV and keep its data as an orphan. "+
			"`storage-provisioner volumes -A` lists the orphans, and `storage-provisioner discard NAME...` frees their space.",
			text.Count(released, "Released PV"))
	}
	p.noteAddonManager()
}

func (p *plan) noteAddonManager() {
	if p.daemonSet.Labels[manifest.ModeLabel] != "" {
		p.note(
			"The addon manager controls this addon. It will undo this change within a minute, unless you also change the manifest in its directory.")
	}
}
