package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

func bindDiscard(flags *pflag.FlagSet) action {
	var target targetFlags
	target.bind(flags, "how long to wait for the agent")
	yes := flags.BoolP("yes", "y", false, "do not ask before the data is removed for good")
	return func(ctx context.Context, stdout io.Writer) error {
		var f faults
		name := target.check(&f, flags.Arg(0))
		if flags.Arg(0) == "" {
			f.add("name a claim or a PV from `%s volumes -A`", calledAs())
		}
		if target.timeout == 0 {
			f.add("--timeout must be above zero, since the request is withdrawn when it ends")
		}
		if err := f.err(); err != nil {
			return err
		}
		cluster, what, err := target.connect(name, stdout)
		if err != nil {
			return err
		}
		return cluster.Discard(quietly(ctx), what, target.timeout, func(data string) error {
			if *yes {
				_, err := fmt.Fprintf(stdout, "Discarding %s.\n", data)
				return err
			}
			_, _ = fmt.Fprintf(stdout, "Remove %s, for good? [y/N] ", data)
			return confirmed(ctx, os.Stdin, stdout)
		})
	}
}

func confirmed(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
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
