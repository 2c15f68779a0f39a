//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// process is one run of the agent.
type process struct {
	f       *fixture
	cmd     *exec.Cmd
	pid     int // the agent's own, also when cmd is its sandbox
	logFile string
	exited  chan struct{}
	ended   bool // by the test
	onNode  bool // a simulated one
	denied  bool // its rights, by the test
}

// launch says how an agent differs from one with the stock pod's token and the fixture's root.
type launch struct {
	binary  string
	config  *rest.Config
	args    []string
	env     []string
	sandbox []string // bubblewrap's arguments
}

// start runs an agent and waits until it is serving.
func (f *fixture) start(how ...launch) *process {
	f.Helper()
	p := f.launch(how...)
	p.awaitServing()
	return p
}

func (f *fixture) launch(how ...launch) *process {
	f.Helper()
	l := append(how, launch{})[0]
	kubeconfig := f.kubeconfig(cmp.Or(l.config, podConfig))
	command := slices.Concat([]string{cmp.Or(l.binary, binary), "run", "--root", f.root}, l.args)
	if l.sandbox != nil {
		command = slices.Concat([]string{"--unshare-user", "--dev-bind", "/", "/"}, l.sandbox, command)
	}
	return f.spawn(command, append(l.env, "KUBECONFIG="+kubeconfig), l.sandbox != nil)
}

// kubeconfig writes one, and returns its path.
func (f *fixture) kubeconfig(config *rest.Config) string {
	f.Helper()
	dir, err := os.MkdirTemp(f.scratch, "kubeconfig")
	f.must(err)
	f.must(os.Chmod(dir, 0o755))
	f.must(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"c": {Server: config.Host, CertificateAuthority: config.CAFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"u": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "u"}},
		CurrentContext: "c",
	}, filepath.Join(dir, "config")))
	return filepath.Join(dir, "config")
}

// spawn gives the agent the strictest umask, and nothing of the test's environment.
func (f *fixture) spawn(command, env []string, sandboxed bool) *process {
	f.Helper()
	if sandboxed {
		command = append([]string{bubblewrap(f), "--die-with-parent", "--cap-drop", "ALL"}, command...)
	}
	log, err := os.CreateTemp(f.scratch, "log")
	f.must(err)
	defer func() { f.must(log.Close()) }()
	cmd := exec.Command("/bin/sh", append([]string{"-c", `umask 077 && exec "$@"`, "sh"}, command...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	f.must(cmd.Start())
	p := &process{f: f, cmd: cmd, pid: cmd.Process.Pid, logFile: log.Name(), exited: make(chan struct{})}
	f.agent, f.agents = p, append(f.agents, p)
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	if sandboxed {
		p.awaitLog("Starting")
		child, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", p.pid))
		f.must(err)
		p.pid, err = strconv.Atoi(strings.TrimSpace(string(child)))
		f.must(err)
		f.mounted = fmt.Sprintf("/proc/%d/root", p.pid)
	}
	return p
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func (p *process) running() bool { return !isClosed(p.exited) }

func (p *process) log() string {
	data, err := os.ReadFile(p.logFile)
	p.f.must(err)
	return string(data)
}

func (p *process) awaitLog(text string) {
	p.f.Helper()
	p.f.await("the agent logs "+text, func() bool {
		if !p.running() {
			p.f.Fatalf("the agent has exited: %v", p.cmd.ProcessState)
		}
		return strings.Contains(p.log(), text)
	})
}

func (p *process) awaitServing() {
	p.f.Helper()
	p.awaitLog("Successfully acquired lease")
	p.awaitLog("Started provisioner controller")
}

// stop sends SIGTERM and wants a clean exit.
func (p *process) stop() {
	p.f.Helper()
	if p.ended {
		return
	}
	if p.ended = true; !p.running() {
		p.f.Fatalf("the agent has exited by itself: %v", p.cmd.ProcessState)
	}
	p.f.must(syscall.Kill(p.pid, syscall.SIGTERM))
	select {
	case <-p.exited:
	case <-time.After(30 * time.Second): // a pod's grace period
		p.f.Fatal("the agent ignores SIGTERM")
	}
	if !p.cmd.ProcessState.Success() {
		p.f.Fatalf("after SIGTERM: %v", p.cmd.ProcessState)
	}
}

func (p *process) kill() {
	p.ended = true
	if p.onNode && p.running() {
		_ = syscall.Kill(p.pid, syscall.SIGKILL) // nsenter exits only when the agent has
	} else {
		_ = p.cmd.Process.Kill()
	}
	<-p.exited
}
