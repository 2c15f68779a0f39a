package cluster

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// Client is how a command calls the API server and prints what it does.
type Client struct {
	*kube.API
	Config *rest.Config
	// Terminal is where progress is shown, or nil.
	Terminal io.Writer

	out  io.Writer
	said sync.Map
	// serverTime is when the API server first answered the current Read. By the end of a slow list, a lock that was
	// read early would seem to have expired. A cluster in a virtual machine often has the wrong time after its host has
	// slept.
	serverTime atomic.Pointer[time.Time]
}

// Connect makes no API call.
func Connect(config *rest.Config, out io.Writer) (c *Client, err error) {
	c, config = &Client{Config: config, out: out}, rest.CopyConfig(config)
	config.Wrap(kube.OnResponse(func(response *http.Response) {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			c.serverTime.CompareAndSwap(nil, &date)
		}
	}))
	c.API, err = kube.NewAPI(config)
	return c, err
}

// Say prints a line.
func (c *Client) Say(format string, args ...any) {
	c.ShowProgress("")
	_, _ = fmt.Fprintln(c.out, text.OneLine(fmt.Sprintf(format, args...)))
}

// ShowProgress replaces the last line of the Terminal.
func (c *Client) ShowProgress(line string) {
	if c.Terminal != nil {
		_, _ = fmt.Fprintf(c.Terminal, "\r\x1b[K%.78s", text.OneLine(line))
	}
}

// SayOnce is Say for a loop that waits, and would print the same line in each round.
func (c *Client) SayOnce(format string, args ...any) {
	if _, said := c.said.LoadOrStore(fmt.Sprintf(format, args...), true); !said {
		c.Say(format, args...)
	}
}
