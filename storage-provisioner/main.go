// Command storage-provisioner gives every PersistentVolumeClaim a directory on a node.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // restores the default handlers, so a second signal ends the process at once
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
