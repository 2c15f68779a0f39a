//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
)

const secretsPath = "/var/run/secrets/kubernetes.io/serviceaccount"

// podLaunch says how an agent's surroundings differ from the usual.
type podLaunch struct {
	binary    string // another build than the current one, under out/
	race      bool
	smallDisk bool // each host path is a 4 MiB filesystem
	plainTmp  bool // nothing is mounted at minikube's root, as with its drivers none and ssh
	noMount   bool // the pod has no host path, and its own filesystem is writable
}

func (f *fixture) program(l podLaunch) string {
	if l.race {
		return f.raceBinary()
	}
	return cmp.Or(l.binary, binary)
}

// podOn waits until the DaemonSet controller and the scheduler have put a pod on a node.
func (c *addon) podOn(node string) (pod *v1.Pod) {
	c.Helper()
	c.await("there is a pod on "+node, func() bool {
		pods, err := admin.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: ourLabel, FieldSelector: "spec.nodeName=" + node})
		c.must(err)
		for _, pod = range pointers(pods.Items) {
			if pod.DeletionTimestamp == nil {
				return true
			}
			// Nothing else will confirm that it has stopped.
			_ = admin.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, now)
		}
		return false
	})
	return pod
}

func pointers[T any](items []T) (all []*T) {
	for i := range items {
		all = append(all, &items[i])
	}
	return all
}

// startAgent runs a node's agent, waits until its readiness probe passes, and says so in its pod's status.
func (c *addon) startAgent(node string, how ...podLaunch) {
	c.Helper()
	pod := c.podOn(node)
	if len(how) > 0 && how[0].binary == released || binary == released {
		c.grantLocksOfAnyName(pod.Namespace)
	}
	c.awaitPolicy(pod.Namespace, manifest.RootsIn(pod.Spec.Containers[0].Args)...)
	p := c.launchFrom(pod, how...)
	c.await("the agent on "+node+" is ready", func() bool { return c.probe(pod, p) })
	c.setStatus(pod, `{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}`)
}

// replaceAgent waits until the DaemonSet has replaced a pod, and starts the new pod's agent.
func (c *addon) replaceAgent(former *v1.Pod, how ...podLaunch) {
	c.Helper()
	node := former.Spec.NodeName
	c.await("the pod is replaced", func() bool { return c.podOn(node).UID != former.UID })
	c.running[node].stop()
	c.startAgent(node, how...)
}

