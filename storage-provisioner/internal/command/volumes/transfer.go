// Package volumes implements the verbs that move data: export, import, move, snapshot, rollback and restore --replace.
// They plan from one reading of the cluster, and the agents check everything again before they act.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const pollPeriod = 50 * time.Millisecond

// Cluster is where data is moved.
type Cluster struct {
	*Recovery
	// Timeout bounds each wait for the cluster. It does not bound the copying.
	Timeout time.Duration
	// Terminal is where progress is shown, or nil.
	Terminal io.Writer
	// Dial is relay.Dial, unless a test connects the command to an agent in the same process.
	Dial func(context.Context, *rest.Config, *kube.API, *v1.Pod, []string) *relay.Conn

	config *rest.Config
	api    *kube.API
}

// Connect makes no API call. The verbs print what they do to out.
func Connect(config *rest.Config, out io.Writer) (*Cluster, error) {
	base, err := ConnectRecovery(config, out)
	if err != nil {
		return nil, err
	}
	api, err := kube.NewAPI(config)
	config = rest.CopyConfig(config)
	config.Timeout, config.WarningHandlerWithContext = 0, rest.NoWarnings{} // an exec lasts as long as the copying
	return &Cluster{Recovery: base, Dial: relay.Dial, config: config, api: api}, err
}

// poll calls done until it reports true or fails. After the timeout it returns late.
func (c *Cluster) poll(ctx context.Context, late func() error, done func() (bool, error)) error {
	for deadline := time.Now().Add(c.Timeout); ; {
		if finished, err := done(); finished || err != nil {
			return err
		} else if time.Now().After(deadline) {
			return late()
		} else if !kube.Sleep(ctx, pollPeriod) {
			return context.Cause(ctx)
		}
	}
}

// failure is an error together with what has become of the data.
type failure struct {
	error
	outcome string
}

func (f failure) Error() string {
	cause := strings.TrimSuffix(f.error.Error(), ".")
	if errors.Is(f.error, context.Canceled) {
		cause = "interrupted"
	}
	if errors.Is(f.error, relay.ErrLost) {
		return cause + ". " + f.outcome + " If an agent has stopped during a move or a replacement, no new pod can mount the volume until that agent is back."
	}
	return cause + ". " + f.outcome
}

func (f failure) Unwrap() error { return f.error }

// withOutcome returns nil for nil. outcome is a whole sentence.
func withOutcome(err error, outcome string, args ...any) error {
	if err == nil {
		return nil
	}
	return failure{err, fmt.Sprintf(outcome, args...)}
}

// forEach goes on after a failure, and prints each one unless there is only one item. verb is a past participle.
func forEach[T any](ctx context.Context, c *Cluster, items []T, verb string, act func(T) error) error {
	var failed int
	for _, item := range items {
		if err := act(item); err != nil && (len(items) == 1 || ctx.Err() != nil) {
			return err
		} else if err != nil {
			failed++
			c.Say("Not %s: %v", verb, err)
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %s could not be %s, for the reasons above", failed, text.Count(len(items), "volume"), verb)
	}
	return nil
}
