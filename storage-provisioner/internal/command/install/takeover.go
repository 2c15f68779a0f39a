package install

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/localpath"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// takeOver is the plan for serving what local-path-provisioner has served. Making it does no I/O.
type takeOver struct {
	*state
	roots []string
	lines []string
}

func (t *takeOver) say(format string, args ...any) {
	t.lines = append(t.lines, fmt.Sprintf(format, args...))
}

// planTakeOver adds to the roots and to s.Setup, and returns the plan for the user to read. The entries of given stay in ClassRoots.
func (s *state) planTakeOver(roots []string, given map[string]string) (allRoots, plan []string, err error) {
	t := &takeOver{state: s, roots: roots}
	chosen := map[string]string{}
	maps.Copy(chosen, given)
	for i, l := range s.localPaths {
		t.say("Taking over %s, which serves %s:", l, l.provisioner)
		if !s.Setup.Serves(l.provisioner) {
			s.Setup.AlsoServe = append(s.Setup.AlsoServe, l.provisioner)
		}
		byName := l.config.PathsByName(l.provisioner)
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			if err := t.addPaths(name, byName[name], chosen[name]); err != nil {
				return nil, nil, fmt.Errorf("%s cannot be taken over, so nothing was changed: %w", l, err)
			}
			chosen[name] = s.Setup.ClassRoots[name]
		}
		// Two installations may answer to one name, as when its own manifest was applied on k3s.
		if !slices.ContainsFunc(s.localPaths[i+1:], func(later localPath) bool { return later.provisioner == l.provisioner }) {
			t.describeVolumes(l)
			t.describeClasses(l)
		}
		t.describeInstallation(l)
	}
	var flags []string
	for _, root := range t.roots {
		flags = append(flags, "--root="+root)
	}
	t.say("To configure the agents in the same way with the command manifests, use these flags: %s", strings.Join(append(flags, manifest.SetupFlags(s.Setup)...), " "))
	return t.roots, t.lines, nil
}

func (t *takeOver) volumesOf(l localPath) []*v1.PersistentVolume {
	return slices.DeleteFunc(slices.Clone(t.Volumes), func(pv *v1.PersistentVolume) bool { return volume.Provisioner(pv) != l.provisioner })
}

func (t *takeOver) isInRoots(pv *v1.PersistentVolume) bool {
	return t.Setup.IsSharedPV(pv) || volume.RootOf(t.roots, volume.Dir(pv)) != ""
}

// addPaths takes the paths of a class, or of all of a provisioner's classes.
func (t *takeOver) addPaths(name string, paths localpath.Paths, givenRoot string) error {
	all := paths.OnAnyNode()
	for _, dir := range all {
		if err := t.addRoot(dir); err != nil {
			return err
		}
	}
	root := cmp.Or(append(all, t.roots[0])...)
	if paths.Shared != "" {
		if root = path.Clean(paths.Shared); cmp.Or(t.Setup.SharedRoot, root) != root {
			return fmt.Errorf("its sharedFileSystemPath is %q, and there can be only one shared root, which is %q; export the volumes of one of the two, and remove that one", root, t.Setup.SharedRoot)
		} else if err := (volume.Setup{SharedRoot: root}).Check(t.roots); err != nil || manifest.CoversContainer(root) {
			return fmt.Errorf("its sharedFileSystemPath %q cannot be the shared root, which must lie outside every root, and outside /dev, /etc, /proc and /sys; give it a path of its own in config.json", root)
		}
		t.Setup.SharedRoot = root
		t.say("  Its sharedFileSystemPath %s becomes the shared root.", root)
	}
	root = cmp.Or(givenRoot, root)
	t.Setup.ClassRoots[name] = root
	t.say("  New volumes of %s are local PVs, to which a pod's fsGroup applies. They go to %s, in a directory for each namespace, unless their class has a nodePath.", name, root)
	for _, node := range t.Nodes {
		switch onNode := paths.OnNode(node.Name); {
		case paths.Shared != "", slices.Equal(onNode, []string{root}):
		case len(onNode) == 0:
			if class := t.classThatAllows(name, node); class != "" {
				return fmt.Errorf("its config.json gives node %s no path, and the agents would put volumes of class %s there; "+
					"recreate that class with allowedTopologies that leave the node out, which harms no volume, or give the node a path", node.Name, class)
			}
		default:
			t.say("  Not carried over: node %s has used %s for %s. Its volumes there stay, and its new ones all go to %s. To use another path, create a class with that nodePath.", node.Name, strings.Join(onNode, " or "), name, root)
		}
	}
	return nil
}

// classThatAllows returns a class whose volumes the agents could create on a node, or "". name is that of a class, or
// of a provisioner for all of its classes.
func (t *takeOver) classThatAllows(name string, node *v1.Node) string {
	hasAgent := node.Labels[v1.LabelOSStable] != "windows"
	for _, class := range t.Classes {
		isNamed := class.Name == name || class.Provisioner == name
		isTakenOver := slices.Contains(t.Setup.AlsoServe, class.Provisioner)
		if isNamed && isTakenOver && hasAgent && (volume.Node{Labels: node.Labels}).IsIn(class.AllowedTopologies) {
			return class.Name
		}
	}
	return ""
}

