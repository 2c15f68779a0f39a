package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

func newDiscardCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "discard [CLAIM]", Short: "Purge a deleted or orphaned volume for good", Args: atMostOneClaim}
	flags := cmd.Flags()
	var common recoveryFlags
	common.addTo(flags, "how long to wait for the agent")
	yes := flags.BoolP("yes", "y", false, "do not ask before the data is removed for good")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validate(&f, flags.Arg(0))
		if flags.Arg(0) == "" {
			f.add("name a claim or a PV from `%s volumes -A`", commandName())
		}
		if common.timeout == 0 {
			f.add("--timeout must be above zero, since the request is withdrawn when it ends")
		}
		if err := f.err(); err != nil {
			return err
		}
		cluster, target, err := common.connect(name, cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return cluster.Discard(withoutClientLogs(cmd.Context()), target, common.timeout, func(data string) error {
			if *yes {
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "Discarding %s.\n", data)
				return err
			}
			_, _ = fmt.Fprintf(cmd.OutOrStdout(), "Remove %s, for good? [y/N] ", data)
			return readConfirmation(cmd.Context(), os.Stdin, cmd.OutOrStdout())
		})
	}
	return cmd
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
