package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// completionTimeout keeps a cluster that does not answer from blocking the user's shell.
const completionTimeout = 3 * time.Second

// nameSource lists names in the cluster that the command line chooses. args are the arguments typed so far.
type nameSource func(ctx context.Context, n *namespaceFlags, args []string) []string

var (
	nodeNames      = namesAt("/api/v1/nodes")
	namespaceNames = namesAt("/api/v1/namespaces")
	classNames     = namesAt("/apis/storage.k8s.io/v1/storageclasses")

	claimNames nameSource = func(ctx context.Context, n *namespaceFlags, _ []string) []string {
		return listNames(ctx, n, claimsPath(n), func(metav1.ObjectMeta) bool { return true })
	}
	// snapshotNames has the snapshots of the claim that has been typed, or else all snapshots.
	snapshotNames nameSource = func(ctx context.Context, n *namespaceFlags, args []string) []string {
		claim := n.parseClaimName(new(flagErrors), cmp.Or(args...))
		return listNames(ctx, n, claimsPath(n), func(object metav1.ObjectMeta) bool {
			source := object.Annotations[volume.AnnSnapshotOf]
			return source != "" && (claim == "" || source == claim)
		})
	}
	leftoverNames nameSource = func(ctx context.Context, n *namespaceFlags, _ []string) (names []string) {
		query := queryFlags{namespaceFlags: *n}
		s, err := query.readCluster(ctx, report.ListResources...)
		if err != nil {
			return nil
		}
		for _, v := range report.List(s, query.namespace, labels.Everything()).Volumes {
			name := v.Claim
			if name == "" || v.SupersededBy != "" {
				name = v.Volume // only this ID names superseded contents
			}
			// An orphan's name can come from any directory on a node, and a shell would expand special characters.
			if !v.HasPV() && len(validation.IsDNS1123Subdomain(name)) == 0 {
				names = append(names, name)
			}
		}
		return names
	}
)

func claimsPath(n *namespaceFlags) string {
	return path.Join("/api/v1/namespaces", n.namespaceOrDefault(), "persistentvolumeclaims")
}

func namesAt(path string) nameSource {
	return func(ctx context.Context, n *namespaceFlags, _ []string) []string {
		return listNames(ctx, n, path, func(metav1.ObjectMeta) bool { return true })
	}
}

// listNames returns nothing after an error, since a shell has no place to show one.
func listNames(ctx context.Context, n *namespaceFlags, path string, keep func(metav1.ObjectMeta) bool) (names []string) {
	config, err := n.config()
	if err != nil {
		return nil
	}
	api, err := kube.NewAPI(config)
	if err != nil {
		return nil
	}
	var list metav1.PartialObjectMetadataList
	data, _ := api.Core.RESTClient().Get().AbsPath(path).DoRaw(ctx)
	_ = json.Unmarshal(data, &list)
	for _, item := range list.Items {
		if keep(item.ObjectMeta) {
			names = append(names, item.Name)
		}
	}
	return names
}

func (source nameSource) complete(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(withoutClientLogs(cmd.Context()), completionTimeout)
	defer cancel()
	return withPrefix(source(ctx, flagsTypedFor(cmd), args), prefix)
}

// completeArgument offers nothing once the command has all the arguments that it takes.
func (source nameSource) completeArgument(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if cmd.ValidateArgs(slices.Concat(args, []string{prefix})) != nil {
		return withPrefix(nil, prefix)
	}
	return source.complete(cmd, args, prefix)
}

func completeContext(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	kubeconfig, _ := flagsTypedFor(cmd).loader().RawConfig()
	return withPrefix(slices.Collect(maps.Keys(kubeconfig.Contexts)), prefix)
}

// flagsTypedFor returns the flags that choose a cluster and a namespace. A flag that the command lacks stays empty.
func flagsTypedFor(cmd *cobra.Command) *namespaceFlags {
	n, flags := &namespaceFlags{}, cmd.Flags()
	n.kubeconfig, _ = flags.GetString("kubeconfig")
	n.context, _ = flags.GetString("context")
	namespace, _ := flags.GetString("namespace")
	n.namespace = text.Fold(namespace)
	if groups, err := flags.GetStringArray("as-group"); err == nil && flags.Changed("as") {
		n.as, _ = flags.GetString("as")
		n.asGroups = groups
	}
	return n
}

func withPrefix(names []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
