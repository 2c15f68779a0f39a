package doctor

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	idUnderWay = "under-way"

	askAdministrator = "Ask an administrator to run doctor, or to bind the ClusterRole and the Role named " +
		protocol.ViewRole + " to you."

	// maxCloneEventGap is longer than the interval between an agent's Cloning events.
	maxCloneEventGap = 6 * time.Minute
)

var inProgress = note(idUnderWay,
	"Kubernetes or the provisioner has only just started on this, and doctor sees nothing that blocks it.").
	cure("Run doctor again in half a minute.")

// causeUnknown is for a Pending claim that no check explains.
func (c *claimCheck) causeUnknown() findings {
	return problem("cause-unknown", "The claim is Pending, and nothing that doctor can see says why.").
		evidence("%s has been Pending for %s.", c, c.ageOf(c)).
		cure(
			"Check that kube-controller-manager is running, and that any PV which the claim names exists. If doctor could not list everything, it may have missed the cause. " +
				askAdministrator)
}

// claimCheck is a claim, with what the cluster says about it.
type claimCheck struct {
	*diagnosis
	*v1.PersistentVolumeClaim

	key          string
	selectedNode string
	pods         []*v1.Pod // those that have neither finished nor been deleted
	events       history
	failure      *event   // the latest ProvisioningFailed event, or nil
	pv           *pvCheck // the PV that the claim names, or nil

	// If the class is missing or unseen, this has only its name and the provisioner that Kubernetes copied to the
	// claim.
	class *storagev1.StorageClass
}

func (d *diagnosis) newClaimCheck(claim *v1.PersistentVolumeClaim) *claimCheck {
	key, events := cluster.Key(claim), d.eventsOf[claim.UID]
	className, _ := volume.ClassOf(claim)
	return &claimCheck{
		diagnosis: d, PersistentVolumeClaim: claim, key: key, selectedNode: claim.Annotations[volume.AnnSelectedNode],
		pods: filter(d.PodsByClaim[key], func(pod *v1.Pod) bool {
			return !placement.Finished(pod) && pod.DeletionTimestamp == nil
		}),
		events: events, failure: events.latest(kube.ReasonProvisioningFailed),
		pv: d.newPVCheck(d.PVsByName[claim.Spec.VolumeName]),
		class: cmp.Or(d.Class(className), &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: className}, Provisioner: claim.Annotations[volume.AnnProvisioner],
		}),
	}
}

func (d *diagnosis) checkClaim(claim *v1.PersistentVolumeClaim) findings {
	c := d.claims[cluster.Key(claim)]
	found := c.withSelector(c.checkBinding())
	if c.isBound() {
		found.add(each(c.pods, c.checkMount))
	}
	return found.forClaim(c.key)
}

func (c *claimCheck) isBound() bool { return c.Status.Phase == v1.ClaimBound }

// checkBinding goes through the steps by which Kubernetes binds a claim, and reports the first step that fails.
func (c *claimCheck) checkBinding() findings {
	created := find(c.PVsByClaim[c.key], func(pv *volume.PV) bool {
		return pv.Claim.UID == c.UID && cmp.Or(c.Spec.VolumeName, pv.Name) == pv.Name
	})
	// We send a clone or a restored volume to the node of its data, without waiting for the scheduler.
	goesToData := c.Setup.Serves(c.class.Provisioner) && volume.HasOrigin(c.PersistentVolumeClaim)
	switch className, namesClass := volume.ClassOf(c.PersistentVolumeClaim); {
	case c.DeletionTimestamp != nil:
		return c.checkTerminating()
	case c.isBound():
		return c.checkBound()
	case c.Status.Phase == v1.ClaimLost:
		return c.checkLost()
	case created != nil:
		return problem("not-bound-yet", "The claim's PV exists, but Kubernetes has not bound the claim to the PV yet.").
			evidence("PV %s was created for %s.", created.Name, c).
			cure("Wait. Binding can take minutes when many claims are created at once. If no claim gets bound, check that kube-controller-manager is running.").
			noteIf(c.isWithin(backlogGracePeriod, created.Created) || c.isNew(c))
	case c.Spec.VolumeName != "":
		return c.checkNamedVolume()
	case volume.WaitsForPod(c.class) && c.selectedNode == "" && !goesToData:
		return c.checkWaitForPod()
	case c.isNew(c) && c.hasMatchingPV():
		return inProgress
	case namesClass && className == "":
		return c.needsStaticPV(problem("empty-class-name",
			`The claim has storageClassName "", so it can bind only to an existing PV that has no class. No provisioner will create a volume for the claim.`))
	case !c.seesClasses:
		return c.checkPendingByEvents()
	case !namesClass:
		return c.checkUnsetClass()
	case c.Class(className) == nil:
		return c.checkMissingClass()
	}
	return c.checkProvisioning()
}

