package cli

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"strings"

	"k8s.io/client-go/rest"
)

// podToken is what a pod's service account token says about the pod. Tokens name the node from Kubernetes 1.30.
type podToken struct {
	Namespace string
	Node      struct{ Name string }
}

// readToken returns the zero value for other credentials. The signature is not checked, because the token is our own.
func readToken(config *rest.Config) podToken {
	token := config.BearerToken
	if data, err := os.ReadFile(config.BearerTokenFile); err == nil {
		token = string(data)
	}
	var claims struct {
		Kubernetes podToken `json:"kubernetes.io"`
	}
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	return claims.Kubernetes
}