func (c *addon) setStatus(pod *v1.Pod, status string) {
	c.Helper()
	patch := []byte(`{"status":` + status + `}`)
	c.do(admin.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"))
}

// probe runs the pod's readiness command on the agent's view of the files.
func (c *addon) probe(pod *v1.Pod, p *process) bool {
	if probe := pod.Spec.Containers[0].ReadinessProbe.Exec.Command[0]; probe != "/storage-provisioner" {
		c.Fatalf("the image has no %s", probe)
	}
	var args []string
	for _, arg := range pod.Spec.Containers[0].ReadinessProbe.Exec.Command[1:] {
		args = append(args, strings.Replace(arg, "=/", fmt.Sprintf("=/proc/%d/root/", p.pid), 1))
	}
	return exec.Command(binary, args...).Run() == nil
}

// launchFrom starts the binary with nothing but what a pod gives it: its command, environment,
// token, host paths and capabilities.
func (c *addon) launchFrom(pod *v1.Pod, how ...podLaunch) *process {
	c.Helper()
	l, container, node := append(how, podLaunch{})[0], pod.Spec.Containers[0], pod.Spec.NodeName
	if n := c.nodes[node]; n != nil {
		c.running[node] = n.launchAgent(pod, l)
		return c.running[node]
	}
	sandbox := []string{"--ro-bind", c.program(l), "/storage-provisioner", "--ro-bind", "/proc", "/proc"}
	if l.race {
		// That build is not static.
		sandbox = append(sandbox, "--ro-bind", "/lib", "/lib", "--ro-bind-try", "/lib64", "/lib64")
	}
	if os.Getuid() != 0 {
		sandbox = append(sandbox, "--unshare-user", "--uid", "0", "--gid", "0")
	}
	for _, mount := range container.VolumeMounts {
		switch {
		case mount.MountPath == secretsPath:
			sandbox = append(sandbox, "--ro-bind", c.secretsOf(pod), secretsPath)
		case l.noMount:
		case l.plainTmp && mount.MountPath == minikubeRoot:
			sandbox = append(sandbox, "--bind", c.hosts[node]+"/tmp", "/tmp")
		case l.smallDisk:
			sandbox = append(sandbox, "--size", "4194304", "--tmpfs", mount.MountPath)
		default:
			host := filepath.Join(c.scratch, node, volumeOf(pod, mount).HostPath.Path)
			c.must(os.MkdirAll(host, 0o755))
			sandbox = append(sandbox, map[bool]string{false: "--bind", true: "--ro-bind"}[mount.ReadOnly], host, mount.MountPath)
			if mount.MountPath == "/tmp" && !l.plainTmp {
				c.must(os.MkdirAll(c.hosts[node]+minikubeRoot, 0o755))
				sandbox = append(sandbox, "--bind", c.hosts[node]+minikubeRoot, minikubeRoot)
			}
		}
	}
	if security := container.SecurityContext; security != nil {
		for _, capability := range security.Capabilities.Add {
			sandbox = append(sandbox, "--cap-add", "CAP_"+string(capability))
		}
	}
	if !l.noMount {
		sandbox = append(sandbox, "--remount-ro", "/")
	}
	p := c.spawn(slices.Concat(sandbox, []string{"--chdir", "/"}, container.Command, container.Args), c.environmentOf(pod), true)
	if l.smallDisk {
		c.hosts[node] = c.mounted
	}
	c.mounted, c.running[node] = "", p
	return p
}

func volumeOf(pod *v1.Pod, mount v1.VolumeMount) v1.Volume {
	return pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })]
}

// secretsOf writes what Kubernetes mounts for a pod's service account.
func (f *fixture) secretsOf(pod *v1.Pod) string {
	f.Helper()
	token, err := admin.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1", Name: pod.Name, UID: pod.UID}},
	}, create)
	f.must(err)
	ca, err := os.ReadFile(adminConfig.CAFile)
	f.must(err)
	dir, err := os.MkdirTemp(f.scratch, "secrets")
	f.must(err)
	for file, text := range map[string]string{"token": token.Status.Token, "ca.crt": string(ca), "namespace": pod.Namespace} {
		f.must(os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	return dir
}

func (f *fixture) environmentOf(pod *v1.Pod) []string {
	server, err := url.Parse(adminConfig.Host)
	f.must(err)
	env := []string{"KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port(), "HOME=/"}
	for _, variable := range pod.Spec.Containers[0].Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef.FieldPath == "spec.nodeName" {
			variable.Value = pod.Spec.NodeName
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

// agentConfig has the addon's token, for an agent that runs as a plain process.
func (c *addon) agentConfig() *rest.Config {
	c.Helper()
	c.allowPlainRoots()
	token, err := admin.CoreV1().ServiceAccounts("kube-system").CreateToken(ctx, "storage-provisioner",
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))}}, create)
	c.must(err)
	config := rest.AnonymousClientConfig(adminConfig)
	config.BearerToken = token.Status.Token
	return config
}

// launchPlain runs a node's agent with no sandbox, and does not wait for it.
func (c *addon) launchPlain(node, root string, config *rest.Config, args ...string) *process {
	c.Helper()
	command := append([]string{binary, "run", "--node-name", node, "--root", root}, args...)
	c.running[node] = c.spawn(command, []string{"KUBECONFIG=" + c.kubeconfig(config)}, false)
	return c.running[node]
}
