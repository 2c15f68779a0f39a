package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// objects stands in for an API server where only the command's side is tested. It maps the path of a list to its
// items in YAML, or to forbidden. Every other list is empty, except that the addon's Lease exists.
type objects map[string]string

const (
	forbidden = "forbidden"

	allClaims  = "/api/v1/persistentvolumeclaims"
	allPVs     = "/api/v1/persistentvolumes"
	allPods    = "/api/v1/pods"
	allNodes   = "/api/v1/nodes"
	allClasses = "/apis/storage.k8s.io/v1/storageclasses"
	allLeases  = "/apis/coordination.k8s.io/v1/leases"
	allReports = "/api/v1/namespaces/kube-node-lease/configmaps"
)

func (o objects) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	items, given := o[r.URL.Path]
	if !given && r.URL.Path == allLeases {
		items = `{metadata: {namespace: ` + protocol.LockNamespace + `, name: ` + protocol.LeaseName + `}}`
	}
	if items == forbidden {
		http.Error(w, forbidden, http.StatusForbidden)
		return
	}
	list, err := yaml.YAMLToJSON([]byte("items: [" + items + "]"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(list)
}

// serve starts a server, and returns the flag for a kubeconfig whose namespace is shop. user is that user's entry, in
// YAML. The server has TLS, because client-go sends no credentials without it.
func serve(t *testing.T, handler http.Handler, user string) string {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	config := fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: test, users: [{name: u, user: {%s}}],
		clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}],
		contexts: [{name: test, context: {cluster: c, user: u, namespace: shop}}]}`, user, server.URL)
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--kubeconfig=" + file
}

// succeed runs a command line that must exit with 0, and returns its standard output.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	code, stdout, stderr := invoke(t, args...)
	if code != 0 {
		t.Fatalf("%q: exit %d: %s%s", args, code, stdout, stderr)
	}
	return stdout
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// report returns the ConfigMap of a node's agent. inventory has the fields of its inventory, in JSON.
func reportOf(node, state, inventory string) string {
	encoded, _ := json.Marshal(`{"version":3,` + inventory + `}`)
	return fmt.Sprintf(
		`{metadata: {namespace: kube-node-lease, name: storage-provisioner-%s}, data: {node: %[1]q, state: %s, version: v1.2.3, roots: '[{}]', inventory: %s}},`,
		node, state, encoded)
}

func readyNodes(names ...string) (items string) {
	for _, name := range names {
		items += `{metadata: {name: ` + name + `}, status: {conditions: [{type: Ready, status: "True"}]}},`
	}
	return items
}

const oneDisk = `"disks":[{"root":"/data","sizeBytes":4096,"usedBytes":1024,"freeBytes":3072}]`

// shop returns a cluster with a claim that a pod uses, a sized snapshot of it, and trash. suffix lengthens the names.
func shop(suffix string) objects {
	const claim = `{metadata: {namespace: shop%[1]s, name: %[2]s%[1]s, labels: {app: %[2]s}, annotations: {volume.kubernetes.io/storage-provisioner: %[3]s.storage-provisioner, %[4]s}},
		spec: {volumeName: pv-%[2]s, storageClassName: %[3]s, resources: {requests: {storage: 8Ki}}},
			status: {phase: Bound}},`
	const pv = `{metadata: {name: pv-%[2]s, annotations: {pv.kubernetes.io/provisioned-by: %[3]s.storage-provisioner, storage-provisioner/node: n1%[1]s}},
		spec: {local: {path: /data/shop/%[2]s}}},`
	return objects{
		allClaims: fmt.Sprintf(claim, suffix, "db", "local", "") +
			fmt.Sprintf(claim, suffix, "seed", "sized", "storage-provisioner/snapshot-of: db"+suffix),
		allPVs: fmt.Sprintf(pv, suffix, "db", "local") + fmt.Sprintf(pv, suffix, "seed", "sized"),
		allPods: fmt.Sprintf(`{metadata: {namespace: shop%[1]s, name: app%[1]s}, status: {phase: Running},
			spec: {nodeName: n1%[1]s, volumes: [{persistentVolumeClaim: {claimName: db%[1]s}}]}}`, suffix),
		allNodes:   readyNodes("n1" + suffix),
		allClasses: `{metadata: {name: local}, provisioner: local.storage-provisioner}`,
		allReports: reportOf("n1"+suffix, "serving",
			oneDisk+`,"volumes":{"pv-db":{"bytes":2048},"pv-seed":{"bytes":8000,"limitBytes":8192}},
			"leftovers":[{"volume":"`+trashID+`","namespace":"shop`+suffix+`","claim":"old`+suffix+
				`","class":"local","size":"1Gi","deleted":"2020-01-01T00:00:00Z","usage":{"bytes":1024}}]`),
	}
}

const trashID = "pvc-01234567-89ab-cdef-0123-456789abcdef"
