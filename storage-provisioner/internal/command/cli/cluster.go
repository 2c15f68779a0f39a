package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers that kubectl has, such as oidc
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// clusterFlags choose the cluster as kubectl does, and fall back to the pod's own credentials.
type clusterFlags struct {
	kubeconfig, context string
	as                  string
	asGroups            []string
	requestTimeout      timeoutFlag
	loaded              clientcmd.ClientConfig // caches loader(), so that the kubeconfig is read once
}

// addKubeconfigTo adds the only flags of the cluster that the agent has.
func (c *clusterFlags) addKubeconfigTo(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, then ~/.kube/config, then the pod's own credentials)")
	flags.StringVar(&c.context, "context", "", "`name` of a context in the kubeconfig (default: the current context)")
}

func (c *clusterFlags) addTo(flags *pflag.FlagSet) {
	c.addKubeconfigTo(flags)
	flags.StringVar(&c.as, "as", "", "`user` to impersonate")
	flags.StringArrayVar(&c.asGroups, "as-group", nil, "`group` to impersonate, together with --as; repeat the flag for more groups")
	c.requestTimeout = timeoutFlag(defaultRequestTimeout)
	flags.Var(&c.requestTimeout, "request-timeout", "how long one request to the API server may take; 0 means no limit")
}

// args returns the flags that were set, for use in the commands that doctor suggests.
func (c *clusterFlags) args() (args []string) {
	for _, flag := range [][2]string{{"kubeconfig", c.kubeconfig}, {"context", c.context}, {"as", c.as}} {
		if flag[1] != "" {
			args = append(args, "--"+flag[0]+"="+flag[1])
		}
	}
	for _, group := range c.asGroups {
		args = append(args, "--as-group="+group)
	}
	return args
}

func (c *clusterFlags) loader() clientcmd.ClientConfig {
	if c.loaded != nil {
		return c.loaded
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	rules.MigrationRules = nil // a migration would write to the user's home directory
	rules.WarnIfAllMissing = false
	c.loaded = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: c.context})
	return c.loaded
}

// agentConfig has no timeout, which would end the agent's watches.
func (c *clusterFlags) agentConfig() (*rest.Config, error) {
	loader := c.loader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is set in %s, and there are no pod credentials; name a cluster with --kubeconfig or --context",
			strings.Join(loader.ConfigAccess().GetLoadingPrecedence(), ", "))
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w; check --kubeconfig, KUBECONFIG and --context", err)
	}
	config.UserAgent = program + "/" + protocol.Version()
	return config, nil
}

// config is for every command but run. Impersonation is set here, because the loader would ignore it with a pod's credentials.
func (c *clusterFlags) config() (*rest.Config, error) {
	config, err := c.agentConfig()
	if err != nil {
		return nil, err
	}
	if c.as != "" {
		config.Impersonate.UserName = c.as
	}
	if c.asGroups != nil {
		if config.Impersonate.Groups = c.asGroups; config.Impersonate.UserName == "" {
			return nil, usageError{errors.New("--as-group needs a user; add --as")}
		}
	}
	config.Wrap(kube.RetryThrottled)
	config.Wrap(c.requestTimeout.limit)
	return config, nil
}

// connect returns a client that prints to out.
func (c *clusterFlags) connect(out io.Writer) (*cluster.Client, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return cluster.Connect(config, out)
}
