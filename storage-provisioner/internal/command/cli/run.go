package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // adds --logging-format=json
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

type runOptions struct {
	agent      Agent
	cluster    clusterFlags
	roots      []string
	nodeName   string
	listen     string
	retention  retentionFlag
	checkReady bool
	sized      bool
	hostRoot   string
	setup      setupFlags
	logging    *logsapi.LoggingConfiguration
}

func newRunCommand(agent Agent) *cobra.Command {
	cmd := &cobra.Command{Use: "run", Short: "Run the agent, which provisions volumes on this node", Args: noArgs, Example: `
		# Run the agent as the addon's pod does.
		$0 run --root /var/lib/storage-provisioner
		# Also serve health checks and metrics.
		$0 run --root /var/lib/storage-provisioner --listen :9810`}
	flags := cmd.Flags()
	o := &runOptions{agent: agent, logging: logsapi.NewLoggingConfiguration()}
	o.cluster.addKubeconfigTo(flags)
	flags.StringArrayVar(&o.roots, "root", nil, "`directory` that holds the volumes, at the same path in the container and on the node; repeat the flag for more disks "+
		"(default: "+volume.AddonRoot+"; in a pod and on minikube, "+volume.MinikubeRoot+")")
	flags.BoolVar(&o.checkReady, "check-ready", false, "only check whether the agent on the first root is ready, and exit with 0 if it is")
	flags.StringVar(&o.nodeName, "node-name", "", "this node's name (default: $NODE_NAME, then the node named in the pod's token)")
	flags.StringVar(&o.listen, "listen", "", "`address` on which to serve /healthz, /readyz and /metrics, such as :9810 (default: none)")
	o.retention.addTo(flags, "1h")
	o.setup.addTo(flags, "none")
	flags.BoolVar(&o.sized, "sized-volumes", false, "also provision sized volumes; the agent must be privileged")
	flags.StringVar(&o.hostRoot, "host-root", "/", "`directory` in which the node's own \"/\" is mounted, to run its mkfs for sized volumes")
	// The rest of component-base's flags need a feature gate that cannot be turned on here.
	logging := pflag.NewFlagSet("", pflag.ContinueOnError)
	logsapi.AddFlags(o.logging, logging)
	for _, name := range []string{"logging-format", "v", "vmodule", logsapi.LogFlushFreqFlagName} {
		flags.AddFlag(logging.Lookup(name))
	}
	flags.Lookup("logging-format").Usage = `"text" or "json"`
	cmd.RunE = func(*cobra.Command, []string) error { return o.run(cmd.Context()) }
	return cmd
}

func (o *runOptions) run(ctx context.Context) error {
	if o.agent == nil {
		return errNotLinux
	} else if err := o.validate(); err != nil {
		return err
	}
	if o.checkReady {
		return o.agent.CheckReady(o.roots[0])
	}
	config, err := o.cluster.agentConfig()
	if err != nil {
		return err
	}
	logs.InitLogs()
	defer logs.FlushLogs()
	if err := logsapi.ValidateAndApply(o.logging, nil); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", protocol.Version(), "server", config.Host)
	token := readToken(config)
	return o.agent.Run(ctx, kube.AgentConfig{
		API: config, Roots: o.roots, NodeName: cmp.Or(o.nodeName, token.Node.Name), Namespace: token.Namespace, Listen: o.listen,
		TrashRetention: o.retention.text, SizedVolumes: o.sized, HostRoot: o.hostRoot, Setup: o.setup.Setup,
	})
}

// validate reports all mistakes in the flags at once. It also fills in the node name from the environment.
func (o *runOptions) validate() error {
	var f flagErrors
	if len(o.roots) == 0 {
		o.roots = o.agent.DefaultRoots()
	}
	f.cleanRoots(&o.roots)
	if o.setup.validate(&f); len(f) == 0 {
		if err := o.setup.Check(o.roots); err != nil {
			f.add("%v", err)
		}
	}
	f.validateListenAddress(&o.listen)
	o.retention.validate(&f)
	if o.hostRoot = strings.TrimSpace(o.hostRoot); !path.IsAbs(o.hostRoot) {
		f.add("--host-root %q must be an absolute path, such as /host", o.hostRoot)
	}
	// The kubelet also trims its node name and converts the name to lower case.
	o.nodeName = strings.ToLower(cmp.Or(strings.TrimSpace(o.nodeName), strings.TrimSpace(os.Getenv("NODE_NAME"))))
	if o.nodeName != "" && len(validation.IsDNS1123Subdomain(o.nodeName)) > 0 {
		f.add("%q cannot be a node's name; set --node-name or NODE_NAME to one from `kubectl get nodes`", o.nodeName)
	}
	if o.logging.Format != logsapi.DefaultLogFormat && o.logging.Format != logsapi.JSONLogFormat {
		f.add(`--logging-format %q must be "text" or "json"`, o.logging.Format)
	} else if errs := logsapi.Validate(o.logging, nil, nil); len(errs) > 0 {
		f.add("logging flags: %v", errs.ToAggregate())
	}
	if o.logging.FlushFrequency.Duration.Duration <= 0 {
		f.add("--log-flush-frequency must be above zero")
	}
	return f.err()
}

// Agent is the part of the program that runs on a node. Only main knows both that and the commands.
type Agent interface {
	DefaultRoots() []string
	Run(context.Context, kube.AgentConfig) error
	CheckReady(root string) error
	Relay(ctx context.Context, roots []string, stdin io.Reader, stdout io.Writer) error
}

var errNotLinux = errors.New("the agent runs only on Linux; install it in the cluster with the command install, and see --help for the other commands")

// newRelayCommand is what the verbs that move data exec in an agent's pod.
func newRelayCommand(agent Agent) *cobra.Command {
	return &cobra.Command{Use: relay.Verb + " ROOT...", Hidden: true, Args: cobra.MinimumNArgs(1), RunE: func(cmd *cobra.Command, roots []string) error {
		if agent == nil {
			return errNotLinux
		}
		return agent.Relay(cmd.Context(), roots, os.Stdin, cmd.OutOrStdout())
	}}
}
