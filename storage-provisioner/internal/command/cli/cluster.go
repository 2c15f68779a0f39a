package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the auth providers that kubectl has, such as oidc
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// kubectlFlags has the names and the descriptions that kubectl gives to the flags for a cluster.
var kubectlFlags = clientcmd.RecommendedConfigOverrideFlags("")

// clusterFlags choose the cluster as kubectl does, and fall back to the pod's own credentials.
type clusterFlags struct {
	kubeconfig, context string
	as, requestTimeout  string
	asGroups            []string

	loaded clientcmd.ClientConfig // caches loader(), because a kubeconfig in a pipe can be read only once
}

// addKubeconfigTo adds the only flags of the cluster that the agent has.
func (c *clusterFlags) addKubeconfigTo(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, clientcmd.RecommendedConfigPathFlag, "",
		"kubeconfig `file` (default: $KUBECONFIG, then ~/.kube/config, then the pod's own credentials)")
	kubectlFlags.CurrentContext.BindStringFlag(flags, &c.context)
}

func (c *clusterFlags) addTo(flags *pflag.FlagSet) {
	c.addKubeconfigTo(flags)
	auth, timeout := kubectlFlags.AuthOverrideFlags, kubectlFlags.Timeout
	auth.Impersonate.BindStringFlag(flags, &c.as)
	auth.ImpersonateGroups.BindStringArrayFlag(flags, &c.asGroups)
	timeout.Default = "30s" // kubectl would wait for ever
	timeout.BindStringFlag(flags, &c.requestTimeout)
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
	if c.loaded == nil {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		rules.ExplicitPath, rules.WarnIfAllMissing = c.kubeconfig, false
		rules.MigrationRules = nil // a migration would write to the user's home directory
		overrides := &clientcmd.ConfigOverrides{CurrentContext: c.context}
		c.loaded = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	}
	return c.loaded
}

// orDefaultNamespace returns the context's namespace in place of "".
func (c *clusterFlags) orDefaultNamespace(namespace string) string {
	ofContext, _, _ := c.loader().Namespace()
	return cmp.Or(namespace, ofContext, "default")
}

// agentConfig has no timeout, which would end the agent's watches.
func (c *clusterFlags) agentConfig() (*rest.Config, error) {
	loader := c.loader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf(
			"no cluster is set in %s, and there are no pod credentials; name a cluster with --kubeconfig or --context",
			strings.Join(loader.ConfigAccess().GetLoadingPrecedence(), ", "))
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w; check --kubeconfig, KUBECONFIG and --context", err)
	}
	config.UserAgent = program + "/" + protocol.Version()
	return config, nil
}

// config is for every command but run. It applies the impersonation and the timeout itself, because the loader ignores
// those overrides with a pod's credentials.
func (c *clusterFlags) config() (*rest.Config, error) {
	timeout, err := clientcmd.ParseTimeout(text.Fold(c.requestTimeout))
	if err != nil || timeout < 0 {
		return nil, usageError{errors.New("--request-timeout must be a time such as 30s or 2m, or 0 for no limit")}
	}
	config, err := c.agentConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout, config.Impersonate.UserName = timeout, cmp.Or(c.as, config.Impersonate.UserName)
	if len(c.asGroups) > 0 {
		if config.Impersonate.Groups = c.asGroups; config.Impersonate.UserName == "" {
			return nil, usageError{errors.New("--as-group needs a user; add --as")}
		}
	}
	config.Wrap(kube.RetryThrottled)
	// Run the kubeconfig's credential plugin, whose answer client-go caches. The plugin may wait for its user, and
	// during the first request that time would count towards the timeout.
	transport, err := config.TransportConfig()
	if err == nil && transport.TLS.GetCertHolder != nil {
		_, err = transport.TLS.GetCertHolder.GetCert()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot get the credentials for %s: %w", config.Host, err)
	}
	return config, nil
}

// connect returns a client that prints to out.
func (c *clusterFlags) connect(out io.Writer) (*cluster.Client, error) {
	klog.SetLogger(klog.Logger{}) // client-go logs the errors that it also returns
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return cluster.Connect(config, out)
}
