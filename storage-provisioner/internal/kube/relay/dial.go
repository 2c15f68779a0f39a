package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// Verb is the hidden verb that Dial runs. It takes the agent's roots as arguments.
const Verb = "relay"

// dialError says why the exec failed or ended.
type dialError struct{ error }

// pipes joins the two directions of an exec.
type pipes struct {
	*io.PipeReader
	*io.PipeWriter
}

func (p pipes) Close() error { return errors.Join(p.PipeReader.Close(), p.PipeWriter.Close()) }

// Dial connects to the agent in a pod, with the user's own credentials. The first use of the connection reports a
// failure.
func Dial(ctx context.Context, config *rest.Config, api *kube.API, pod *v1.Pod, roots []string) *Conn {
	config = rest.CopyConfig(config)
	config.Timeout, config.WarningHandlerWithContext = 0, rest.NoWarnings{} // an exec lasts as long as the copying
	input, toAgent := io.Pipe()
	stdin := &watchedReader{Reader: input}
	fromAgent, stdout := io.Pipe()
	conn := NewConn(ctx, pipes{fromAgent, toAgent})
	url := api.Core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource(
		"exec").VersionedParams(&v1.PodExecOptions{
		Container: pod.Spec.Containers[0].Name, Command: append([]string{"/storage-provisioner", Verb}, roots...),
		Stdin: true, Stdout: true, Stderr: true,
	}, scheme.ParameterCodec).URL()
	go func() {
		var stderr bytes.Buffer
		executor, err := newExecutor(config, url, stdin)
		if err == nil {
			err = executor.StreamWithContext(conn.ctx,
				remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
		}
		if exit, ok := errors.AsType[exec.CodeExitError](err); ok { // only then has the copying to stderr ended
			err = explainExit(pod, exit, stderr.String())
		} else {
			err = explainExec(pod, err)
		}
		_ = stdout.CloseWithError(dialError{err})
	}()
	return conn
}

// newExecutor tries SPDY first, because the API server passes that on as it is, and has to translate WebSocket.
// Some proxies allow only WebSocket. It is tried unless the exec had begun.
func newExecutor(config *rest.Config, url *url.URL, stdin *watchedReader) (remotecommand.Executor, error) {
	spdy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	webSocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(spdy, webSocket, func(err error) bool {
		_, hasExited := errors.AsType[exec.CodeExitError](err)
		return !stdin.used.Load() && !hasExited
	})
}

type watchedReader struct {
	io.Reader
	used atomic.Bool
}

func (w *watchedReader) Read(p []byte) (int, error) {
	w.used.Store(true)
	return w.Reader.Read(p)
}

func explainExit(pod *v1.Pod, exit exec.CodeExitError, stderr string) error {
	if stderr == "" {
		return fmt.Errorf("%w: the agent's pod on node %s has stopped (%v)", ErrLost, pod.Spec.NodeName, exit.Code)
	}
	return fmt.Errorf("the agent on node %s cannot be reached from inside its pod: %.300s",
		pod.Spec.NodeName, strings.TrimSpace(stderr))
}

// explainExec goes by the text, because the two protocols return the API server's refusals in errors of several types.
func explainExec(pod *v1.Pod, err error) error {
	if err == nil {
		return fmt.Errorf("%w: the API server, or the agent on node %s, has stopped", ErrLost, pod.Spec.NodeName)
	}
	says := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(err.Error(), part) })
	}
	switch detail := text.OneLine(fmt.Sprintf("%.400s", err)); {
	case says("is forbidden", "denied the request"):
		return fmt.Errorf(
			"you may not exec in the agent's pod (%s); this command needs permission to create pods/exec in namespace %s",
			detail, pod.Namespace)
	case says("dialing backend", "dial tcp", "no preferred addresses", "error sending request", "resource=nodes"):
		return fmt.Errorf(
			"the API server cannot reach the kubelet of node %s (%s); `kubectl -n %s exec %s -- /storage-provisioner version` must work, so check the node's address, its port 10250, and that the API server may create nodes/proxy",
			pod.Spec.NodeName, detail, pod.Namespace, pod.Name)
	default:
		return fmt.Errorf("%w: the exec in pod %s on node %s failed: %s", ErrLost, pod.Name, pod.Spec.NodeName, detail)
	}
}
