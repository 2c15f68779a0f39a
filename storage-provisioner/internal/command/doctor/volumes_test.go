package doctor

import (
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestExplanationsOfDataThatAnAgentKeeps(t *testing.T) {
	cluster := func(claim, pv, inventory string) []string {
		return []string{
			list("classes", standard), bothNodes, list("claims", claim), list("volumes", pv),
			agentWith(plainDisk + "," + inventory),
		}
	}
	const (
		held    = `"leftovers":[{"volume":"pv","heldByPV":true}],`
		oldCopy = `"leftovers":[{"volume":"copy","namespace":"ns","heldFor":"pv","deleted":"2030-01-01T11:00:00Z",` +
			`"superseded":{"volume":"pv"}}]`
	)
	lost := edit(boundClaim, "phase: Bound", "phase: Lost")
	released := edit(boundPV, "phase: Bound", "phase: Released", "uid: u", "uid: earlier")
	retained := edit(released, "spec: {", "spec: {persistentVolumeReclaimPolicy: Retain, ")
	explanations{
		"a conflict whose own data is in the trash": {
			cluster(boundClaim, boundPV, held+`"volumes":{"pv":{"warning":"VolumeConflict"}}`),
			"volume-conflict", []string{"ns/data", "restore pv --name NAME"},
		},
		"data that cannot leave the trash": {
			cluster(boundClaim, boundPV, held+`"volumes":{"pv":{"problem":"missing","warning":"DirectoryMissing"}}`),
			"data-in-trash", []string{"ns/data", "describe pvc/data"},
		},
		"the old copy of a move": {
			cluster(boundClaim, edit(boundPV, "n1", "n2"), oldCopy),
			"note old-copy-held", []string{"$ storage-provisioner restore copy -n ns --name copy"},
		},
		"a lost claim whose data is in the trash": {
			cluster(lost, "", `"leftovers":[{"volume":"pv","namespace":"ns","lostClaim":"data"}]`),
			"claim-lost", []string{"$ storage-provisioner restore data -n ns"},
		},
		"the data of another namespace is not offered": {
			cluster(lost, "", `"leftovers":[{"volume":"pv","namespace":"other","lostClaim":"data"}]`),
			"claim-lost", []string{"!$ "},
		},
		"a lost claim whose PV is retained": {
			cluster(lost, retained, `"volumes":{}`),
			"claim-lost", []string{`"value":"earlier"`, `"namespace":"ns","name":"data","uid":"u"`},
		},
	}.check(t)
}

func TestAFailedMountInTheSharedRootIsBlamedOnTheNode(t *testing.T) {
	const message = `MountVolume.NewMounter initialization failed for volume "pv" : path "/r/ns/data" does not exist`
	report := agentWith(`"disks":[{"root":"/r","rootID":"id","shared":true}],"volumes":{"pv":{"bytes":0}}`)
	s := stateOf(t, list("classes", standard), bothNodes, list("claims", boundClaim),
		list("volumes", edit(boundPV, "annotations: {", "annotations: {"+volume.AnnShared+": x, ", "[n1]", "[n1, n2]")),
		list("pods", edit(appPod, "spec: {", "spec: {nodeName: n2, ")),
		list("events", eventOn("p", "kubelet", "FailedMount", message)),
		report, "unseen: [{resource: leases}]")
	if got := ids(Diagnose(s, Options{})); got != "shared-root-unusable" {
		t.Fatalf("got %q", got)
	}
}
