//go:build linux

package agent

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/klog/v2"
)

const (
	scrapeTimeout = 30 * time.Second
	scrapesAtOnce = 4
)

// listen serves health and metrics from before the agent is ready, so that it can say why it is not.
func (a *agent) listen(address string) (io.Closer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot open --listen: %w; choose another address, which on the node's network must be free on the node", err)
	}
	ours := prometheus.NewRegistry()
	ours.MustRegister(a.operations.attempts, a.operations.errors, a.operations.seconds, state{a})
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{ours, prometheus.DefaultGatherer}, promhttp.HandlerOpts{MaxRequestsInFlight: scrapesAtOnce}))
	routes.Handle("GET /healthz", verdict(func() string { return "" }))
	routes.Handle("GET /readyz", verdict(a.whyNotReady))
	server := &http.Server{Handler: routes, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout}
	go func() { _ = server.Serve(listener) }()
	klog.InfoS("Serving health and metrics", "address", listener.Addr().String())
	return server, nil
}

func verdict(trouble func() string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if why := trouble(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

func (a *agent) whyNotReady() string {
	switch {
	case !a.synced.Load():
		return "still starting; the log says what it waits for"
	case a.api.Stalled():
		return "the API server cannot be reached, or refuses the agent"
	case a.disks[0].last() == nil:
		return a.disks[0].lastFault()
	}
	return a.role.whyNotReady()
}
