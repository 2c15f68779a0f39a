// Package relay carries requests and volume contents between a command and an agent. The command execs
// the hidden verb relay in the agent's pod, and that verb copies bytes to and from the agent's unix socket.
package relay

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A frame is one of these kinds, the length of its payload in four bytes, and the payload.
const (
	messageFrame   = 'M' // JSON
	dataFrame      = 'D'
	endFrame       = 'E' // the data is complete
	failureFrame   = 'F' // a volume.Problem, after which nothing more is sent
	heartbeatFrame = 'H' // the sender's Progress
)

const (
	maxData  = 256 << 10
	maxFrame = 4 << 20

	heartbeatPeriod = 500 * time.Millisecond
	// silenceLimit ends a connection whose other end has vanished. A fence lasts no longer than this after its command.
	silenceLimit = 30 * time.Second
	// reasonTimeout is how long a write that has failed waits for the reader to find the reason.
	reasonTimeout = 3 * time.Second
)

// ErrLost means that the other end has gone without a word.
var ErrLost = errors.New("the connection was lost")

type frame struct {
	kind    byte
	payload []byte
}

// Progress is how far the other end has got, in bytes.
type Progress struct{ Done, Total int64 }

// Conn is one end of a connection. Once the connection has ended, every call returns the reason.
type Conn struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	stream io.ReadWriteCloser

	frames  chan frame
	unread  []byte // of the last data frame
	atEnd   bool   // Read has returned io.EOF, and no message has been received since
	writing sync.Mutex

	own   atomic.Pointer[func() Progress]
	other atomic.Pointer[Progress]
}

// NewConn closes the stream when the connection ends.
func NewConn(ctx context.Context, stream io.ReadWriteCloser) *Conn {
	c := &Conn{stream: stream, frames: make(chan frame)}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() { _ = stream.Close() })
	go func() { c.cancel(c.readFrames()) }()
	go wait.UntilWithContext(c.ctx, func(context.Context) { c.sendHeartbeat() }, heartbeatPeriod)
	return c
}

// Context ends with the connection, also while nothing is being read or written.
func (c *Conn) Context() context.Context { return c.ctx }

// Close ends the connection at once.
func (c *Conn) Close() { c.cancel(nil) }

// Finish tells the other end of an error unless that is nil, and waits until that end has closed the connection.
func (c *Conn) Finish(err error) {
	if err != nil {
		_ = c.sendJSON(failureFrame, volume.AsProblem(err))
	}
	for c.ctx.Err() == nil {
		_, _ = c.next()
	}
}

// ReportProgress makes each heartbeat carry the result of get.
func (c *Conn) ReportProgress(get func() Progress) { c.own.Store(&get) }

// Progress returns what the other end last reported.
func (c *Conn) Progress() Progress { return *cmp.Or(c.other.Load(), &Progress{}) }

func (c *Conn) sendHeartbeat() {
	var progress Progress
	if get := c.own.Load(); get != nil {
		progress = (*get)()
	}
	_ = c.sendJSON(heartbeatFrame, progress)
}

// Send sends a message.
func (c *Conn) Send(message any) error { return c.sendJSON(messageFrame, message) }

func (c *Conn) sendJSON(kind byte, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.send(kind, payload)
}

// Write sends data.
func (c *Conn) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, maxData) {
		if err := c.send(dataFrame, part); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// EndData makes the other end's Read return io.EOF. Nothing else does, so data that is cut short is never taken for
// whole.
func (c *Conn) EndData() error { return c.send(endFrame, nil) }

func (c *Conn) send(kind byte, payload []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.stream.Write(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload))))
	if err == nil && len(payload) > 0 {
		_, err = c.stream.Write(payload)
	}
	if err == nil {
		return nil
	}
	if kube.Sleep(c.ctx, reasonTimeout) {
		c.cancel(ErrLost)
	}
	return context.Cause(c.ctx)
}

// Receive waits for the next message.
func (c *Conn) Receive(message any) error {
	f, err := c.next()
	if c.atEnd = false; err != nil {
		return err
	} else if f.kind != messageFrame {
		return errUnexpected
	}
	return json.Unmarshal(f.payload, message)
}

// Read receives data.
func (c *Conn) Read(into []byte) (int, error) {
	for len(c.unread) == 0 && !c.atEnd {
		f, err := c.next()
		if err != nil {
			return 0, err
		} else if f.kind != dataFrame && f.kind != endFrame {
			return 0, errUnexpected
		}
		c.unread, c.atEnd = f.payload, f.kind == endFrame
	}
	if c.atEnd {
		return 0, io.EOF
	}
	n := copy(into, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

var errUnexpected = errors.New("the other end does not follow the protocol; use a command and agents of one version")

// next returns a frame whose payload is valid until the next call.
func (c *Conn) next() (frame, error) {
	select {
	case f := <-c.frames:
		return f, nil
	case <-c.ctx.Done():
		return frame{}, context.Cause(c.ctx)
	}
}

// readFrames returns why the connection has ended. It fills one buffer while the other is in use.
func (c *Conn) readFrames() error {
	silence := time.AfterFunc(silenceLimit, func() {
		c.cancel(fmt.Errorf("%w: nothing was heard for %v", ErrLost, silenceLimit))
	})
	defer silence.Stop()
	var buffer, inUse []byte
	for header := make([]byte, 5); ; silence.Reset(silenceLimit) {
		if _, err := io.ReadFull(c.stream, header); err != nil {
			return lost(err)
		}
		length := int(binary.BigEndian.Uint32(header[1:]))
		if length < 0 || length > maxFrame {
			return errUnexpected
		}
		buffer = slices.Grow(buffer[:0], length)[:length]
		if _, err := io.ReadFull(c.stream, buffer); err != nil {
			return lost(err)
		}
		silence.Stop()
		switch header[0] {
		case heartbeatFrame:
			var progress Progress
			_ = json.Unmarshal(buffer, &progress)
			c.other.Store(&progress)
		case failureFrame:
			var problem volume.Problem
			if json.Unmarshal(buffer, &problem) != nil {
				return errUnexpected
			}
			return problem
		default:
			select {
			case c.frames <- frame{header[0], buffer}:
				buffer, inUse = inUse, buffer
			case <-c.ctx.Done():
				return nil
			}
		}
	}
}

// lost keeps an error that Dial has explained. No other error may pass, least of all io.EOF.
func lost(err error) error {
	if explained, ok := errors.AsType[dialError](err); ok {
		return explained.error
	}
	return ErrLost
}
