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
	config  *rest.Config
	server  *httptest.Server
	rule    atomic.Pointer[rule]
	refused atomic.Int32
	written atomic.Int64 // bytes in the bodies of calls, without the renewals of the locks

	mu    sync.Mutex
	calls []string // "METHOD path status"
}

// rule returns the status with which to refuse a call, or 0 to pass it on.
type rule func(*http.Request) int

func (p *proxy) apply(r rule) { p.rule.Store(&r) }

func passAll(*http.Request) int { return 0 }

func isAboutPVs(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/api/v1/persistentvolumes")
}

// failPVs fails the calls about PVs that use an HTTP method.
func failPVs(method string) rule {
	return func(r *http.Request) int {
		if r.Method == method && isAboutPVs(r) {
			return http.StatusServiceUnavailable
		}
		return 0
	}
}

// startBehindProxy starts an agent whose calls are subject to a rule.
func (f *fixture) startBehindProxy(r rule, args ...string) *proxy {
	p := f.newProxy()
	p.apply(r)
	f.start(launch{config: p.config, args: args})
	return p
}

// newProxy passes the agent's own token on, so the rights stay the same.
func (f *fixture) newProxy() *proxy { return f.newProxyFor(podConfig) }

func (f *fixture) newProxyFor(config *rest.Config) *proxy {
	target, err := url.Parse(config.Host)
	f.must(err)
	p := &proxy{config: rest.CopyConfig(config)}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = log.New(io.Discard, "", 0)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(config))
	f.must(err)
	forward.ModifyResponse = func(response *http.Response) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.calls = append(p.calls, fmt.Sprint(response.Request.Method, " ", response.Request.URL.Path, " ", response.StatusCode))
		return nil
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := (*p.rule.Load())(r); status != 0 {
			p.refused.Add(1)
			http.Error(w, "refused by the test", status)
			return
		}
		if r.Method != http.MethodPut || !strings.Contains(r.URL.Path, "/namespaces/kube-system/") {
			p.written.Add(r.ContentLength)
		}
		forward.ServeHTTP(w, r)
	}))
	certificate, err := tls.LoadX509KeyPair(config.CAFile, filepath.Join(stateDir, "api.key"))
	f.must(err)
	server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{certificate}}, true
	server.Config.ErrorLog = forward.ErrorLog
	server.StartTLS()
	p.server, p.config.Host = server, server.URL
	f.proxies = append(f.proxies, server)
	return p
}

// callsWith returns the calls so far that contain text.
func (p *proxy) callsWith(text string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.calls), func(call string) bool { return !strings.Contains(call, text) })
}
