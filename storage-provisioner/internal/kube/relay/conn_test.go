package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func pair(t *testing.T) (a, b *Conn) {
	one, other := net.Pipe()
	return NewConn(t.Context(), one), NewConn(t.Context(), other)
}

func TestDataAndMessagesArriveWholeAndInOrder(t *testing.T) {
	a, b := pair(t)
	data := make([]byte, 3*maxData+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	go func() {
		_, err := a.Write(data)
		a.Finish(errors.Join(err, a.EndData(), a.Send("last")))
	}()
	got, err := io.ReadAll(iotest.HalfReader(b))
	var message string
	if err = errors.Join(err, b.Receive(&message)); err != nil || !bytes.Equal(got, data) || message != "last" {
		t.Fatalf("got %d bytes, %q and %v", len(got), message, err)
	}
}

func TestDataThatIsCutShortHasNoEnd(t *testing.T) {
	a, b := pair(t)
	go func() {
		_, _ = a.Write([]byte("a part"))
		a.Close()
	}()
	if _, err := io.ReadAll(b); !errors.Is(err, ErrLost) {
		t.Fatalf("got %v", err)
	}
}

func TestAFailureStopsTheSender(t *testing.T) {
	a, b := pair(t)
	problem := volume.Problemf(volume.CodeNoRoom, "The data does not fit.")
	go b.Finish(problem)
	if _, err := io.Copy(a, rand.NewChaCha8([32]byte{})); !errors.Is(err, problem) {
		t.Fatalf("got %v", err)
	}
}

func TestOnlySilenceEndsAnIdleConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pair(t)
		a.ReportProgress(func() Progress { return Progress{1, 2} })
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		deserted := NewConn(t.Context(), ours)
		time.Sleep(2 * silenceLimit)
		if b.Context().Err() != nil || b.Progress() != (Progress{1, 2}) ||
			!errors.Is(context.Cause(deserted.Context()), ErrLost) {
			t.Errorf("got %v with %v, and %v", b.Context().Err(), b.Progress(), deserted.Context().Err())
		}
	})
}
