package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// Agent is the part of the program that runs on a node. Only main knows both that and the commands.
type Agent interface {
	DefaultRoots() []string
	Run(context.Context, kube.AgentConfig) error
	CheckReady(root string) error
	Relay(ctx context.Context, roots []string, stdin io.Reader, stdout io.Writer) error
}

var errNotLinux = errors.New(
	"the agent runs only on Linux; install it in the cluster with the command install, and see --help for the other commands")

// runOptions are the flags of run.
type runOptions struct {
	kube.AgentConfig
	cluster    clusterFlags
	shared     manifest.Options // the flags that install and manifests have too
	logging    *logsapi.LoggingConfiguration
	checkReady bool
}

func newRunCommand(agent Agent) *cobra.Command {
	cmd := &cobra.Command{Use: "run", Short: "Run the agent, which provisions volumes on this node", Args: noArgs,
		Example: `
		# Run the agent as the addon's pod does.
		$0 run --root /var/lib/storage-provisioner
		# Also serve health checks and metrics.
		$0 run --root /var/lib/storage-provisioner --listen :9810`}
	flags := cmd.Flags()
	o := &runOptions{logging: addLoggingFlags(flags)}
	o.cluster.addKubeconfigTo(flags)
	o.shared.AddFlags(flags)
	flags.BoolVar(&o.checkReady, "check-ready", false,
		"only check whether the agent on the first root is ready, and exit with 0 if it is")
	flags.StringVar(&o.NodeName, "node-name", "",
		"this node's name (default: $NODE_NAME, then the node named in the pod's token)")
	flags.StringVar(&o.HostRoot, "host-root", "/",
		"`directory` in which the node's own \"/\" is mounted, to run its mkfs for sized volumes")
	cmd.RunE = func(*cobra.Command, []string) error { return o.run(cmd, agent) }
	return cmd
}

func (o *runOptions) run(cmd *cobra.Command, agent Agent) (err error) {
	if agent == nil {
		return errNotLinux
	}
	if len(o.shared.Roots) == 0 {
		o.shared.Roots = agent.DefaultRoots()
	}
	if err := o.validate(cmd.Flags()); err != nil {
		return err
	}
	if o.checkReady {
		return agent.CheckReady(o.Roots[0])
	}
	if o.API, err = o.cluster.agentConfig(); err != nil {
		return err
	}
	logs.InitLogs()
	defer logs.FlushLogs()
	if err := logsapi.ValidateAndApply(o.logging, nil); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", protocol.Version(), "server", o.API.Host)
	token := readToken(o.API)
	o.NodeName, o.Namespace = cmp.Or(o.NodeName, token.Node.Name), token.Namespace
	return agent.Run(cmd.Context(), o.AgentConfig)
}

// validate reports all mistakes in the flags at once, and completes the AgentConfig.
func (o *runOptions) validate(flags *pflag.FlagSet) error {
	var f flagErrors
	if f.validateAgentFlags(&o.shared, flags); len(f) == 0 {
		err := o.shared.Setup.Check(o.shared.Roots)
		f.refuseIf(err != nil, "%v", err)
	}
	o.Roots, o.Setup, o.SizedVolumes = o.shared.Roots, o.shared.Setup, o.shared.SizedVolumes
	o.Listen, o.TrashRetention, o.HostRoot = o.shared.Listen, o.shared.TrashRetention, strings.TrimSpace(o.HostRoot)
	f.refuseIf(!path.IsAbs(o.HostRoot), "--host-root %q must be an absolute path, such as /host", o.HostRoot)
	// The kubelet also trims its node name and converts the name to lower case.
	o.NodeName = cmp.Or(text.Fold(o.NodeName), text.Fold(os.Getenv("NODE_NAME")))
	f.refuseIf(o.NodeName != "" && !isObjectName(o.NodeName),
		"%q cannot be a node's name; set --node-name or NODE_NAME to one from `kubectl get nodes`", o.NodeName)
	err := logsapi.Validate(o.logging, nil, nil).ToAggregate()
	f.refuseIf(err != nil,
		`--logging-format must be "text" or "json", --vmodule needs "text", and --log-flush-frequency must be above zero (%v)`,
		err)
	return f.err()
}

// podToken is what a pod's service account token says about the pod. Tokens name the node from Kubernetes 1.30.
type podToken struct {
	Namespace string
	Node      struct{ Name string }
}

// readToken returns the zero value for other credentials. The signature is not checked, because the token is our own.
func readToken(config *rest.Config) podToken {
	token := config.BearerToken
	if data, err := os.ReadFile(config.BearerTokenFile); err == nil {
		token = string(data)
	}
	var claims struct {
		Kubernetes podToken `json:"kubernetes.io"`
	}
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	return claims.Kubernetes
}

// newRelayCommand is what the verbs that move data exec in an agent's pod.
func newRelayCommand(agent Agent) *cobra.Command {
	return &cobra.Command{Use: relay.Verb + " ROOT...", Hidden: true, Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, roots []string) error {
			if agent == nil {
				return errNotLinux
			}
			return agent.Relay(cmd.Context(), roots, os.Stdin, cmd.OutOrStdout())
		}}
}
