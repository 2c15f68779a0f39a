package doctor

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file finds what our classes and claims ask for and do not get. Each has the Warning SettingIgnored.

func ignoredSetting(err error, object string) findings {
	if err == nil {
		return nil
	}
	return reported("setting-ignored", volume.AsProblem(err)).evidence("The setting is on %s.", object).noteIf(true)
}

// checkClassSettings accepts a nil class.
func (d *diagnosis) checkClassSettings(class *storagev1.StorageClass, hasNodeAffinity bool) findings {
	if class == nil || !d.provisioner(class.Provisioner).ours {
		return nil
	}
	return ignoredSetting(volume.IgnoredInClass(class, hasNodeAffinity), "the class "+class.Name)
}

// checkSettings checks a Bound claim whose volume may be ours.
func (c *claimCheck) checkSettings() findings {
	found := ignoredSetting(volume.IgnoredInClaim(c.PersistentVolumeClaim), c.key)
	if c.pv == nil {
		return found // checkBoundByEvents reports the rest
	}
	found.add(c.checkAccessModes(), c.checkClassSettings(c.Class(c.pv.Class), c.pv.object.Spec.NodeAffinity != nil))
	if e := find(c.events, func(e *event) bool { return e.Code == volume.CodeNothingToReuse }); e != nil {
		found.add(reportedBy("nothing-to-reuse", e).noteIf(true))
	}
	return found
}

// checkAccessModes makes an access mode for several nodes a problem only once it blocks a pod.
func (c *claimCheck) checkAccessModes() findings {
	err := volume.SharedOnOneNode(c.Spec.AccessModes)
	if err == nil || len(c.Nodes) < 2 || c.pv.Shared {
		return nil
	}
	usable := c.pv.among(c.Nodes)
	found := reported("shared-on-one-node", volume.AsProblem(err)).evidence("%s is on one node.", c).noteIf(true)
	if len(usable) != 1 {
		return found
	}
	node := usable[0]
	inUse := slices.ContainsFunc(c.pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == node.Name })
	for _, pod := range c.pods {
		isElsewhere := isScheduled(pod) && pod.Spec.NodeName != node.Name
		if isElsewhere || isUnschedulable(pod) && (inUse || !placement.SelectsNode(pod, node)) {
			found = found.evidence("Pod %s cannot run on node %s.", pod, node).noteIf(false)
		}
	}
	return found
}

// unwritten returns how much more a directory volume may write. A volume that has not been measured counts as empty.
// The room of a sized volume is reserved, or is overcommitted on purpose.
func (pv *pvCheck) unwritten() int64 {
	if hasFigures := pv.watched && pv.disk.Size > 0 && pv.used.Known(); !hasFigures || pv.IsSized() {
		return 0
	}
	return volume.Bytes(pv.Capacity) - pv.used.Bytes
}

// checkOvercommit compares each root's free space with what its volumes have yet to write. Charts ask for far more than
// they use, so on a development cluster the requests normally exceed the disk.
func (d *diagnosis) checkOvercommit() (found findings) {
	byRoot := indexBy(filter(d.bound, func(c *claimCheck) bool { return c.pv.unwritten() > 0 }),
		func(c *claimCheck) string { return c.pv.disk.Root + " on node " + c.pv.agent.Node })
	for root, claims := range text.InOrder(byRoot) {
		var total int64
		for _, c := range claims {
			total = volume.AddBytes(total, c.pv.unwritten())
		}
		if free := claims[0].pv.disk.Free; total > free {
			found.add(note("overcommitted", "The claims request more space than is free in %s.", root).
				evidence("The volumes in that root may write %s more, but only %s is free.",
					text.Bytes(total), text.Bytes(free)).
				cure("This is normal on a development cluster. " + volume.OvercommitCure).forClaims(claims))
		}
	}
	return found
}
