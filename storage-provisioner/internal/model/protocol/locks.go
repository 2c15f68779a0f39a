package protocol

import "strings"

// The locks.
const (
	LeaseName       = "storage-provisioner"        // among the addon's agents
	SharedLeaseName = "storage-provisioner-shared" // among the agents that have the shared root mounted
	EndpointsName   = "k8s.io-minikube-hostpath"   // shared with minikube's provisioner
)

// An agent's identity in a lock is one of these prefixes, its node's name, a slash and a hash of its first root.
const (
	AddonPrefix = "storage-provisioner-agent/" // under the addon
	StockPrefix = "storage-provisioner/"       // under minikube's stock rights
)

// AddonHolder returns the node of a lock's holder, if that is one of the addon's agents.
func AddonHolder(identity string) (node string, ok bool) { return nodeAfter(AddonPrefix, identity) }

// StockHolder is AddonHolder for an agent under minikube's stock rights.
func StockHolder(identity string) (node string, ok bool) { return nodeAfter(StockPrefix, identity) }

// IsOtherProvisioner reports whether a lock has a holder that is no agent of ours.
func IsOtherProvisioner(identity string) bool {
	return identity != "" && !strings.HasPrefix(identity, AddonPrefix) && !strings.HasPrefix(identity, StockPrefix)
}

func nodeAfter(prefix, identity string) (node string, ok bool) {
	if rest, ok := strings.CutPrefix(identity, prefix); ok {
		node, _, _ = strings.Cut(rest, "/")
		return node, true
	}
	return "", false
}
