//go:build linux

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// proxy stands between an agent and the real API server, to see its calls and to fail some.
type proxy struct {
	config    *rest.Config
	refusePVs atomic.Bool // answer the creation of a PV with an error
	refused   atomic.Int32

	mu    sync.Mutex
	calls []string // "METHOD path status"
}

// newProxy passes the agent's own token on, so the rights stay the same.
func (f *fixture) newProxy() *proxy {
	target, err := url.Parse(podConfig.Host)
	f.must(err)
	p := &proxy{config: rest.CopyConfig(podConfig)}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = log.New(io.Discard, "", 0)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(podConfig))
	f.must(err)
	forward.ModifyResponse = func(response *http.Response) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.calls = append(p.calls, fmt.Sprint(response.Request.Method, " ", response.Request.URL.Path, " ", response.StatusCode))
		return nil
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.refusePVs.Load() && r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/persistentvolumes") {
			p.refused.Add(1)
			http.Error(w, "no PVs today", http.StatusInternalServerError)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	certificate, err := tls.LoadX509KeyPair(podConfig.CAFile, filepath.Join(stateDir, "api.key"))
	f.must(err)
	server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{certificate}}, true
	server.Config.ErrorLog = forward.ErrorLog
	server.StartTLS()
	p.config.Host = server.URL
	f.proxies = append(f.proxies, server)
	return p
}

// callsWith returns the calls so far that contain text.
func (p *proxy) callsWith(text string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.calls), func(call string) bool { return !strings.Contains(call, text) })
}
