package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// clusterFlags choose the cluster as kubectl does, and fall back to the pod's own credentials.
type clusterFlags struct {
	kubeconfig, context string
	loaded              clientcmd.ClientConfig // caches loader(), so that the kubeconfig is read once
}

func (c *clusterFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG, then ~/.kube/config, then the pod's own credentials)")
	flags.StringVar(&c.context, "context", "", "context in the kubeconfig (default: its current one)")
}

// args returns the flags that were set, for use in the commands that doctor suggests.
func (c *clusterFlags) args() (args []string) {
	if c.kubeconfig != "" {
		args = append(args, "--kubeconfig="+c.kubeconfig)
	}
	if c.context != "" {
		args = append(args, "--context="+c.context)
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

func (c *clusterFlags) config() (*rest.Config, error) {
	loader := c.loader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is set in %s, and there are no pod credentials; name one with --kubeconfig or --context",
			strings.Join(loader.ConfigAccess().GetLoadingPrecedence(), ", "))
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w; check --kubeconfig, KUBECONFIG and --context", err)
	}
	config.UserAgent = program + "/" + releaseVersion()
	return config, nil
}
