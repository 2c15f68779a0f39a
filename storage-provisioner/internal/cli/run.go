package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // adds --logging-format=json
	"k8s.io/klog/v2"
)

const defaultRoot = "/tmp/hostpath-provisioner"

type runOptions struct {
	cluster  clusterFlags
	roots    []string
	nodeName string
	logging  *logsapi.LoggingConfiguration
}

func bindRun(flags *pflag.FlagSet) action {
	o := &runOptions{logging: logsapi.NewLoggingConfiguration()}
	o.cluster.bind(flags)
	// An array, so that a second --root is an error and does not silently replace the first.
	flags.StringArrayVar(&o.roots, "root", []string{defaultRoot}, "`directory` that holds the volumes; the same path in the container as on the node")
	flags.Lookup("root").DefValue = defaultRoot
	flags.StringVar(&o.nodeName, "node-name", "", "this node's name (default: $NODE_NAME, then the node named in the pod's token)")
	// The rest of component-base's flags need a feature gate that cannot be turned on here.
	logging := pflag.NewFlagSet("", pflag.ContinueOnError)
	logsapi.AddFlags(o.logging, logging)
	for _, name := range []string{"logging-format", "v", "vmodule", logsapi.LogFlushFreqFlagName} {
		flags.AddFlag(logging.Lookup(name))
	}
	flags.Lookup("logging-format").Usage = `"text" or "json"`
	return o.run
}

func (o *runOptions) run(ctx context.Context, _ io.Writer) error {
	if err := o.validate(); err != nil {
		return usageError{err}
	}
	config, err := o.cluster.config()
	if err != nil {
		return err
	}
	logs.InitLogs()
	defer logs.FlushLogs()
	if err := logsapi.ValidateAndApply(o.logging, nil); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", release(), "server", config.Host)
	return runAgent(ctx, config, path.Clean(o.roots[0]), cmp.Or(o.nodeName, nodeInToken(config)))
}

// validate reports all faults at once, and completes the node's name.
func (o *runOptions) validate() error {
	var faults []string
	switch root := o.roots[0]; {
	case len(o.roots) > 1:
		faults = append(faults, "--root can be given only once")
	case strings.TrimSpace(root) != root, strings.ContainsFunc(root, unicode.IsControl), !utf8.ValidString(root):
		faults = append(faults, fmt.Sprintf("--root %q has a stray space or an unprintable character; remove it", root))
	case !path.IsAbs(root):
		faults = append(faults, fmt.Sprintf("--root %q must be an absolute path, such as %s", root, defaultRoot))
	case path.Clean(root) == "/":
		faults = append(faults, "--root must be a directory of its own, not /")
	}
	// The kubelet, too, trims and lowers the name that it is given.
	o.nodeName = strings.ToLower(cmp.Or(strings.TrimSpace(o.nodeName), strings.TrimSpace(os.Getenv("NODE_NAME"))))
	if o.nodeName != "" && len(validation.IsDNS1123Subdomain(o.nodeName)) > 0 {
		faults = append(faults, fmt.Sprintf("%q cannot be a node's name; set --node-name or NODE_NAME to one from `kubectl get nodes`", o.nodeName))
	}
	if o.logging.Format != logsapi.DefaultLogFormat && o.logging.Format != logsapi.JSONLogFormat {
		faults = append(faults, fmt.Sprintf(`--logging-format %q must be "text" or "json"`, o.logging.Format))
	} else if errs := logsapi.Validate(o.logging, nil, nil); len(errs) > 0 {
		faults = append(faults, "logging flags: "+errs.ToAggregate().Error())
	}
	if o.logging.FlushFrequency.Duration.Duration <= 0 {
		faults = append(faults, "--log-flush-frequency must be above zero")
	}
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}
