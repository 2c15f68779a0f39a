package volumes

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const slowPollPeriod = 250 * time.Millisecond

// Cluster is where data is restored or discarded.
type Recovery struct {
	config *rest.Config
	api    *kube.API
	out    io.Writer
	saying sync.Mutex
	said   map[string]bool
}

// Connect makes no API call. The verbs print their progress to out.
func ConnectRecovery(config *rest.Config, out io.Writer) (*Recovery, error) {
	api, err := kube.NewAPI(config)
	return &Recovery{config: config, api: api, out: out, said: map[string]bool{}}, err
}

// Say prints a line, unless the same line has been printed already.
func (c *Recovery) Say(format string, args ...any) {
	c.saying.Lock()
	defer c.saying.Unlock()
	if line := text.OneLine(fmt.Sprintf(format, args...)); !c.said[line] {
		c.said[line] = true
		_, _ = fmt.Fprintln(c.out, line)
	}
}

// Target is what the user has named.
type Target struct {
	Name      string // of a claim or a PV; "" for all
	Namespace string
	Chosen    bool   // the user gave the namespace with -n, so no other namespace is searched
	Node      string // "" for any
}

func (t Target) query() protocol.Query {
	return protocol.Query{Namespace: t.Namespace, Name: t.Name, AnyNamespace: !t.Chosen}
}

func (t Target) onNode(found []protocol.Located) []protocol.Located {
	return slices.DeleteFunc(slices.Clone(found), func(left protocol.Located) bool { return t.Node != "" && left.Node != t.Node })
}
