package doctor

import (
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestVolumeSnapshots(t *testing.T) {
	const id = "snapshot-not-ready"
	ofData := `snapshots: [{metadata: {namespace: ns, name: s, uid: s, ` + old + `},
		spec: {source: {persistentVolumeClaimName: data}}, status: {}}]`
	base, off := list("classes", standard)+", "+bothNodes, agentWith(plainDisk)
	on := edit(off, "state: serving", `state: serving, setup: '{"volumeSnapshots":true}'`)
	ours, failed := list("claims", boundClaim)+", "+
		list("volumes", boundPV), edit(ofData, "status: {}", "status: {error: {message: Theirs.}}")
	warning := list("events", ourWarning(
		"s", kube.ReasonProvisioningFailed, volume.Problemf("Some", "A cause.").WithCure("A cure.")))
	explanations{
		"ready": {[]string{base, ours, on, edit(ofData, "status: {}", "status: {readyToUse: true}")},
			"", nil},
		"without the flag": {[]string{base, ours, off, ofData}, id,
			[]string{"$ storage-provisioner install --volume-snapshots"}},
		"without the CRDs": {[]string{base, on, "lacksSnapshotAPI: true"}, "snapshot-api-missing",
			[]string{"$ kubectl apply -k"}},
		"without a source": {[]string{base, on, ofData}, id, []string{"source claim, ns/data"}},
		"our Warning outranks the controller's error": {[]string{base, ours, on, failed, warning}, id,
			[]string{"cure: A cure.", "!Theirs."}},
		"another driver's volume": {
			[]string{base, edit(ours, volume.LocalProvisioner, "example.com/csi"), on, failed}, "", nil,
		},
		"a cluster that does not use ours": {[]string{base, off, failed}, "", nil},
		"a finalizer that is left": {
			[]string{base, off, edit(ofData, "uid: s", "uid: s, finalizers: ["+volume.Finalizer+"]")}, id,
			[]string{"cannot be deleted"},
		},
	}.check(t)
}