func (t *takeOver) addRoot(dir string) error {
	if slices.Contains(t.roots, dir) {
		return nil
	}
	roots, err := volume.CleanRoots(append(slices.Clone(t.roots), dir))
	if err == nil && manifest.CoversContainer(dir) {
		err = errors.New("it would cover a directory that the agent's container needs")
	} else if err == nil {
		err = (volume.Setup{SharedRoot: t.Setup.SharedRoot}).Check(roots)
	}
	if err != nil {
		return fmt.Errorf("its path %q cannot be a root (%w); take that path out of its config.json, or give another --root", dir, err)
	}
	t.roots = roots
	t.say("  Its path %s becomes a root, and is created on each node that lacks it.", dir)
	return nil
}

func (t *takeOver) describeVolumes(l localPath) {
	var adopted, hostPaths int
	for _, pv := range t.volumesOf(l) {
		if root := t.formerPathOf(pv); !t.isInRoots(pv) && (root == "" || t.addRoot(root) != nil) {
			t.say("  Not adopted: %s is in none of its paths. It keeps working, and its data stays when its claim is deleted, unless you add its path as a --root.", describePV(pv))
			continue
		}
		if adopted++; pv.Spec.HostPath != nil {
			hostPaths++
		}
	}
	t.say("  Adopted in place: %s. No data is copied, and no pod is restarted.", text.Count(adopted, "PV"))
	if hostPaths > 0 {
		t.say("  Of the type hostPath: %s. If the directory of such a PV is missing, as on a node without the storage, the kubelet still creates it empty. To replace its contents, stop its pods yourself: --restart-pods is refused.", text.Count(hostPaths, "PV"))
	}
}

// formerPathOf returns the path that a PV was made in, which config.json may no longer list, or "" if its directory's name does not tell.
func (t *takeOver) formerPathOf(pv *v1.PersistentVolume) string {
	parent, name := path.Split(volume.Dir(pv))
	class := t.Class(pv.Spec.StorageClassName)
	if pv.Spec.NodeAffinity != nil && (strings.HasPrefix(name, pv.Name+"_") || name == pv.Name && class != nil && class.Parameters["pathPattern"] == "") {
		return path.Clean(parent)
	}
	return ""
}

func (t *takeOver) describeClasses(l localPath) {
	node := volume.NodeNamed("any")
	node.Name, node.Roots, node.Setup = "", t.roots, t.Setup
	for _, class := range t.Classes {
		if class.Provisioner != l.provisioner {
			continue
		}
		switch err := volume.CheckClass(class, node); {
		case err == nil:
		case volume.AsProblem(err).Code == volume.CodeSettingIgnored:
			t.say("  Not carried over: %v", err)
		default:
			t.say("  New claims will be refused: %v", err)
		}
		if own := slices.DeleteFunc(slices.Clone(volume.ParameterNames), func(name string) bool { return name == "pathPattern" || class.Parameters[name] == "" }); len(own) > 0 {
			t.say("  Class %s has parameters that local-path-provisioner ignored, and that storage-provisioner acts on: %s.", class.Name, strings.Join(own, ", "))
		}
		if volume.HasOpaquePaths(class) {
			t.say("  With the pathPattern of class %s, a directory that has lost its PV must be renamed before it can be restored. "+
				"A volume whose directory is named like a namespace also keeps that namespace's new claims out of its root.", class.Name)
		}
		if mayRepeatPaths(class) {
			t.say("  Not carried over: with the pathPattern of class %s, a claim that was created again got the data left at its path. It will now start empty, and `restore` brings earlier data back.", class.Name)
		}
	}
}

func mayRepeatPaths(class *storagev1.StorageClass) bool {
	pattern := class.Parameters["pathPattern"]
	return pattern != "" && !strings.Contains(pattern, ".PVName")
}

func (t *takeOver) describeInstallation(l localPath) {
	instead := map[string]string{
		"setup":    "New directories have the mode 0777; a class's parameters mode, uid and gid change that, and the class sized limits a volume's size.",
		"teardown": "A deleted claim's data goes to the trash, and is deleted for good when the trash expires; --trash-retention, or the reclaim policy Retain, keeps it longer.",
	}
	for _, script := range l.config.CustomScripts() {
		t.say("  Not carried over: its custom %s script will no longer run. %s", script, instead[script])
	}
	if release := localpath.HelmRelease(l); release != "" {
		t.say("  It belongs to the Helm release %s. Give each `helm upgrade` the value replicaCount=0; `helm uninstall` would delete its class.", release)
	}
	t.say("  Its Deployment is scaled to zero, and `uninstall` scales it up again.")
}

// checkStaysStopped fails if something would start local-path-provisioner again. Nothing in the cluster shows that
// this has been changed, so the user confirms it by scaling the Deployment to zero.
func (s *state) checkStaysStopped() error {
	for _, l := range s.localPaths {
		if keeper := localpath.KeeperOf(l); keeper.Name != "" && l.replicas() > 0 {
			return fmt.Errorf("%s would start local-path-provisioner again, so nothing was changed; first %s, then confirm that with `%s`, and install again", keeper.Name, keeper.Cure, l.scaleCommand())
		}
	}
	return nil
}
