package doctor

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The reasons of Kubernetes' own events.
const (
	reasonFailedBinding  = "FailedBinding"
	reasonFailedMount    = "FailedMount"
	reasonFailedMap      = "FailedMapVolume"
	reasonFailedSandbox  = "FailedCreatePodSandBox"
	reasonVolumeMismatch = "VolumeMismatch"
	reasonWaitForPod     = "WaitForFirstConsumer"
	reasonWaitForNode    = "WaitForPodScheduled"
)

var pvName = regexp.MustCompile(`pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// event is an Event with what doctor reads from it.
type event struct {
	*v1.Event
	volume.Problem // only our Warnings have a code other than CodeUnknown

	text string // the trimmed message
	seen time.Time
	when string // such as "5m ago", or "6 times in 12m, most recently 1m ago"
}

// history is a list of events, with the newest first.
type history []*event

func readEvents(s *cluster.State) (all history) {
	for _, object := range slices.Backward(s.Events) {
		first := cmp.Or(object.FirstTimestamp.Time, object.EventTime.Time, object.CreationTimestamp.Time)
		e := &event{
			Event: object, Problem: kube.ProblemOf(object), text: trim(object.Message),
			seen: cmp.Or(object.LastTimestamp.Time, first),
		}
		if e.Series != nil { // the newer events API wrote it
			e.seen = e.Series.LastObservedTime.Time
		}
		if e.when = s.Age(e.seen) + " ago"; e.Count > 1 {
			e.when = sprintf("%d times in %s, most recently %s", e.Count, s.Age(first), e.when)
		}
		if e.Code != volume.CodeUnknown { // the text ends with our cure
			e.text = s.ForInstaller(e.text)
		}
		all = append(all, e)
	}
	slices.SortStableFunc(all, func(a, b *event) int { return b.seen.Compare(a.seen) })
	return all
}

// trim limits the length of an event's text.
func trim(message string) string { return fmt.Sprintf("%.1000s", strings.TrimSpace(message)) }

// withReason leaves out the PV controller's Warning about a missing class, which remains for an hour after the class
// is created.
func (h history) withReason(reasons ...string) history {
	return filter(h, func(e *event) bool { return slices.Contains(reasons, e.Reason) && !e.saysClassIsMissing() })
}

// latest returns nil if no event has one of the reasons.
func (h history) latest(reasons ...string) *event { return cmp.Or(h.withReason(reasons...)...) }

func (e *event) isFromKubernetes() bool { return e.Source.Component == cluster.PVController }

func (e *event) saysClassIsMissing() bool {
	return e.isFromKubernetes() && strings.HasPrefix(e.Message, "storageclass.")
}

// subject names the event's object.
func (e *event) subject() string {
	object := e.InvolvedObject
	return object.Kind + " " + path.Join(object.Namespace, object.Name)
}

// quoting adds an event as evidence, unless the event is nil.
func (all findings) quoting(e *event) findings {
	if e == nil {
		return all
	}
	return all.evidence("%s got the event %s %s: %s", e.subject(), e.Reason, e.when, e.text)
}

// pastWarnings has the IDs for those of our Warnings that report one moment, so that only their events can show them.
var pastWarnings = map[string]string{
	kube.ReasonPurgedEarly: "trash-purged-early", kube.ReasonRestrictedNode: "restricted-node",
}

// checkPastWarning returns a note for such a Warning, unless its claim is gone.
func (d *diagnosis) checkPastWarning(e *event) findings {
	id, object := pastWarnings[e.Reason], e.InvolvedObject
	if id == "" {
		return nil
	}
	found := note(id, "storage-provisioner has sent the Warning %s.", e.Reason).
		quoting(e).cure("%s", e.Cure)
	if object.Namespace == "" {
		return found.forPV(object.Name, "")
	} else if c := d.claims[object.Namespace+"/"+object.Name]; c != nil && c.UID == object.UID {
		return found.forClaim(c.key)
	}
	return nil
}

// reportedBy takes the cause and the cure from one of our Warnings.
func reportedBy(id string, e *event) findings {
	return reported(id, e.Problem).evidence("%s got the Warning %s %s.", e.subject(), e.Reason, e.when)
}
