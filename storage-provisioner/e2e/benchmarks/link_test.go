//go:build linux

package benchmarks

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/time/rate"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const (
	linkBytesASecond = 100e6 / 8
	linkChunk        = 32 << 10
	// The allowance of about 20 ms makes up for sleeps that end late.
	linkBurst = 8 * linkChunk
)

// slowLink forwards bytes to the API server. It leaves TLS alone, so it counts what a real network would carry.
type slowLink struct{ up, down lane }

// lane is one direction, which all connections share.
type lane struct {
	limit *rate.Limiter
	bytes atomic.Int64
}

// open returns the path of an administrator's kubeconfig that goes through the link.
func (l *slowLink) open(f *Fixture) string {
	l.up.limit = rate.NewLimiter(linkBytesASecond, linkBurst)
	l.down.limit = rate.NewLimiter(linkBytesASecond, linkBurst)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.Must(err)
	f.Cleanup(func() { f.Must(listener.Close()) })
	address := strings.TrimPrefix(AdminConfig.Host, "https://")
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go l.up.forward(server, client)
			go l.down.forward(client, server)
		}
	}()
	// The file lies beside the original, so that relative paths in it hold.
	file := filepath.Join(StateDir, "slow.conf")
	original := string(f.Read(filepath.Join(StateDir, "admin.conf")))
	config := strings.ReplaceAll(original, address, listener.Addr().String())
	f.WantText(config, listener.Addr().String())
	f.Must(os.WriteFile(file, []byte(config), 0o600))
	return file
}

func (l *lane) forward(to, from net.Conn) {
	defer func() { _ = to.Close() }()
	for chunk := make([]byte, linkChunk); ; {
		n, err := from.Read(chunk)
		if err != nil || l.limit.WaitN(Ctx, n) != nil {
			return
		}
		l.bytes.Add(int64(n))
		if _, err := to.Write(chunk[:n]); err != nil {
			return
		}
	}
}

// takeBusier returns the megabytes of the busier direction since the last call.
func (l *slowLink) takeBusier() float64 {
	return float64(max(l.up.bytes.Swap(0), l.down.bytes.Swap(0))) / 1e6
}
