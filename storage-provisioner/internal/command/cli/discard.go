package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newDiscardCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "discard [CLAIM...]", Short: "Delete trash or orphans for good", Example: `
		# Free the space of the deleted claim data now.
		$0 discard data
		# Delete all trash and orphans of a namespace, without a question.
		$0 discard --all -n shop --yes`}
	flags := cmd.Flags()
	var common recoveryFlags
	common.addTo(flags, copiedNodeUsage, "how long to wait for the agent")
	yes := flags.BoolP("yes", "y", false, "do not ask before the data is removed for good")
	all := flags.Bool("all", false, "discard all the trash and orphans of the namespace that -n gives, or with -A of the cluster")
	everywhere := flags.BoolP("all-namespaces", "A", false, "with --all, discard in every namespace")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var f flagErrors
		switch {
		case *all && len(args) > 0:
			f.add("--all takes no names")
		case *all && *everywhere == (common.namespace != ""):
			f.add("--all needs either -n or -A")
		case *all:
			args = []string{""}
		case len(args) == 0, slices.Contains(args, ""):
			f.add("name a claim or a PV from `%s volumes -A`, or give --all", commandName())
		case *everywhere:
			f.add("-A goes with --all; a PV's name is found in any namespace without -A")
		}
		var targets []volumes.Target
		for _, arg := range args {
			own := common // each argument may give a namespace
			name := own.validate(&f, arg)
			targets = append(targets, own.target(name))
		}
		return common.runTransfer(cmd, slices.Compact(f), cmd.OutOrStdout(), func(ctx context.Context, c *volumes.Cluster) error {
			return c.Discard(ctx, targets, func(data []string) error { return confirmDiscard(cmd, data, *yes) })
		})
	}
	return cmd
}

func confirmDiscard(cmd *cobra.Command, data []string, yes bool) error {
	out := cmd.OutOrStdout()
	switch {
	case yes:
		_, err := fmt.Fprintf(out, "Discarding %s.\n", strings.Join(data, ".\nDiscarding "))
		return err
	case len(data) == 1:
		_, _ = fmt.Fprintf(out, "Remove %s, for good? [y/N] ", data[0])
	default:
		_, _ = fmt.Fprintf(out, "This removes:\n  %s\nRemove these %d volumes for good? [y/N] ", strings.Join(data, "\n  "), len(data))
	}
	return readConfirmation(cmd.Context(), os.Stdin, out)
}

func readConfirmation(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(stdin).ReadString('\n')
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		_, _ = fmt.Fprintln(stdout)
	}
	if answer = text.Fold(answer); answer != "y" && answer != "yes" {
		return errors.New("nothing was discarded; answer y, or give --yes")
	}
	return nil
}
