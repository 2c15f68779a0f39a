package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const binder = "persistentvolume-controller"

// events has each list in order of time.
type events struct {
	byObject map[types.UID][]*v1.Event
	byHelper map[string][]*v1.Event // on pods that are named after a PV, by that PV
	hosts    map[string]string      // where each provisioner last spoke from
}

func indexEvents(all []*v1.Event) events {
	index := events{map[types.UID][]*v1.Event{}, map[string][]*v1.Event{}, map[string]string{}}
	for _, event := range slices.SortedStableFunc(slices.Values(all), func(a, b *v1.Event) int { return lastSeen(a).Compare(lastSeen(b)) }) {
		object := event.InvolvedObject
		index.byObject[object.UID] = append(index.byObject[object.UID], event)
		if pv := pvInName(object.Name); object.Kind == "Pod" && pv != "" {
			index.byHelper[pv] = append(index.byHelper[pv], event)
		}
		// The library that most provisioners use signs as name_host_uuid.
		if parts := strings.Split(event.Source.Component, "_"); len(parts) == 3 {
			index.hosts[parts[0]] = parts[1]
		}
	}
	return index
}

func lastSeen(event *v1.Event) time.Time {
	switch {
	case event.Series != nil:
		return event.Series.LastObservedTime.Time
	case !event.LastTimestamp.IsZero():
		return event.LastTimestamp.Time
	}
	return firstSeen(event)
}

func firstSeen(event *v1.Event) time.Time {
	switch {
	case !event.FirstTimestamp.IsZero():
		return event.FirstTimestamp.Time
	case !event.EventTime.IsZero():
		return event.EventTime.Time
	}
	return event.CreationTimestamp.Time
}

// with returns an object's events that have one of the reasons.
func (x events) with(object types.UID, reasons ...string) []*v1.Event {
	return slices.DeleteFunc(slices.Clone(x.byObject[object]), func(event *v1.Event) bool {
		// The binder's complaint of a missing class stays for an hour after the class is made.
		return !slices.Contains(reasons, event.Reason) || event.Source.Component == binder && strings.HasPrefix(event.Message, "storageclass.")
	})
}

func last(events []*v1.Event) *v1.Event {
	if len(events) == 0 {
		return nil
	}
	return events[len(events)-1]
}

var libraryPrefix = regexp.MustCompile(`^failed to provision volume with StorageClass "[^"]*": `)

func messageOf(event *v1.Event) string {
	return fmt.Sprintf("%.1000s", strings.TrimSpace(libraryPrefix.ReplaceAllString(event.Message, "")))
}

// history says how often and for how long some events have come.
func (e *exam) history(events []*v1.Event) string {
	var count int32
	first := e.Now
	for _, event := range events {
		if count += max(event.Count, 1); firstSeen(event).Before(first) {
			first = firstSeen(event)
		}
	}
	if count == 1 {
		return "once, " + e.Age(first) + " ago"
	}
	return fmt.Sprintf("%d times in %s, last %s ago", count, e.Age(first), e.Age(lastSeen(last(events))))
}

var sentenceEnd = regexp.MustCompile("\\. [A-Z`]")

// causeAndCure splits one of our own messages, whose first sentence is the cause.
func causeAndCure(message string) (cause, cure string) {
	if at := sentenceEnd.FindStringIndex(message); at != nil {
		return message[:at[0]+1], strings.TrimSuffix(message[at[0]+2:], ".") + "."
	}
	return message, "Put that right; it is tried again by itself."
}