// checkProvisioning checks a Pending claim that the provisioner should be working on by now.
func (c *claimCheck) checkProvisioning() findings {
	if c.class.Provisioner == staticProvisioner {
		return c.checkStaticClass()
	}
	p, failure := c.provisioner(c.class.Provisioner),
		c.events.latest(kube.ReasonProvisioningFailed, kube.ReasonRootUnresponsive)
	if found := first(
		c.checkPopulator(),
		p.checkHelperPod(volume.NameForUID(c.UID), c.CreationTimestamp.Time, failure),
		p.faultsOn(c.selectedNode),
		c.checkRoom(),
	); found != nil {
		return found
	}
	latest := c.events.latest(kube.ReasonCloning, kube.ReasonProvisioningFailed)
	isCloning := latest != nil && latest.Reason == kube.ReasonCloning && c.isWithin(maxCloneEventGap, latest.seen)
	switch {
	case isCloning && p.state != Down:
		return note("cloning", "The claim is a clone, and its data is being copied.").
			quoting(latest).cure("No action is needed. The claim is bound when the copy is complete.")
	case failure == nil, p.state == Down && p.ours: // an agent that has stopped matters more than its last Warning
		return c.explainSilence(p)
	case failure.isFromKubernetes(): // Kubernetes has no built-in provisioner of that name
		return c.orMisspelt(p.failing(failure), c.class)
	case failure.Code == volume.CodeNoRoom && c.selectedNode == "" && !c.seesClasses: // checkRoom needs the class
		return reportedBy(idNoRoom, failure)
	}
	return p.failing(failure)
}

// explainSilence is for a provisioner that has neither created a PV nor reported an error.
func (c *claimCheck) explainSilence(p *provisioner) findings {
	started := c.events.latest(kube.ReasonProvisioning)
	// Another provisioner that has started on the claim exists, although doctor cannot find it.
	isAbsent := p.suspected.is(idNoProvisioner) && (started == nil || c.Setup.Serves(p.name))
	switch since := c.waitingSince(); {
	case isAbsent, p.suspected.is(idInTreeRemoved):
		return c.orUseClass(c.orMisspelt(p.suspected, c.class), c.recommendClass(c.PersistentVolumeClaim))
	case p.suspected != nil && !p.suspected.is(idNoProvisioner):
		return p.suspected
	case c.isRecent(since), p.isBusy && c.isWithin(backlogGracePeriod, since):
		return inProgress
	}
	return c.orMisspelt(problem("provisioner-silent",
		"The provisioner %s has not created a volume, and doctor sees no error from the provisioner.", p.name).
		evidence("%s has been Pending for %s.", c, c.ageOf(c)).quoting(started).
		cure("%s If the claim has no events at all, check that kube-controller-manager is running.", p.logAdvice()),
		c.class)
}

// waitingSince returns when a claim began to wait for its provisioner, which may be when a pod chose its node.
func (c *claimCheck) waitingSince() time.Time {
	if c.pods != nil && c.selectedNode+c.pods[0].Spec.NodeName != "" {
		return later(c.CreationTimestamp.Time, c.pods[0].CreationTimestamp.Time)
	}
	return c.CreationTimestamp.Time
}

