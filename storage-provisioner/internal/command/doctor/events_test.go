package doctor

import "testing"

func TestCauseAndCureComeFromFieldsAndNeverFromWording(t *testing.T) {
	const (
		ourClass = `classes: [{metadata: {name: c}, provisioner: k8s.io/minikube-hostpath}]`
		ourLock  = `locks: [{resource: endpoints, namespace: kube-system, name: k8s.io-minikube-hostpath, holder: storage-provisioner/n1/x, renewed: "2030-01-01T12:00:00Z"}]`
		parts    = `metadata: {annotations: {storage-provisioner/code: RootFull, storage-provisioner/cause: "One. Two.", storage-provisioner/cure: Three.}}, `
		growing  = `claims: [{metadata: {namespace: ns, name: data, uid: u}, spec: {resources: {requests: {storage: 2Gi}}}, status: {phase: Bound, capacity: {storage: 1Gi}}}]`
	)
	event := func(reason, metadata string) string {
		return `events: [{` + metadata + `involvedObject: {uid: u}, reason: ` + reason +
			`, message: 'Whole. Message.'}]`
	}
	disk := func(fields string) string {
		return `reports: [{data: {node: n1, state: serving, roots: '[{"path":"/r"}]', inventory: '{"version":3,"disks":[{"root":"/r",` +
			fields + `}]}'}}]`
	}
	for _, c := range []struct {
		cluster         []string
		id, cause, cure string
	}{
		{[]string{ourClass, ourLock, claim(old), event("ProvisioningFailed", parts)}, "refused",
			"storage-provisioner reports: One. Two.", "Three."},
		{[]string{ourClass, ourLock, claim(old), event("ProvisioningFailed", "")}, "refused",
			"storage-provisioner reports: Whole. Message.", genericCure},
		{[]string{growing, event("VolumeResizeFailed", parts)}, "resize-stuck",
			"The claim has not been expanded: One. Two.", "Three."},
		{[]string{growing, event("VolumeResizeFailed", "")}, "resize-stuck",
			"The claim has not been expanded: Whole. Message.", genericCure},
		{[]string{disk(`"problem":{"code":"RootFailed","cause":"One. Two.","cure":"Three."}`)}, "root-fault",
			"No volume can be created: One. Two.", "Three."},
		{[]string{disk(`"problem":{"code":"Unknown","cause":"Whole. Message."}`)}, "root-fault",
			"No volume can be created: Whole. Message.", genericCure},
	} {
		found := diagnose(t, c.cluster...).Findings
		if len(found) != 1 || found[0].ID != c.id || found[0].Cause != c.cause || found[0].Cure != c.cure {
			t.Errorf("got %+v, want %s with cause %q and cure %q", found, c.id, c.cause, c.cure)
		}
	}
}
