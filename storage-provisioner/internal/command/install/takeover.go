package install

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	cannotTakeOver = "%s cannot be taken over, so nothing was changed: %w"
	// Changing the inner path instead would leave its volumes in a root of the other kind.
	overlapCure = "if one of its paths lies inside another, replace the outer path in its config.json; " +
		"the volumes in that path then keep working, but are not adopted"
)

// chooseLocalPathNamespaces records where each local-path-provisioner that is taken over runs. Once that is recorded,
// a Deployment that answers to a served name in another namespace is a tenant's, and is ignored.
func (p *plan) chooseLocalPathNamespaces() {
	var namespaces []string
	if len(p.wanted.AlsoServe) > 0 || p.wanted.TakeOver {
		namespaces = slices.Clone(p.wanted.LocalPathNamespaces)
	}
	p.localPaths = without(p.localPaths, func(l localPath) bool {
		return len(namespaces) > 0 && p.wanted.Serves(l.provisioner) && !slices.Contains(namespaces, l.Namespace)
	})
	for _, l := range p.localPaths {
		if (p.wanted.TakeOver || p.wanted.Serves(l.provisioner)) && !slices.Contains(namespaces, l.Namespace) {
			namespaces = append(namespaces, l.Namespace)
		}
	}
	p.wanted.LocalPathNamespaces = namespaces
}

// noteOtherProvisioners is for an installation with no take-over. It also catches a typo in --also-serve.
func (p *plan) noteOtherProvisioners() {
	for _, name := range p.wanted.AlsoServe {
		if !slices.ContainsFunc(p.Classes, func(class *storagev1.StorageClass) bool {
			return class.Provisioner == name
		}) {
			p.note(
				"No class has the provisioner %s, which --also-serve names. `kubectl get storageclass` shows the names.",
				name)
		}
	}
	for _, l := range p.localPaths {
		if !p.wanted.Serves(l.provisioner) {
			p.note(
				"local-path-provisioner (%s) is left alone. To serve its classes and volumes too, with no data copied, add --take-over local-path.",
				l)
		} else if l.replicas() > 0 {
			p.note("The agents serve %s only once the pods of local-path-provisioner are gone. Run `%s`.",
				l.provisioner, l.scaleCommand())
		}
	}
}

// planTakeOver adds to the options what local-path-provisioner has served, and describes the result for the user.
func (p *plan) planTakeOver() error {
	// The user's --class-root wins over a configured path, and so does the path of an earlier Deployment.
	chosen := map[string]string{}
	if p.wanted.Given["class-root"] {
		chosen = p.wanted.ClassRoots
	}
	var provisioners []string
	for _, l := range p.localPaths {
		provisioners = append(provisioners, l.provisioner)
		p.note("Taking over %s, which serves %s, and is scaled to zero until `uninstall`:", l, l.provisioner)
		if !p.wanted.Serves(l.provisioner) {
			p.wanted.AlsoServe = append(p.wanted.AlsoServe, l.provisioner)
		}
		for name, paths := range text.InOrder(l.config.PathsByName(l.provisioner)) {
			if err := p.addPaths(name, paths, chosen[name]); err != nil {
				return fmt.Errorf(cannotTakeOver, l, err)
			}
			chosen[name] = p.wanted.ClassRoots[name]
		}
		for _, script := range l.config.CustomScripts() {
			p.note(
				"  Not carried over: its custom %s script will no longer run. A class's parameters mode, uid and gid set up a new directory, and deleted data goes to the trash until that expires.",
				script)
		}
		if release := localpath.HelmRelease(l); release != "" {
			p.note(
				"  It belongs to the Helm release %s. Give each `helm upgrade` the value replicaCount=0; `helm uninstall` would delete its class.",
				release)
		}
	}
	// The volumes come after all the paths, because two installations may answer to one name, as when its own manifest
	// was applied on k3s.
	if err := p.adoptVolumes(provisioners); err != nil {
		return fmt.Errorf(cannotTakeOver, "local-path-provisioner", err)
	}
	p.noteClassesOf(provisioners)
	class := p.wanted.DefaultClass
	if class == manifest.Auto {
		class = cmp.Or(p.daemonSet.Annotations[annDefaultClass], class)
	}
	p.note(
		"To configure the agents in the same way with the command manifests, use these flags: %s --default-class=%s --namespace=%s --image=%s --no-mount-propagation=%t",
		strings.Join(p.wanted.Flags(), " "), class, p.Namespaces.Agents(), p.wanted.Image, p.wanted.NoMountPropagation)
	return nil
}

