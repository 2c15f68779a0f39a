//go:build linux

package install

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/helmtest"
)

// execWithBothProtocols returns the result of an exec over SPDY, and of one over WebSocket. The input is empty.
func execWithBothProtocols(c *Addon, config *rest.Config, pod, container, command string) (results []error) {
	c.Helper()
	url := Admin.CoreV1().RESTClient().Post().Namespace(OtherNamespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(&v1.PodExecOptions{
			Container: container, Command: strings.Fields(command), Stdin: true, Stdout: true,
		}, scheme.ParameterCodec).URL()
	spdy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	c.Must(err)
	webSocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	c.Must(err)
	for _, executor := range []remotecommand.Executor{spdy, webSocket} {
		results = append(results, executor.StreamWithContext(Ctx,
			remotecommand.StreamOptions{Stdin: strings.NewReader(""), Stdout: io.Discard}))
	}
	return results
}

// startBackupJob creates a Job from the CronJob, and returns its pod once that has a node.
func startBackupJob(c *Addon, backup *Backup) (pod *v1.Pod) {
	c.Helper()
	template := backup.CronJob.Spec.JobTemplate
	job := &batchv1.Job{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	job.Name = "storage-provisioner" // so its pod's name is like an agent's
	c.Do(Admin.BatchV1().Jobs(OtherNamespace).Create(Ctx, job, Create))
	c.Cleanup(func() { c.Kubectl("delete", "job", job.Name, "-n", OtherNamespace, "--wait=false") })
	c.Await("the job's pod has a node", func() bool {
		pods, err := Admin.CoreV1().Pods(OtherNamespace).List(Ctx,
			metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + BackupName, FieldSelector: "spec.nodeName!="})
		if c.Must(err); len(pods.Items) > 0 {
			pod = &pods.Items[0]
		}
		return pod != nil
	})
	return pod
}

func TestBackupJobIsConfined(t *testing.T) {
	NeedPolicies(t)
	isDown := func(n *v1.Node) {
		n.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoSchedule}}
	}
	c := NewAddon(t, Node("master", Tainted, Cordoned), Node("down", isDown))
	createOtherNamespace(c)
	release := []string{
		"upgrade", "--install", "storage", helmtest.Chart, "--namespace", OtherNamespace, "--values",
		helmtest.ValuesFile(t, `backup: {schedule: "@every 8760h", volume: {hostPath: {path: /backups}}}`),
	}
	refusal, _ := c.HelmCommand(release...).CombinedOutput()
	c.WantText(string(refusal), "set backup.nodeSelector")
	c.WantText(c.Helm(append(release, "--set-json", `backup.nodeSelector={"kubernetes.io/os":"linux"}`)...),
		"--from=cronjob/"+BackupName)
	t.Cleanup(func() { // as in TestAddonByHelm
		c.Kubectl("annotate", "daemonsets", "--all", "-n", OtherNamespace, "meta.helm.sh/release-name-")
		c.Kubectl("delete", "secrets", "-n", OtherNamespace, "-l", "owner=helm")
	})
	c.StartAgent("master")
	backup := c.BackupIn(OtherNamespace)
	agent, job := c.PodOn("master").Name, startBackupJob(c, backup)
	if said := c.CLI("status") + c.Kubectl("get", "pods", "-A", "-l", OurLabel); job.Spec.NodeName != "master" ||
		strings.Contains(said, job.Name) {
		t.Errorf("the job's pod %s is on %s, and these are the agents: %s", job.Name, job.Spec.NodeName, said)
	}

	const (
		container, relay             = "storage-provisioner", "/storage-provisioner relay "
		otherPod, otherCommand, none = "only in the agents' pods", "only /storage-provisioner relay", ""
	)
	for _, exec := range []struct{ pod, container, command, want string }{
		{agent, container, relay + AddonRoot, none},
		{agent, container, relay + AddonRoot + " " + AddonRoot, none},
		{agent, container, "", "denied request"},
		{agent, container, relay, otherCommand},
		{agent, container, "/storage-provisioner version", otherCommand},
		{agent, container, "/storage-provisioner version relay " + AddonRoot, otherCommand},
		{agent, container, "/storage-provisioner " + AddonRoot + " relay", otherCommand},
		{agent, container, "/other relay " + AddonRoot, otherCommand},
		{agent, container, relay + AddonRoot + " --help", otherCommand},
		{agent, container, relay + AddonRoot + " relay", otherCommand},
		{agent, container, relay + AddonRoot + "/shop/data", otherCommand},
		{agent, "debugger", relay + AddonRoot, otherPod},
		{agent, "", relay + AddonRoot, otherPod},
		{job.Name, job.Spec.Containers[0].Name, relay + AddonRoot, otherPod},
		{"storage-provisioner", container, relay + AddonRoot, otherPod},
		{"storage-provisioner-debug", container, relay + AddonRoot, otherPod},
		{BackupName + "-29000000-bcdfg", container, relay + AddonRoot, otherPod},
		{"my-" + agent, container, relay + AddonRoot, otherPod},
	} {
		for _, err := range execWithBothProtocols(c, backup.Config, exec.pod, exec.container, exec.command) {
			wantDenied(c, exec.pod+" "+exec.container+" "+exec.command, err, exec.want)
		}
	}
	for _, err := range execWithBothProtocols(c, AdminConfig, agent, container, "/storage-provisioner version") {
		wantDenied(c, "another user's exec", err, none)
	}

	client := kubernetes.NewForConfigOrDie(backup.Config)
	c.Pod("bare", "data", "")
	c.Pod("replaced", "data", "", InStatefulSet)
	const otherDeletion = "may delete only a pod that has a claim"
	for _, pod := range []struct{ namespace, name, want string }{
		{c.NS, "replaced", none}, {c.NS, "bare", otherDeletion}, {OtherNamespace, agent, otherDeletion},
	} {
		err := client.CoreV1().Pods(pod.namespace).Delete(Ctx, pod.name, metav1.DeleteOptions{DryRun: DryCreate.DryRun})
		wantDenied(c, "deleting "+pod.name, err, pod.want)
	}
	for _, namespace := range []string{c.NS, OtherNamespace, "kube-system", "kube-node-lease"} {
		for _, rule := range (person{c: c, client: client}).rulesIn(namespace) {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					isNeeded := verb == "list" && resource != "secrets" || verb == "get" && rule.ResourceNames != nil ||
						resource == "pods" && slices.Contains([]string{"get", "delete"}, verb) ||
						resource == "pods/exec" && namespace == OtherNamespace
					// Every account has these.
					if !isNeeded && !strings.HasPrefix(resource, "selfsubject") && resource != "clustertrustbundles" {
						t.Errorf("the job may %s %s in %s", verb, resource, namespace)
					}
				}
			}
		}
	}
	warnings := c.Kubectl("get", "validatingadmissionpolicies", "-o", "jsonpath={..expressionWarnings}")
	if warnings != "" {
		t.Errorf("the policy has the warnings %s", warnings)
	}

	c.WantText(c.Helm(append(release, "--set", "backup.schedule=")...), "No backup will run")
	if _, err := Admin.BatchV1().CronJobs(OtherNamespace).Get(Ctx, BackupName, Get); !apierrors.IsNotFound(err) {
		t.Errorf("without a schedule, the CronJob is still there: %v", err)
	}
}
