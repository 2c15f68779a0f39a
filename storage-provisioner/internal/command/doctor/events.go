package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// events indexes the cluster's events. Each list is sorted from oldest to newest.
type events struct {
	byObject   map[types.UID][]*v1.Event
	byHelperPV map[string][]*v1.Event // the events of helper pods, by the PV in the pod's name
	hosts      map[string]string      // by provisioner: the hostname in its latest event
}

func indexEvents(all []*v1.Event) events {
	index := events{map[types.UID][]*v1.Event{}, map[string][]*v1.Event{}, map[string]string{}}
	for _, event := range slices.SortedStableFunc(slices.Values(all), func(a, b *v1.Event) int { return cluster.LastSeen(a).Compare(cluster.LastSeen(b)) }) {
		object := event.InvolvedObject
		index.byObject[object.UID] = append(index.byObject[object.UID], event)
		if pv := pvName.FindString(object.Name); object.Kind == "Pod" && pv != "" {
			index.byHelperPV[pv] = append(index.byHelperPV[pv], event)
		}
		// The provisioner library sets an event's source to NAME_HOSTNAME_UUID.
		if parts := strings.Split(event.Source.Component, "_"); len(parts) == 3 {
			index.hosts[parts[0]] = parts[1]
		}
	}
	return index
}

// withReason returns an object's events that have one of the reasons.
func (x events) withReason(object types.UID, reasons ...string) []*v1.Event {
	return slices.DeleteFunc(slices.Clone(x.byObject[object]), func(event *v1.Event) bool {
		// The PV controller's warning about a missing class remains for an hour after the class is created.
		return !slices.Contains(reasons, event.Reason) || saysClassIsMissing(event)
	})
}

func saysClassIsMissing(event *v1.Event) bool {
	return event.Source.Component == cluster.PVController && strings.HasPrefix(event.Message, "storageclass.")
}

// quoteEvent returns an event as evidence about subject.
func (d *diagnosis) quoteEvent(subject string, event *v1.Event) []string {
	return evidencef("%s got the event %s %s ago: %s", subject, event.Reason, d.Age(cluster.LastSeen(event)), messageOf(event))
}

func last(events []*v1.Event) *v1.Event {
	if len(events) == 0 {
		return nil
	}
	return events[len(events)-1]
}

var libraryPrefix = regexp.MustCompile(`^failed to provision volume with StorageClass "[^"]*": `)

func messageOf(event *v1.Event) string { return trimMessage(event.Message) }

// trimMessage removes the provisioner library's prefix from an event's text, and limits its length.
func trimMessage(message string) string {
	return fmt.Sprintf("%.1000s", strings.TrimSpace(libraryPrefix.ReplaceAllString(message, "")))
}

// genericCure is for a problem that was reported without a cure, as an older agent does.
const genericCure = "Fix that cause. The agent retries automatically."

// problemOf returns the cause and the cure that one of our Warning events carries.
func problemOf(event *v1.Event) volume.Problem {
	problem := kube.ProblemOf(event)
	problem.Cause, problem.Cure = trimMessage(problem.Cause), cmp.Or(trimMessage(problem.Cure), genericCure)
	return problem
}

// describeFrequency says how often the events occurred, and over what time.
func (d *diagnosis) describeFrequency(events []*v1.Event) string {
	var count int32
	first := d.Now
	for _, event := range events {
		if count += max(event.Count, 1); cluster.FirstSeen(event).Before(first) {
			first = cluster.FirstSeen(event)
		}
	}
	if count == 1 {
		return "once, " + d.Age(first) + " ago"
	}
	return fmt.Sprintf("%d times in %s, most recently %s ago", count, d.Age(first), d.Age(cluster.LastSeen(last(events))))
}

// maskObjectNames replaces claim and PV names in a message, so that the same error on many claims becomes one finding.
func maskObjectNames(message string, object v1.ObjectReference) string {
	if object.Namespace != "" {
		message = strings.NewReplacer(object.Namespace+"/"+object.Name, "CLAIM", `"`+object.Name+`"`, "CLAIM").Replace(message)
	}
	return fmt.Sprintf("%.300s", pvName.ReplaceAllString(message, "PV"))
}
