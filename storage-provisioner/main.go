// Command storage-provisioner gives every PersistentVolumeClaim a directory on a node.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cli"
)

// onNode stays nil on the systems on which no agent can run.
var onNode cli.Agent

func main() {
	ctx := context.Background()
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		// A lost terminal can send this signal twice, so its handler stays.
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // restores the default handlers, so a second signal ends the process at once
	os.Exit(cli.Run(ctx, onNode, os.Args[1:], os.Stdout, os.Stderr))
}
