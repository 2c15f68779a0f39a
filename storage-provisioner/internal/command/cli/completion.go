package cli

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// pluginCompleterPrefix begins the file name that kubectl runs to complete a plugin's command line.
const pluginCompleterPrefix = "kubectl_complete-"

var shells = []string{"bash", "zsh", "fish"}

func newCompletionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "completion SHELL", Short: "Print the completion script for bash, zsh or fish",
		ValidArgs: shells, Example: `
		# Turn on completion in this bash. It needs the package bash-completion.
		source <($0 completion bash)
		# Install it for zsh or fish.
		$0 completion zsh > "${fpath[1]}/_storage-provisioner"
		$0 completion fish > ~/.config/fish/conf.d/storage.fish
		# The kubectl plugin needs no script, but this link in a directory on PATH.
		ln -s kubectl-storage_provisioner kubectl_complete-storage_provisioner`}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var f flagErrors
		shell := strings.Join(args, " ")
		if len(args) == 1 && strings.HasPrefix(shell, "/") {
			shell = path.Base(shell) // as in `completion $SHELL`
		}
		if f.validateChoice("the shell", &shell, shells...); f != nil {
			return f.err()
		}
		switch out := cmd.OutOrStdout(); shell {
		case "bash":
			return cmd.Root().GenBashCompletionV2(out, true)
		case "zsh":
			return cmd.Root().GenZshCompletion(out)
		default:
			return cmd.Root().GenFishCompletion(out, true)
		}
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
		"context":       nameSource(contextNames).complete,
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

// unquoteFlagUsages removes the backquotes that name a flag's value. The help removes them itself, but a shell shows
// them.
func unquoteFlagUsages(root *cobra.Command) {
	for _, cmd := range append([]*cobra.Command{root}, root.Commands()...) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { _, flag.Usage = pflag.UnquoteUsage(flag) })
	}
}

// completionTimeout keeps a cluster that does not answer from blocking the user's shell.
const completionTimeout = 3 * time.Second

// nameSource lists names for the command line that has been typed so far. It returns nothing after an error, since a
// shell has no place to show one.
type nameSource func(*query) []string

func (source nameSource) complete(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	cmd.SetContext(ctx)
	names := slices.DeleteFunc(source(typedFor(cmd)), func(name string) bool {
		return !strings.HasPrefix(name, prefix)
	})
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

// completeArgument offers nothing once the command has all the arguments that it takes.
func (source nameSource) completeArgument(
	cmd *cobra.Command, args []string, prefix string,
) ([]string, cobra.ShellCompDirective) {
	if cmd.ValidateArgs(slices.Concat(args, []string{prefix})) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return source.complete(cmd, args, prefix)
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
	return nameSource(func(q *query) []string { return q.listNames(path, metav1.Object.GetName) }).complete
}

func (q *query) claimsPath() string {
	return "/api/v1/namespaces/" + q.orDefaultNamespace(text.Fold(q.namespace)) + "/persistentvolumeclaims"
}

func claimNames(q *query) []string {
	return q.listNames(q.claimsPath(), metav1.Object.GetName)
}

// snapshotNames has the snapshots of the claim that has been typed, or else all snapshots.
func snapshotNames(q *query) []string {
	var claim string
	if !workloadPrefix.MatchString(q.Flags().Arg(0)) {
		q.namespace, claim = q.parseClaim(q.Flags().Arg(0))
	}
	return q.listNames(q.claimsPath(), func(snapshot metav1.Object) string {
		if claim != "" && snapshot.GetAnnotations()[volume.AnnSnapshotOf] != claim {
			return ""
		}
		return volume.SnapshotName(snapshot)
	})
}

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
