package cli

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// requiring passes on the requests that have these values of a header, and refuses all others.
func requiring(header, values string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A value may be repeated, because cobra parses the flags twice for a completion.
		if strings.Join(slices.Compact(slices.Sorted(slices.Values(r.Header.Values(header)))), " ") != values {
			http.Error(w, "wrong "+header, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func TestTheOIDCAuthProviderIsUsed(t *testing.T) {
	token := "h." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":99999999999}`)) + ".s"
	user := `auth-provider: {name: oidc, config: {idp-issuer-url: "https://127.0.0.1", client-id: kubectl, id-token: ` +
		token + `}}`
	succeed(t, "volumes", serve(t, requiring("Authorization", "Bearer "+token, objects{}), user))
}

func TestACredentialPluginMayTakeLongerThanTheRequestTimeout(t *testing.T) {
	const version = "client.authentication.k8s.io/v1"
	script := `sleep 2; echo '{"apiVersion":"` + version + `","kind":"ExecCredential","status":{"token":"secret"}}'`
	user := fmt.Sprintf(`exec: {apiVersion: %s, interactiveMode: Never, command: sh, args: [-c, %q]}`, version, script)
	succeed(t, "volumes", "--request-timeout=1500ms",
		serve(t, requiring("Authorization", "Bearer secret", objects{}), user))
}

func TestImpersonation(t *testing.T) {
	kubeconfig := serve(t,
		requiring("Impersonate-User", "alice",
			requiring("Impersonate-Group", "dev ops", objects{allNodes: readyNodes("n1")})), "")
	as := []string{kubeconfig, "--as=alice", "--as-group=dev", "--as-group=ops"}
	wantText(t, succeed(t, append(as, "status")...), "n1\t")
	wantText(t,
		succeed(t, "__complete", "move", kubeconfig, "--as=alice", "--as-group=dev", "--as-group=ops", "--to", ""),
		"n1\n")
	if code, _, stderr := invoke(t, "status", kubeconfig, "--as-group=dev"); code != exitUsage ||
		!strings.Contains(stderr, "add --as") {
		t.Errorf("a group without a user: exit %d: %s", code, stderr)
	}
}

func TestRestoreImpersonatesWithAsAndNamesTheClaimWithName(t *testing.T) {
	kubeconfig := serve(t, requiring("Impersonate-User", "alice", shop("")), "")
	_, stdout, stderr := invoke(t, "restore", trashID, "--as=alice", "--name=again", "--dry-run", kubeconfig)
	wantText(t, stdout+stderr, "shop/again")

}

// The loader of client-go ignores these flags when it falls back to a pod's credentials.
func TestFlagsApplyToAPodsCredentials(t *testing.T) {
	c, flags := clusterFlags{loaded: podCredentials{}}, &pflag.FlagSet{}
	c.addTo(flags)
	if err := flags.Parse([]string{"--as=alice", "--as-group=dev"}); err != nil {
		t.Fatal(err)
	}
	config, err := c.config()
	want := rest.ImpersonationConfig{UserName: "alice", Groups: []string{"dev"}}
	if err != nil || !reflect.DeepEqual(config.Impersonate, want) || config.Timeout != 30*time.Second {
		t.Errorf("got %+v, %v", config, err)
	}
}

type (
	loader         = clientcmd.ClientConfig
	podCredentials struct{ loader }
)

func (podCredentials) ClientConfig() (*rest.Config, error) {
	return &rest.Config{BearerToken: "token"}, nil
}

func TestTheRequestTimeoutIsNamedWhenItEnds(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"cannot reach": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"429 Too Many Requests": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusTooManyRequests)
		},
	} {
		_, _, stderr := invoke(t, "volumes", "--request-timeout=1", serve(t, handler, ""))
		wantText(t, stderr, "raise --request-timeout", want)
	}
}

func TestACommandOutlastsThrottling(t *testing.T) {
	var attempts atomic.Int32
	kubeconfig := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == allClaims && attempts.Add(1) <= 3 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		shop("").ServeHTTP(w, r)
	}), "")
	wantText(t, succeed(t, "volumes", "--request-timeout=0", kubeconfig), "\ndb\t")
}
