//go:build linux

package monitor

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

// Listen serves health and metrics until the result is closed. checkReady returns why the agent is not ready, or nil.
func Listen(address string, metrics prometheus.Gatherer, checkReady func() error) (io.Closer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf(
			"cannot open --listen: %w; choose another address (the addon's pod uses the node's network, so the port must be free on the node)",
			err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics",
		promhttp.HandlerFor(prometheus.Gatherers{metrics, prometheus.DefaultGatherer},
			promhttp.HandlerOpts{MaxRequestsInFlight: scrapesAtOnce}))
	healthy := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	routes.HandleFunc("GET /healthz", healthy)
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := checkReady(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			healthy(w, r)
		}
	})
	server := &http.Server{Handler: routes, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout}
	go func() { _ = server.Serve(listener) }()
	klog.InfoS("Serving health and metrics", "address", listener.Addr().String())
	return server, nil
}
