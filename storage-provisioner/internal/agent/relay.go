//go:build linux

package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
)

// startTimeout is how long an agent that has just started is given to listen.
const startTimeout = 5 * time.Second

// Relay is the verb relay. It connects to the socket in one of an agent's roots, and copies bytes until either end closes.
func (Program) Relay(ctx context.Context, roots []string, stdin io.Reader, stdout io.Writer) error {
	var agent net.Conn
	var err error
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, startTimeout, true, func(context.Context) (bool, error) {
		for _, root := range roots {
			if agent, err = store.Connect(root); err == nil {
				return true, nil
			}
		}
		return false, nil
	})
	if agent == nil {
		return fmt.Errorf("no agent listens in %q (%w); its log may say why", roots, cmp.Or(err, ctx.Err()))
	}
	go func() {
		_, _ = io.Copy(agent, stdin)
		_ = agent.(*net.UnixConn).CloseWrite()
	}()
	// The frames tell the command whether it has got everything.
	_, _ = io.Copy(stdout, agent)
	return agent.Close()
}
