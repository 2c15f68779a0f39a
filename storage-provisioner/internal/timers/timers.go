// Package timers has the periods and waits that the end-to-end tests would otherwise sit through. A build with the
// tag testbuild halves them, and cuts NodeGrace to a few seconds.
//
// A timer that depends on another program's timing, or that covers a short piece of real work, stays with its code.
package timers

import "time"

// TestSpeedup is how many times faster the timers run in a test build. A busy machine misses shorter deadlines.
const TestSpeedup = 2

// The periodic work of an agent.
const (
	// Check is how often an agent at rest looks at its roots. With Unresponsive, it finds a hung root in 30 seconds.
	Check = 10 * second
	// QuickCheck takes its place while there is trouble, and for the mounts of the shared root and of sized volumes.
	QuickCheck = 2 * second
	// Recheck is how soon a warning's cause is looked at again, if a change on the disk can end it.
	Recheck = 5 * second
	// IdleMeterRest is the least time between two measurements of a volume that no pod uses.
	IdleMeterRest = 10 * minute
	// MountRetry is long because each attempt to mount a damaged image writes to the kernel's log.
	MountRetry = 10 * second
	// SlowestRetry limits the back-off of a work queue.
	SlowestRetry = 10 * second
	// SlowestRightsCheck limits the calls of an agent that is waiting for a right or for its node.
	SlowestRightsCheck = 5 * second
	// ProbeWait is how long the readiness probe waits for the agent. The kubelet allows it five seconds.
	ProbeWait = 3 * second
	// Unresponsive is how long a call may run before its disk counts as hung. A sync on a busy disk can take seconds.
	Unresponsive = 15 * second
)

// UntilCheck returns the wait for the first check that is more than atLeast away. All periodic work keeps to these
// times, because waking the process costs more than most of that work.
func UntilCheck(atLeast time.Duration) time.Duration {
	return time.Until(time.Now().Add(atLeast).Truncate(Check).Add(Check))
}

// NextCheck is UntilCheck for a loop that looks more often while there is trouble.
func NextCheck(hasTrouble bool) time.Duration {
	if hasTrouble {
		return QuickCheck
	}
	return UntilCheck(0)
}

// The locks.
const (
	// LockRenewal is how often a lock's holder writes the lock. minikube's provisioner waits for only 15 seconds.
	LockRenewal = 9 * second
	// LockRetry lies between two attempts to acquire or renew a lock, and is the least time between two renewals.
	LockRetry = 2 * second
	// LeaseDuration is how long the other agents wait for a renewal.
	LeaseDuration = 20 * second
	// LeaseRenewDeadline is how long a holder that cannot renew its Lease goes on working.
	LeaseRenewDeadline = 16 * second
	// LockRequest limits a call about a lock. client-go sets no limit, and would hang on a dead connection.
	LockRequest = 5 * second
	// LockSlack is added to a lease by the commands, for a change of leader and for a holder whose clock is behind.
	LockSlack = 5 * second
)

// The leader's waits for agents and nodes.
const (
	// ProbeAfter is how long work may stay undone before its agent is probed.
	ProbeAfter = 3 * second
	// ProbeTimeout is how long an agent has to answer a probe.
	ProbeTimeout = 5 * second
	// MinProbePeriod lies between two probes of an agent for undone work.
	MinProbePeriod = 15 * second
	// AgentGrace is how long a claim waits for an agent to start or restart, before it goes to another node.
	AgentGrace = 15 * second
	// ManagerGrace is longer than the Lease of the shared root, so that a change of manager causes no warning.
	ManagerGrace = LeaseDuration + LockSlack
	// SearchTimeout is how long a search waits for an agent that may have the data and does not answer.
	SearchTimeout = 45 * second
	// NodeGrace lets a deleted node register again, as each worker does when minikube restarts. The node then
	// reclaims its own data, which would otherwise become an orphan.
	NodeGrace = 2 * minute
)

// The commands' waits.
const (
	// PodFaultGrace covers the kubelet's second attempt to start a new pod, which comes within 15 seconds.
	PodFaultGrace = 20 * second
	// PodKillDelay is how long a kubelet may take, after a pod's grace period, to kill the pod and report that.
	PodKillDelay = 10 * second
	// FirstReport is how long an agent that has just started is given to publish its inventory.
	FirstReport = 15 * second
)