// addPaths takes the paths of a class, or of all of a provisioner's classes.
func (p *plan) addPaths(name string, paths localpath.Paths, chosenRoot string) error {
	all := paths.OnAnyNode()
	for _, dir := range all {
		if err := p.addRoot(dir); err != nil {
			return err
		}
	}
	if paths.Shared != "" {
		if err := p.setSharedRoot(path.Clean(paths.Shared)); err != nil {
			return err
		}
		all = []string{p.wanted.SharedRoot}
	}
	root := cmp.Or(chosenRoot, cmp.Or(all...), p.wanted.Roots[0])
	p.wanted.ClassRoots[name] = root
	p.note(
		"  New volumes of %s are local PVs, to which a pod's fsGroup applies. They go to %s, in a directory for each namespace, unless their class has a nodePath.",
		name, root)
	for _, node := range p.Nodes {
		switch onNode := paths.OnNode(node.Name); {
		case paths.Shared != "", slices.Equal(onNode, []string{root}):
		case len(onNode) > 0:
			p.note(
				"  Not carried over: node %s has used %s for %s. Its volumes there stay, and its new ones all go to %s. To use another path, create a class with that nodePath.",
				node.Name, strings.Join(onNode, " or "), name, root)
		case node.Labels[v1.LabelOSStable] != "windows":
			if err := p.checkClassesExclude(node, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkClassesExclude fails if the agents could create volumes on a node that has no path. name is that of a class, or
// of a provisioner for all of its classes.
func (p *plan) checkClassesExclude(node *v1.Node, name string) error {
	for _, class := range p.Classes {
		isNamed := class.Name == name || class.Provisioner == name
		if isNamed && slices.Contains(p.wanted.AlsoServe, class.Provisioner) &&
			(volume.Node{Labels: node.Labels}).IsIn(class.AllowedTopologies) {
			return fmt.Errorf(
				"its config.json gives node %s no path, and the agents would put volumes of class %s there; "+
					"recreate that class with allowedTopologies that leave the node out, which harms no volume, or give the node a path",
				node.Name, class.Name)
		}
	}
	return nil
}

func (p *plan) setSharedRoot(dir string) error {
	if cmp.Or(p.wanted.SharedRoot, dir) != dir {
		return fmt.Errorf(
			"its sharedFileSystemPath is %q, and there can be only one shared root, which is %q; export the volumes of one of the two, and remove that one",
			dir, p.wanted.SharedRoot)
	}
	if (volume.Setup{SharedRoot: dir}).Check(p.wanted.Roots) != nil || manifest.CoversContainer(dir) {
		return fmt.Errorf(
			"its sharedFileSystemPath %q cannot be the shared root, which must overlap no root, and lie outside /dev, /etc, /proc and /sys; %s",
			dir, overlapCure)
	}
	p.wanted.SharedRoot = dir
	p.note("  Its sharedFileSystemPath %s becomes the shared root.", dir)
	return nil
}

func (p *plan) addRoot(dir string) error {
	if slices.Contains(p.wanted.Roots, dir) {
		return nil
	}
	roots, err := volume.CleanRoots(append(p.wanted.Roots, dir))
	if manifest.CoversContainer(dir) {
		err = errors.New("it would cover a directory that the agent's container needs")
	}
	if err = cmp.Or(err, volume.Setup{SharedRoot: p.wanted.SharedRoot}.Check(roots)); err != nil {
		return fmt.Errorf(
			"its path %q cannot be a root (%w); %s; otherwise take that path out of its config.json, or give another --root",
			dir, err, overlapCure)
	}
	p.wanted.Roots = roots
	p.note("  Its path %s becomes a root, and is created on each node that lacks it.", dir)
	return nil
}

// adoptVolumes says which of the provisioners' PVs the agents will adopt. It fails if they would adopt a PV
// that they must not, because they go by a PV's path.
func (p *plan) adoptVolumes(provisioners []string) (err error) {
	volumes := placement.Filter(p.Volumes, func(pv *v1.PersistentVolume) bool {
		return slices.Contains(provisioners, volume.Provisioner(pv))
	})
	for _, pv := range volumes { // first, because a former path may hold other PVs too
		p.addFormerPathOf(pv)
	}
	var adopted int
	for _, pv := range volumes {
		switch {
		case p.liesInWrongKindOfRoot(pv):
			p.note("  Not adopted: %s lies in a path that is now for the other kind of volume.", describePV(pv))
			err = errors.New(
				"the agents would take a shared volume for a node's own, or the reverse, as the plan shows; copy the data of each such PV into a new claim and delete the old claim, or give the path that holds the PV back to its class; " +
					overlapCure)
		case p.wanted.IsSharedPV(pv), volume.RootOf(p.wanted.Roots, volume.Dir(pv)) != "":
			adopted++
		default:
			p.note(
				"  Not adopted: %s is in none of its paths. It keeps working, and its data stays when its claim is deleted. To adopt a node's own volume, add its path as a --root, which must overlap no other root.",
				describePV(pv))
		}
	}
	p.note(
		"  Adopted in place: %s. No data is copied, and no pod is restarted. If the directory of a hostPath PV is missing, the kubelet still creates it empty.",
		text.Count(adopted, "PV"))
	return err
}

// liesInWrongKindOfRoot reports whether a shared volume is in a node's root, or a node's volume in the shared root. A
// class that has become shared at the same path was on the shared storage before, too.
func (p *plan) liesInWrongKindOfRoot(pv *v1.PersistentVolume) bool {
	if !isPinned(pv) {
		return volume.RootOf(p.wanted.Roots, volume.Dir(pv)) != ""
	}
	classRoot := cmp.Or(p.wanted.ClassRoots[pv.Spec.StorageClassName], p.wanted.ClassRoots[volume.Provisioner(pv)])
	return volume.RootID(pv) == "" && p.wanted.IsSharedPV(pv) && classRoot != p.wanted.SharedRoot
}

// isPinned is false for a shared volume of local-path-provisioner. That has no affinity, or one that asks only whether
// a node has a hostname.
func isPinned(pv *v1.PersistentVolume) bool {
	return pv.Spec.NodeAffinity != nil && !strings.Contains(pv.Spec.NodeAffinity.String(), "Operator:Exists")
}

// addFormerPathOf makes a root of the path that a PV was made in, which config.json may no longer list. It does
// nothing if the name of the PV's directory does not tell that path, or if the path overlaps a root.
func (p *plan) addFormerPathOf(pv *v1.PersistentVolume) {
	parent, name := path.Split(volume.Dir(pv))
	class := p.Class(pv.Spec.StorageClassName)
	hasNoPattern := class != nil && class.Parameters["pathPattern"] == ""
	hasUsualName := strings.HasPrefix(name, pv.Name+"_") || name == pv.Name && hasNoPattern
	if isPinned(pv) && hasUsualName {
		_ = p.addRoot(path.Clean(parent)) // the plan then lists the PV as not adopted
	}
}

func (p *plan) noteClassesOf(provisioners []string) {
	node := volume.NodeNamed("any")
	node.Name, node.Roots, node.Setup = "", p.wanted.Roots, p.wanted.Setup
	for _, class := range p.Classes {
		if !slices.Contains(provisioners, class.Provisioner) {
			continue
		}
		switch err := volume.CheckClass(class, node); {
		case err == nil:
		case volume.AsProblem(err).Code == volume.CodeSettingIgnored:
			p.note("  Not carried over: %v", err)
		default:
			p.note("  New claims will be refused: %v", err)
		}
		if own := without(volume.ParameterNames, func(name string) bool {
			return name == "pathPattern" || class.Parameters[name] == ""
		}); len(own) > 0 {
			p.note(
				"  Class %s has parameters that local-path-provisioner ignored, and that storage-provisioner acts on: %s.",
				class.Name, strings.Join(own, ", "))
		}
		if pattern := class.Parameters["pathPattern"]; pattern != "" && !strings.Contains(pattern, ".PVName") {
			p.note(
				"  Not carried over: with the pathPattern of class %s, a claim that was created again got the data left at its path. It will now start empty, and `restore` brings earlier data back.",
				class.Name)
		}
	}
}

// checkStaysStopped fails if something would start local-path-provisioner again. Nothing in the cluster shows that
// this has been changed, so the user confirms it by scaling the Deployment to zero.
func (p *plan) checkStaysStopped() error {
	for _, l := range p.localPaths {
		if keeper := localpath.KeeperOf(l); keeper != "" && l.replicas() > 0 {
			cure := "set its replicas to 0 in the source that is applied"
			if keeper == "k3s" {
				file := cmp.Or(l.Annotations["objectset.rio.cattle.io/owner-name"], "local-storage")
				cure = "run `sudo touch " + strings.Replace(localpath.K3sSkipFile, "local-storage", file, 1) +
					"` on each server (if k3s runs with --data-dir, use the same file under that directory)"
			}
			return fmt.Errorf(
				"%s would start local-path-provisioner again, so nothing was changed; first %s, then confirm that with `%s`, and install again",
				keeper, cure, l.scaleCommand())
		}
	}
	return nil
}
