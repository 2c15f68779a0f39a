package cli

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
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
	user := `auth-provider: {name: oidc, config: {idp-issuer-url: "https://127.0.0.1", client-id: kubectl, id-token: ` + token + `}}`
	succeed(t, "volumes", serve(t, requiring("Authorization", "Bearer "+token, objects{}), user))
}

func TestACredentialPluginMayTakeLongerThanTheRequestTimeout(t *testing.T) {
	const version = "client.authentication.k8s.io/v1"
	script := `sleep 2; echo '{"apiVersion":"` + version + `","kind":"ExecCredential","status":{"token":"secret"}}'`
	user := fmt.Sprintf(`exec: {apiVersion: %s, interactiveMode: Never, command: sh, args: [-c, %q]}`, version, script)
	succeed(t, "volumes", "--request-timeout=1500ms", serve(t, requiring("Authorization", "Bearer secret", objects{}), user))
}

func TestImpersonation(t *testing.T) {
	kubeconfig := serve(t, requiring("Impersonate-User", "alice", requiring("Impersonate-Group", "dev ops", objects{allNodes: readyNodes("n1")})), "")
	as := []string{kubeconfig, "--as=alice", "--as-group=dev", "--as-group=ops"}
	wantText(t, succeed(t, append(as, "status")...), "n1\t")
	wantText(t, succeed(t, "__complete", "move", kubeconfig, "--as=alice", "--as-group=dev", "--as-group=ops", "--to", ""), "n1\n")
	if code, _, stderr := invoke(t, "status", kubeconfig, "--as-group=dev"); code != exitUsage || !strings.Contains(stderr, "add --as") {
		t.Errorf("a group without a user: exit %d: %s", code, stderr)
	}
}

func TestRestoreTakesAsForTheNameOfTheClaim(t *testing.T) {
	kubeconfig := serve(t, requiring("Impersonate-User", "", shop("")), "")
	_, stdout, stderr := invoke(t, "restore", trashID, "--as=alice", "--dry-run", kubeconfig)
	wantText(t, stdout+stderr, "shop/alice")
}

func TestTheRequestTimeoutIsNamedWhenItEnds(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"cannot reach":          func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"429 Too Many Requests": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
	} {
		_, _, stderr := invoke(t, "volumes", "--request-timeout=1", serve(t, handler, ""))
		wantText(t, stderr, "--request-timeout of 1s", want)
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
