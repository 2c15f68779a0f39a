package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// pluginCompleterPrefix begins the file name that kubectl runs to complete a plugin's command line.
const pluginCompleterPrefix = "kubectl_complete-"

func newCompletionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "completion SHELL", Short: "Print the completion script for bash, zsh or fish",
		ValidArgs: []string{"bash", "zsh", "fish"}, Example: `
		# Turn on completion in this bash. It needs the package bash-completion.
		source <($0 completion bash)
		# Install it for zsh or fish.
		$0 completion zsh > "${fpath[1]}/_storage-provisioner"
		$0 completion fish > ~/.config/fish/conf.d/storage.fish
		# The kubectl plugin needs no script, but this link in a directory on PATH.
		ln -s kubectl-storage_provisioner kubectl_complete-storage_provisioner`}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		// The argument may be a path, as in `completion $SHELL`.
		switch out := cmd.OutOrStdout(); text.Fold(path.Base(strings.Join(args, " "))) {
		case "bash":
			return cmd.Root().GenBashCompletionV2(out, true)
		case "zsh":
			return cmd.Root().GenZshCompletion(out)
		case "fish":
			return cmd.Root().GenFishCompletion(out, true)
		}
		return usageError{errors.New("the shell must be one of bash, zsh, fish")}
	}
	return cmd
}

// configureCompletion says where the values of the flags come from, unless a verb has said that itself.
func configureCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	files, nodes := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), namesAt("/api/v1/nodes")
	for name, complete := range map[string]cobra.CompletionFunc{
		"node": nodes, "from": nodes, "to": nodes, "kubeconfig": files, "filename": files, "output-dir": files,
		"class":         namesAt("/apis/storage.k8s.io/v1/storageclasses"),
		"namespace":     namesAt("/api/v1/namespaces"),
		"context":       completeWith(contextNames),
		"default-class": choices(defaultClasses...),
		"for":           choices(manifest.Targets...),
		"take-over":     choices("local-path"),
	} {
		for _, cmd := range root.Commands() {
			// Fails if the verb lacks the flag, or completes it itself.
			_ = cmd.RegisterFlagCompletionFunc(name, complete)
		}
	}
}

func choices(values ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
}

// completionTimeout keeps a cluster that does not answer from blocking the user's shell.
const completionTimeout = 3 * time.Second

// completeWith offers the names that source lists for the command line that has been typed so far. A source returns
// nothing after an error, since a shell has no place to show one.
func completeWith(source func(*query) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		cmd.SetContext(ctx)
		names := placement.Filter(source(typedFor(cmd)), func(name string) bool {
			return strings.HasPrefix(name, prefix)
		})
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// typedFor returns the flags that choose a cluster and a namespace. A flag that the command lacks stays empty.
func typedFor(cmd *cobra.Command) *query {
	q, flags := &query{}, cmd.Flags()
	q.Command, q.requestTimeout = cmd, "0"
	q.kubeconfig, _ = flags.GetString("kubeconfig")
	q.context, _ = flags.GetString("context")
	q.namespace, _ = flags.GetString("namespace")
	q.as, _ = flags.GetString("as")
	q.asGroups, _ = flags.GetStringArray("as-group")
	return q
}

// listNames returns the names of the objects at an API path. nameOf returns "" to leave one out.
func (q *query) listNames(path string, nameOf func(metav1.Object) string) (names []string) {
	client, err := q.connect(io.Discard)
	if err != nil {
		return nil
	}
	var list metav1.PartialObjectMetadataList
	data, _ := client.Core.RESTClient().Get().AbsPath(path).DoRaw(q.Context())
	_ = json.Unmarshal(data, &list)
	for _, item := range list.Items {
		if name := nameOf(&item); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func namesAt(path string) cobra.CompletionFunc {
	return completeWith(func(q *query) []string { return q.listNames(path, metav1.Object.GetName) })
}

// namesOfClaims returns a source that has a name for each claim of the namespace.
func namesOfClaims(nameOf func(metav1.Object) string) func(*query) []string {
	return func(q *query) []string {
		namespace := q.orDefaultNamespace(text.Fold(q.namespace))
		return q.listNames("/api/v1/namespaces/"+namespace+"/persistentvolumeclaims", nameOf)
	}
}

var claimNames, snapshotNames = namesOfClaims(metav1.Object.GetName), namesOfClaims(volume.SnapshotName)

func leftoverNames(q *query) (names []string) {
	if q.read(report.ListResources...) != nil {
		return nil
	}
	for _, v := range report.List(q.state, q.namespace, labels.Everything()).Volumes {
		name := v.Claim
		if name == "" || v.SupersededBy != "" {
			name = v.Volume // only this ID names superseded contents
		}
		// An orphan's name can come from any directory on a node, and a shell would expand special characters.
		if !v.HasPV() && isObjectName(name) {
			names = append(names, name)
		}
	}
	return names
}

func contextNames(q *query) []string {
	kubeconfig, _ := q.loader().RawConfig()
	return slices.Collect(maps.Keys(kubeconfig.Contexts))
}
