package cli

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
)

func TestJSONLogsHaveTheKeysOfKubernetes(t *testing.T) {
	var out strings.Builder
	log, _ := jsonFormat{}.Create(logsapi.LoggingConfiguration{Verbosity: 2}, logsapi.LoggingOptions{ErrorStream: &out})
	log.Info("Made", "claim", klog.KRef("shop", "db"), "after", time.Minute)
	log.V(2).Info("Detail")
	log.V(3).Info("Hidden")
	log.Error(errors.New("no room"), "Failed")

	got := regexp.MustCompile(`"ts":\d{13}(\.\d+)?,|:\d+"`).ReplaceAllString(out.String(), "~")
	const want = `{~"v":0,"caller":"cli/logging_test.go~,"msg":"Made","claim":{"name":"db","namespace":"shop"},"after":"1m0s"}
{~"v":2,"caller":"cli/logging_test.go~,"msg":"Detail"}
{~"caller":"cli/logging_test.go~,"msg":"Failed","err":"no room"}
`
	if got != want {
		t.Errorf("got:\n%s", out.String())
	}
}
