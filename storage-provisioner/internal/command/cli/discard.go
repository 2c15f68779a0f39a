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

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newDiscardCommand() *cobra.Command {
	a, flags := newAction(copiedNodeUsage, "how long to wait for the agent", &cobra.Command{
		Use: "discard [CLAIM...]", Short: "Delete trash or orphans for good", Example: `
		# Free the space of the deleted claim data now.
		$0 discard data
		# Delete all trash and orphans of a namespace, without a question.
		$0 discard --all -n shop --yes`})
	a.ValidArgsFunction = nameSource(leftoverNames).completeArgument
	yes := flags.BoolP("yes", "y", false, "do not ask before the data is removed for good")
	all := flags.Bool("all", false,
		"discard all the trash and orphans of the namespace that -n gives, or with -A of the cluster")
	everywhere := flags.BoolP("all-namespaces", "A", false, "with --all, discard in every namespace")
	a.check = func() {
		if names := flags.Args(); *all {
			a.refuseIf(len(names) > 0, "--all takes no names")
			a.refuseIf(*everywhere == a.target.Chosen, "--all needs either -n or -A")
		} else {
			a.refuseIf(len(names) == 0 || slices.Contains(names, ""), nameALeftover, commandName())
			a.refuseIf(*everywhere, "-A goes with --all; a PV's name is found in any namespace without -A")
		}
	}
	a.act = func(ctx context.Context) error {
		return a.Discard(ctx, a.targets, func(data []string) error {
			return confirmDiscard(ctx, a.OutOrStdout(), data, *yes)
		})
	}
	return a.Command
}

func confirmDiscard(ctx context.Context, out io.Writer, data []string, yes bool) error {
	switch {
	case yes:
		_, err := fmt.Fprintf(out, "Discarding %s.\n", strings.Join(data, ".\nDiscarding "))
		return err
	case len(data) == 1:
		_, _ = fmt.Fprintf(out, "Remove %s, for good? [y/N] ", data[0])
	default:
		_, _ = fmt.Fprintf(out, "This removes:\n  %s\nRemove these %d volumes for good? [y/N] ",
			strings.Join(data, "\n  "), len(data))
	}
	answer := readLine(ctx)
	if !strings.HasSuffix(answer, "\n") {
		_, _ = fmt.Fprintln(out)
	}
	if answer = text.Fold(answer); answer != "y" && answer != "yes" {
		return errors.New("nothing was discarded; answer y, or give --yes")
	}
	return nil
}

// readLine returns "" if ctx ends first.
func readLine(ctx context.Context) (line string) {
	lines := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		lines <- line
	}()
	select {
	case line = <-lines:
	case <-ctx.Done():
	}
	return line
}
