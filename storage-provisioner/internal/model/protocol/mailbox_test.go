package protocol

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestPagesHaveEveryMatchOnceAndInOrder(t *testing.T) {
	var all, want []Leftover
	for i := range 5000 {
		left := Leftover{Volume: fmt.Sprintf("pv-%04d", i), Namespace: fmt.Sprint("ns-", i%2), Created: time.Unix(int64(-i/7), 0)}
		if all = append(all, left); i%2 == 0 {
			want = append(want, left)
		}
	}
	slices.Reverse(all)
	query := Query{Namespace: "ns-0"}
	first := query.Page(all)
	query.After = &first.Leftovers[len(first.Leftovers)-1]
	second := query.Page(all)
	if got := slices.Concat(first.Leftovers, second.Leftovers); !reflect.DeepEqual(got, want) || first.Remaining != len(second.Leftovers) || first.Remaining == 0 || second.Remaining > 0 {
		t.Errorf("got pages of %d and %d, want %d in all", len(first.Leftovers), len(second.Leftovers), len(want))
	}
}

func TestMailbox(t *testing.T) {
	m, answered := NewMailbox(), make(chan Request, 10)
	go m.Serve(t.Context(), func(request Request) Result {
		answered <- request
		return Result{Leftovers: []Leftover{{Volume: strings.Repeat("x", pageLimit)}}}
	})
	object := map[string]string{LockAnnotation: strings.Repeat("x", LockLimit), ResultPrefix + "of-an-earlier-run": "{}"}
	keys := func() string { return strings.Join(slices.Sorted(maps.Keys(object)), " ") }
	send := func(id, request string) {
		object[RequestPrefix+id] = request
		m.Exchange(maps.Clone(object)) // a write that fails must start nothing
		if len(m.inbox)+len(answered) > 0 {
			t.Fatalf("request %s was taken before it was removed", id)
		}
		m.Exchange(object)()
	}
	send("a", `{"discard":{"volume":"pv"}}`)
	if request := <-answered; request.Discard.Volume != "pv" || keys() != LockAnnotation {
		t.Fatalf("got %+v, and the annotations %s", request, keys())
	}
	<-m.Replied
	send("a", `{"discard":{"volume":"pv"}}`) // a repeat is ignored
	send("b", `{"discard":7}`)
	if request := <-answered; request != (Request{}) {
		t.Fatalf("got %+v", request)
	}
	<-m.Replied
	if m.Exchange(object)(); keys() != ResultPrefix+"a "+LockAnnotation {
		t.Fatalf("want only the result that fits, got %s", keys())
	}
	m.taken["a"].published = time.Now().Add(-2 * resultLifetime)
	if m.Exchange(object)(); keys() != ResultPrefix+"b "+LockAnnotation {
		t.Fatalf("want the first result expired and the second published, got %s", keys())
	}
}
