package cluster

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

// The end-to-end tests have too few objects to fill a page.
func TestReadFollowsPagesAndStartsAgainIfTheyExpire(t *testing.T) {
	for _, expire := range []bool{false, true} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			const list = `{"kind":"PersistentVolumeClaimList","apiVersion":"v1","metadata":{"continue":%q},"items":[%s]}`
			const a, b = `{"metadata":{"name":"a"}}`, `{"metadata":{"name":"b"}}`
			switch query := r.URL.Query(); {
			case !query.Has("limit"):
				_, _ = fmt.Fprintf(w, list, "", a+","+b)
			case !query.Has("continue"):
				_, _ = fmt.Fprintf(w, list, "next", a)
			case expire:
				w.WriteHeader(http.StatusGone)
				_, _ = fmt.Fprint(w,
					`{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`)
			default:
				_, _ = fmt.Fprintf(w, list, "", b)
			}
		}))
		client, _ := Connect(&rest.Config{Host: server.URL}, io.Discard)
		s, err := client.Read(t.Context(), "", Claims)
		server.Close()
		if err != nil || len(s.Claims) != 2 || s.Claims[0].Name != "a" || s.Claims[1].Name != "b" {
			t.Errorf("expire=%v: got %+v, %v", expire, s, err)
		}
	}
}

func TestOnlyAWaitingLoopLeavesOutARepeatedLine(t *testing.T) {
	var out strings.Builder
	client, _ := Connect(&rest.Config{Host: "unused.invalid"}, &out)
	for range 2 {
		client.SayOnce("waiting")
		client.Say("a note")
	}
	if got := out.String(); got != "waiting\na note\na note\n" {
		t.Errorf("got %q", got)
	}
}
