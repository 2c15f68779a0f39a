package cluster

import (
	"time"

	v1 "k8s.io/api/core/v1"
)

// PVController is the source of the events that Kubernetes records while it binds a claim.
const PVController = "persistentvolume-controller"

// LastSeen returns when an event last occurred, whichever of the two events APIs wrote it.
func LastSeen(event *v1.Event) time.Time {
	switch {
	case event.Series != nil:
		return event.Series.LastObservedTime.Time
	case !event.LastTimestamp.IsZero():
		return event.LastTimestamp.Time
	}
	return FirstSeen(event)
}

// FirstSeen returns when an event first occurred.
func FirstSeen(event *v1.Event) time.Time {
	switch {
	case !event.FirstTimestamp.IsZero():
		return event.FirstTimestamp.Time
	case !event.EventTime.IsZero():
		return event.EventTime.Time
	}
	return event.CreationTimestamp.Time
}
