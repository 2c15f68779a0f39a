package doctor

import (
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// refusal returns the Warning that an agent gives a claim which asks for something unsupported.
func refusal(t *testing.T, claim string) string {
	t.Helper()
	s := stateOf(t, list("claims", claim), list("classes", standard))
	return ourWarning(string(s.Claims[0].UID), "ProvisioningFailed", volume.CheckClaim(s.Claims[0], s.Classes[0]))
}

func TestExplanationsOfPendingClaims(t *testing.T) {
	const (
		block  = "storageClassName: standard, volumeMode: Block"
		gold   = "selector: {matchLabels: {tier: gold}}, storageClassName: "
		manual = `volumes: [{metadata: {name: small, labels: {tier: silver}},
			spec: {storageClassName: manual, capacity: {storage: 1Mi}}, status: {phase: Available}}]`
	)
	addon := func(cluster ...string) []string {
		return append(cluster, list("classes", standard), agentWith(plainDisk), bothNodes)
	}
	raw1, raw2, picky := pending("raw1", block), pending("raw2", block), pending("picky", gold+"standard")
	explanations{
		"no default class, and no claim yet": {
			[]string{list("classes", edit(standard, `"true"`, `"false"`)), agentWith(plainDisk)},
			"note no-default-class", nil,
		},
		"another namespace is not offered a retained PV": {
			addon(list("claims", pending("thief", `volumeName: hand, storageClassName: ""`)),
				`volumes: [{metadata: {name: hand}, status: {phase: Released},
				spec: {persistentVolumeReclaimPolicy: Retain, claimRef: {namespace: other, name: heir, uid: h}}}]`),
			"named-volume-taken", []string{"!claimRef"},
		},
		"an empty volume is no cure for a PV that is too small": {
			addon(manual,
				list("claims", pending("large", "storageClassName: manual, resources: {requests: {storage: 1Gi}}"))),
			"no-volume-fits", []string{"PV small", "1Mi", "!$ "},
		},
		"a selector that misses a PV": {
			addon(manual, list("claims", pending("static", gold+"manual"))),
			"no-volume-fits", []string{`selector "tier=gold"`, "labels {tier=silver}"},
		},
		"a selector in our class": {
			addon(list("claims", picky), list("events", refusal(t, picky))),
			"refused", []string{`selector "tier=gold", which matches no available PV`},
		},
		"two claims with one refusal": {
			addon(list("claims", raw1, raw2), list("events", refusal(t, raw1), refusal(t, raw2))), "refused",
			[]string{"volumeMode Block", "/raw1", "/raw2", "cure: Create the claim again with volumeMode Filesystem"},
		},
		"only the binding remains": {
			addon(list("claims", pending("queued", "storageClassName: standard")),
				`volumes: [{metadata: {name: pv, `+recent+
					`}, spec: {claimRef: {namespace: ns, name: queued, uid: queued}}}]`),
			"note not-bound-yet", []string{"/queued"},
		},
		"no pod yet": {[]string{waits, claim(old)}, "note waiting-for-pod", []string{"/data", "normal"}},
	}.check(t)
}

func TestExplanationsOfVolumes(t *testing.T) {
	addon := func(cluster ...string) []string {
		return append(cluster, list("classes", standard), agentWith(plainDisk), bothNodes)
	}
	released := edit(boundPV, "phase: Bound", "phase: Released")
	second := func(object string) string { return edit(object, "name: data, uid: u", "name: second, uid: u2") }
	explanations{
		"a retained PV": {
			addon(list("volumes", edit(released, "name: pv", "name: hand",
				"spec: {", "spec: {persistentVolumeReclaimPolicy: Retain, "))),
			"note volume-retained", []string{"hand"},
		},
		"a Released PV whose provisioner was removed": {
			addon(list("volumes", edit(released, "name: pv", "name: orphaned",
				volume.LocalProvisioner, "example.com/removed"))),
			"volume-released", []string{"orphaned", "example.com/removed"},
		},
		"a pod with volumes on two nodes": {
			addon(list("claims", boundClaim, edit(second(boundClaim), "volumeName: pv", "volumeName: pv2")),
				list("volumes", boundPV, edit(second(boundPV), "name: pv", "name: pv2", "n1", "n2")),
				list("pods", edit(appPod, "}}]", "}}, {name: w, persistentVolumeClaim: {claimName: second}}]"))),
			"volumes-on-different-nodes", []string{"/app", "data on n1", "second on n2"},
		},
		"a pod with the nodeName of another node": {
			addon(list("claims", boundClaim), list("volumes", boundPV),
				list("pods", edit(appPod, "spec: {", "spec: {nodeName: n2, "))),
			"pod-on-wrong-node", []string{"/app", "data on n1"},
		},
		"a deleted node": {
			addon(list("claims", boundClaim), list("volumes", edit(boundPV, "n1", "n3"))),
			"node-gone", []string{"/data", "PV pv"},
		},
	}.check(t)
}
