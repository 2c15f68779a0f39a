package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	justNow = `"2030-01-01T12:00:00Z"`

	standard = `{metadata: {name: standard, annotations: {storageclass.kubernetes.io/is-default-class: "true"}},
		provisioner: k8s.io/minikube-hostpath}`
	bothNodes = `nodes: [{metadata: {name: n1, labels: {kubernetes.io/hostname: n1}}, ` + ready + `},
		{metadata: {name: n2, labels: {kubernetes.io/hostname: n2}}, ` + ready + `}]`
	boundClaim = `{metadata: {namespace: ns, name: data, uid: u},
		spec: {volumeName: pv, resources: {requests: {storage: 1Ki}}},
		status: {phase: Bound, capacity: {storage: 1Ki}}}`
	boundPV = `{metadata: {name: pv, uid: v, ` + old + `,
		annotations: {pv.kubernetes.io/provisioned-by: local.storage-provisioner, storage-provisioner/node: n1}},
		spec: {capacity: {storage: 1Ki}, local: {path: /r/ns/data}, claimRef: {namespace: ns, name: data, uid: u},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [
			{key: kubernetes.io/hostname, operator: In, values: [n1]}]}]}}}, status: {phase: Bound}}`
	appPod = `{metadata: {namespace: ns, name: app, uid: p, ` + old + `},
		spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}, status: {phase: Pending}}`
	plainDisk = `"disks":[{"root":"/r"}]`
)

func list(field string, items ...string) string {
	return field + ": [" + strings.Join(items, ", ") + "]"
}

// edit replaces text in an object. It panics if the text is absent, because the case would then test something else.
func edit(object string, oldAndNew ...string) string {
	for pair := range slices.Chunk(oldAndNew, 2) {
		if !strings.Contains(object, pair[0]) {
			panic(pair[0] + " is not in " + object)
		}
		object = strings.ReplaceAll(object, pair[0], pair[1])
	}
	return object
}

// classes returns the default class standard, and the class c with the given provisioner and further fields.
func classes(provisioner string) string {
	return list("classes", standard, `{metadata: {name: c}, provisioner: `+provisioner+`}`)
}

// pending returns a claim whose UID is its name.
func pending(name, spec string) string {
	return fmt.Sprintf(
		`{metadata: {namespace: ns, name: %[1]s, uid: %[1]s, %s}, spec: {%s}, status: {phase: Pending}}`,
		name, old, spec)
}

// assignedTo adds the annotation with which Kubernetes asks a provisioner for a volume.
func assignedTo(provisioner, claim string) string {
	return edit(claim, "metadata: {", "metadata: {annotations: {"+volume.AnnProvisioner+": "+provisioner+"}, ")
}

// agentWith returns the report of a running agent on n1.
func agentWith(inventory string) string {
	return `reports: [{data: {node: n1, state: serving, roots: '[{"path":"/r"}]',
		inventory: '{"version":3,` + inventory + `}'}}]`
}

func eventOn(uid, source, reason, message string) string {
	return fmt.Sprintf(
		`{involvedObject: {uid: %s}, source: {component: %s}, reason: %s, message: %q, lastTimestamp: %s}`,
		uid, source, reason, message, justNow)
}

// ourWarning returns the event in which an agent reports a problem.
func ourWarning(uid, reason string, err error) string {
	p := volume.AsProblem(err)
	return edit(eventOn(uid, "storage-provisioner", reason, p.Error()), "{involvedObject:", fmt.Sprintf(
		`{metadata: {annotations: {%[1]s/code: %[2]s, %[1]s/cause: %[3]q, %[1]s/cure: %[4]q}}, involvedObject:`,
		"storage-provisioner", p.Code, p.Cause, p.Cure))
}

// forDeveloper removes what a user with the role view or edit in the namespace ns may not list.
func forDeveloper(s *cluster.State) {
	s.Classes, s.Volumes, s.Drivers, s.Nodes, s.Reports, s.Locks, s.DaemonSets = nil, nil, nil, nil, nil, nil, nil
	for _, resource := range []string{
		cluster.Classes, cluster.Volumes, cluster.Drivers, cluster.Nodes, cluster.Reports,
		cluster.Leases, cluster.Endpoints, cluster.DaemonSets, cluster.ClusterRoles,
	} {
		s.Unseen = append(s.Unseen, cluster.Gap{Resource: resource})
	}
	for _, resource := range []string{cluster.Claims, cluster.Pods, cluster.Events} {
		s.Unseen = append(s.Unseen, cluster.Gap{Resource: resource, Except: "ns"})
	}
	s.Index()
}

// explanations is a table of clusters, and of what doctor says about each of them.
type explanations map[string]struct {
	cluster []string
	// want is the ID of the only finding, or "note ID" for a note in a report with no finding.
	// It is empty for a report with neither.
	want string
	// parts are in the text that textOf returns, except that a part which starts with ! is not.
	parts []string
}

func textOf(f Finding) string {
	lines := slices.Concat([]string{f.ID, f.Cause, "cure: " + f.Cure}, f.Claims, f.Volumes, f.Evidence)
	for _, command := range f.Commands {
		lines = append(lines, "$ "+command)
	}
	return strings.Join(lines, "\n")
}

// check runs the table as an administrator, or through views such as forDeveloper. It skips the check of RBAC rules.
func (table explanations) check(t *testing.T, views ...func(*cluster.State)) {
	t.Helper()
	for name, c := range table {
		s := stateOf(t, append(c.cluster, noRBAC)...)
		for _, view := range views {
			view(s)
		}
		report := Diagnose(s, Options{Namespace: "ns", Program: []string{"storage-provisioner"}})
		id, isNote := strings.CutPrefix(c.want, "note ")
		matches := func(f Finding) bool {
			isComplete := f.Cure != "" && !strings.Contains(textOf(f), "%!") && (isNote || len(f.Evidence) > 0)
			return f.ID == id && isComplete && !slices.ContainsFunc(c.parts, func(part string) bool {
				part, isUnwanted := strings.CutPrefix(part, "!")
				return strings.Contains(textOf(f), part) == isUnwanted
			})
		}
		ok := len(report.Findings) == 1 && matches(report.Findings[0])
		if isNote {
			ok = len(report.Findings) == 0 && slices.ContainsFunc(report.Notes, matches)
		} else if id == "" {
			ok = ids(report) == ""
		}
		if !ok {
			t.Errorf("%s: want %q with %q, got the findings %+v and the notes %+v",
				name, c.want, c.parts, report.Findings, report.Notes)
		}
	}
}
