package volumes

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// fakeReport holds one object's annotations, and lets an agent act on them before each read.
type fakeReport struct {
	annotations map[string]string
	agent       func(annotations map[string]string)
}

func (f fakeReport) Get(context.Context, string, metav1.GetOptions) (*v1.ConfigMap, error) {
	f.agent(f.annotations)
	return &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Annotations: f.annotations}}, nil
}

func (f fakeReport) Patch(ctx context.Context, _ string, _ types.PatchType, data []byte, _ metav1.PatchOptions, _ ...string) (*v1.ConfigMap, error) {
	var patch v1.ConfigMap
	if err := json.Unmarshal(data, &patch); err != nil || ctx.Err() != nil {
		return nil, fmt.Errorf("bad or cancelled patch %s", data)
	}
	for key, value := range patch.Annotations {
		if f.annotations[key] = value; value == "" {
			delete(f.annotations, key)
		}
	}
	return nil, nil
}

func TestExchange(t *testing.T) {
	for name, c := range map[string]struct {
		losesFirst, stopped bool
		interruptAfter      time.Duration
		failure             string
	}{
		"an answer":      {interruptAfter: time.Hour},
		"a lost request": {losesFirst: true, interruptAfter: time.Hour},
		"no answer":      {stopped: true, interruptAfter: time.Hour, failure: "has not answered"},
		"Ctrl-C":         {stopped: true, interruptAfter: time.Second, failure: "interrupted"},
	} {
		synctest.Test(t, func(t *testing.T) {
			mailbox := protocol.NewMailbox()
			go mailbox.Serve(t.Context(), func(protocol.Request) protocol.Result { return protocol.Result{SkippedTrash: 7} })
			report := fakeReport{map[string]string{}, func(annotations map[string]string) {
				if c.losesFirst {
					clear(annotations)
					c.losesFirst = false
				} else if !c.stopped {
					mailbox.Exchange(annotations)()
				}
			}}
			ctx, cancel := context.WithTimeout(t.Context(), c.interruptAfter)
			defer cancel()
			result, err := exchange(ctx, report, "report", protocol.Request{Find: &protocol.Query{}}, time.Minute)
			if (result.SkippedTrash == 7) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) || len(report.annotations) > 0 {
				t.Errorf("%s: got %+v, %v, and left %v", name, result, err, report.annotations)
			}
		})
	}
}