func later(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// checkPopulator reports a claim that its provisioner rightly leaves alone.
func (c *claimCheck) checkPopulator() findings {
	source := volume.PopulatorSource(c.PersistentVolumeClaim)
	if source == nil {
		return nil
	}
	// Kubernetes' volume-data-source-validator sends this Warning for a kind that no populator has registered.
	unknownKind := c.events.latest("UnrecognizedDataSourceKind")
	return problem("waiting-for-populator",
		"The claim is waiting for the volume populator of the kind %s. The populator fills a temporary claim, and then binds that claim's PV to this claim.",
		text.Quote(source.Kind+"."+ptr.Deref(source.APIGroup, ""))).
		evidence("%s has the data source %s.", c, text.Quote(source.Name)).
		quoting(unknownKind).noteIf(unknownKind == nil).
		cure("If the claim stays Pending, check that a populator for that kind is installed and that the data source exists. Or recreate the claim without spec.dataSourceRef.")
}

// checkWaitForPod checks a claim that has a WaitForFirstConsumer class and no selected node.
func (c *claimCheck) checkWaitForPod() findings {
	if found := c.checkRoom(); found != nil || c.pods == nil {
		return first(found, note("waiting-for-pod",
			"The claim is waiting for a pod to use it. That is normal, because its class creates the volume on the node where the pod will run.").
			evidence("The class %s has volumeBindingMode WaitForFirstConsumer, and doctor sees no pod that uses the claim.",
				c.class).
			quoting(c.failure).cure("Create a pod that uses the claim."))
	}
	if pod := find(c.pods, isScheduled); pod != nil {
		return c.checkSchedulerBypassed(pod)
	}
	podFailure := placement.FailureOf(c.pods[0])
	// If the scheduler misses capacity and doctor has no offers, the provisioner's state or its Warning says why.
	lacksOffers := strings.Contains(podFailure.Detail, lacksStorage) && c.offers(c.class) == nil
	// After each failure a provisioner removes the selected node, so that the scheduler chooses again.
	hasFailed := c.failure != nil && (podFailure.Kind != placement.Unschedulable || lacksOffers && !c.seesClasses)
	lacksStaticPV := c.class.Provisioner == staticProvisioner && !c.hasMatchingPV()
	if hasFailed || lacksStaticPV || lacksOffers && volume.IsSized(c.class) {
		return c.checkProvisioning()
	}
	return first(each(c.pods, c.checkUnscheduled), inProgress)
}

func (d *diagnosis) checkUnscheduled(pod *v1.Pod) findings {
	const needsPod = "The claim gets its volume only after its pod is scheduled, and "
	switch failure := placement.FailureOf(pod); {
	case failure.Kind == placement.Unschedulable:
		return d.cureScheduling(problem("pod-unschedulable", needsPod+"no node can run the pod."), pod, d.Nodes).
			evidence("Pod %s: %s", pod, failure.Detail)
	case len(pod.Spec.SchedulingGates) > 0, !isScheduled(pod) && !d.isNew(pod):
		return problem("pod-not-scheduled", needsPod+"no scheduler has handled the pod.").
			evidence("Pod %s has waited %s for the scheduler %s.",
				pod, d.ageOf(pod), text.Quote(pod.Spec.SchedulerName)).
			cure("If the pod has spec.schedulingGates, find out why their controller has not removed them. Otherwise start that scheduler, or recreate the pod with another schedulerName.")
	}
	return nil
}

func (c *claimCheck) checkSchedulerBypassed(pod *v1.Pod) findings {
	p, node := c.provisioner(c.class.Provisioner), pod.Spec.NodeName
	// The addon's leader selects the node in place of the scheduler. A class that is unseen may be the addon's.
	mayBeAddon := !c.seesClasses && (c.failure != nil || c.isRecent(c.waitingSince()))
	if mayBeAddon || p.addon && c.checkPopulator() == nil {
		return first(p.faultsOn(node), c.checkProvisioning())
	}
	found := problem("pod-bypasses-scheduler",
		"The claim gets its volume only after the scheduler chooses a node. The pod has a nodeName, so the scheduler never handles the pod.").
		evidence("Pod %s has nodeName %s.", pod, node).
		cure("Recreate the pod with a nodeSelector on kubernetes.io/hostname instead of nodeName.")
	lacksAgent := p.ours && !slices.ContainsFunc(p.servers, func(s Server) bool { return s.Node == node })
	if c.NodesByName[node] == nil || p.state == Static || lacksAgent {
		return found
	}
	return found.orElse("Annotate the claim with the node's name, as the scheduler would.").
		run(c.kubectlOn("annotate", "pvc", c, volume.AnnSelectedNode+"="+node))
}
