package cli

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// clusterFlags find the cluster as kubectl does, and last of all from inside a pod.
type clusterFlags struct {
	kubeconfig, context string
	loaded              clientcmd.ClientConfig
}

func (c *clusterFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG, then ~/.kube/config, then the pod's own credentials)")
	flags.StringVar(&c.context, "context", "", "context in the kubeconfig (default: its current one)")
}

// args are the flags as they were given.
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
	rules.MigrationRules = nil // they write to the user's home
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
	config.UserAgent = program + "/" + release()
	return config, nil
}

// nodeInToken returns the node that a pod's token names, as it does from Kubernetes 1.30, or "".
// The signature is not checked: the token is our own.
func nodeInToken(config *rest.Config) string {
	token := config.BearerToken
	if data, err := os.ReadFile(config.BearerTokenFile); err == nil {
		token = string(data)
	}
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return ""
	}
	var claims struct {
		Kubernetes struct{ Node struct{ Name string } } `json:"kubernetes.io"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if errors.Join(err, json.Unmarshal(payload, &claims)) != nil {
		return ""
	}
	return claims.Kubernetes.Node.Name
}
