package cli

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// This file has what the verbs that move data share.

const waitUsage = "how long each wait for the cluster may take; copying has no limit"

func addRestartPods(flags *pflag.FlagSet, restart *bool) {
	flags.BoolVar(restart, "restart-pods", false, "delete the pods that use the claim, so that their controllers start them on the new contents")
}

// validateClaim is validate for a verb that needs a claim's name.
func (r *recoveryFlags) validateClaim(f *flagErrors, input string) string {
	if input == "" {
		f.add("name a claim from `kubectl get pvc`")
	}
	return r.validate(f, input)
}

// validateName folds the value of a flag that names an object, if the flag was given.
func (f *flagErrors) validateName(flags *pflag.FlagSet, flag string, value *string) {
	input := *value
	if *value = text.Fold(input); flags.Changed(flag) && len(validation.IsDNS1123Subdomain(*value)) > 0 {
		f.add("--%s %s must be a name of lower-case letters, digits, \"-\" and \".\", with no namespace", flag, text.Quote(input))
	}
}

// foldNode also accepts a node as `kubectl get -o name` prints it.
func foldNode(input string) string { return strings.TrimPrefix(text.Fold(input), "node/") }

// runTransfer is run for a verb that cannot do without waiting.
func (r *recoveryFlags) runTransfer(cmd *cobra.Command, f flagErrors, out io.Writer, verb func(context.Context, *volumes.Cluster) error) error {
	if r.timeout == 0 {
		f.add("--timeout must be above zero")
	}
	return r.run(cmd, f, out, verb)
}

// run runs a verb unless its flags have errors. The verb prints what it does to out.
func (r *recoveryFlags) run(cmd *cobra.Command, f flagErrors, out io.Writer, verb func(context.Context, *volumes.Cluster) error) error {
	if err := f.err(); err != nil {
		return err
	}
	client, err := r.connect(out)
	if err != nil {
		return err
	}
	c := &volumes.Cluster{Client: client, Timeout: r.timeout, Dial: relay.Dial}
	if isTerminal(cmd.ErrOrStderr()) && os.Getenv("TERM") != "dumb" {
		c.Terminal = cmd.ErrOrStderr()
	}
	// The streams of an exec log their errors without a context. The same errors are returned.
	klog.SetLogger(klog.Logger{})
	return verb(withoutClientLogs(cmd.Context()), c)
}

// remoteFile matches a URL, and the addresses of scp, rsync and rclone. A single letter before
// the colon is a drive of Windows, and a colon between digits is part of a time.
var remoteFile = regexp.MustCompile(`^[^/\\:]+([^/\\:0-9]:|[0-9]:(\D|$))`)

// validateFile checks --filename. With all it names a directory.
func (f *flagErrors) validateFile(file string, all bool) {
	info, err := os.Stat(file)
	switch isDirectory := err == nil && info.IsDir() || strings.HasSuffix(file, "/"); {
	case file == "" && all:
		f.add("name a directory with -f")
	case file == "":
		f.add("name a file with -f, or give -f - for a pipe")
	case remoteFile.MatchString(file):
		f.add("%s is a URL or a remote address, and -f takes only a local path; copy the archives with another program, give -f - for a pipe, or put ./ before a local name",
			text.Quote(file))
	case all && (file == volumes.StandardStream || err == nil && !isDirectory):
		f.add("with --all, -f names a directory, and %s is not a directory", text.Quote(file))
	case !all && isDirectory:
		f.add("%s is a directory; name a file, or give --all", text.Quote(file))
	}
}
