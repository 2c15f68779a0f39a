package protocol

import (
	"context"
	"encoding/json"
	"maps"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/validation"
)

const (
	inboxSize = 64
	// resultLifetime is how long a result waits for its command, which may have been killed.
	resultLifetime = 20 * time.Second
	// annotationLimit leaves room for the lock's record and for further requests.
	annotationLimit = validation.TotalAnnotationSizeLimitB - 16<<10
)

// Mailbox is the agent's end of the requests and results in one object's annotations.
type Mailbox struct {
	// Replied receives a value when there is a new result to publish.
	Replied chan struct{}

	inbox chan *exchange
	mu    sync.Mutex
	taken map[string]*exchange // by ID
}

type exchange struct {
	request   string
	result    string    // empty until the agent has replied
	published time.Time // zero until the result is on the object
}

// NewMailbox returns an empty mailbox.
func NewMailbox() *Mailbox {
	return &Mailbox{Replied: make(chan struct{}, 1), inbox: make(chan *exchange, inboxSize), taken: map[string]*exchange{}}
}

// Serve answers each request once, until ctx ends. A request that cannot be decoded has no field set.
func (m *Mailbox) Serve(ctx context.Context, answer func(Request) Result) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-m.inbox:
			var request Request
			if json.Unmarshal([]byte(e.request), &request) != nil {
				request = Request{}
			}
			result := encode(answer(request))
			m.mu.Lock()
			e.result = result
			m.mu.Unlock()
			select {
			case m.Replied <- struct{}{}:
			default:
			}
		}
	}
}

// Exchange removes requests and expired results from an object's annotations, and adds the results
// that fit. Call onWritten once the object has been written with these annotations.
func (m *Mailbox) Exchange(annotations map[string]string) (onWritten func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.taken, func(_ string, e *exchange) bool {
		return !e.published.IsZero() && time.Since(e.published) > resultLifetime
	})
	requests, size := map[string]string{}, 0
	for key, value := range annotations {
		if id, ok := strings.CutPrefix(key, RequestPrefix); ok {
			requests[id] = value
			delete(annotations, key)
		} else if id, ok := strings.CutPrefix(key, ResultPrefix); ok && (m.taken[id] == nil || m.taken[id].published.IsZero()) {
			delete(annotations, key)
		} else {
			size += len(key) + len(value)
		}
	}
	var added []*exchange
	for id, e := range m.taken {
		if grown := size + len(ResultPrefix+id) + len(e.result); e.result != "" && e.published.IsZero() && grown <= annotationLimit {
			annotations[ResultPrefix+id], size, added = e.result, grown, append(added, e)
		}
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, e := range added {
			e.published = time.Now()
		}
		for id, request := range requests {
			// A command repeats a request that seems to be lost, so a known ID is ignored, and a full inbox loses nothing.
			if m.taken[id] == nil && len(m.inbox) < inboxSize {
				m.taken[id] = &exchange{request: request}
				m.inbox <- m.taken[id]
			}
		}
	}
}
