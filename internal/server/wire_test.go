package server

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"

	"golang.org/x/net/http2"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestAPollDrawsNoPingFromEitherEnd(t *testing.T) {
	t.Parallel()
	const polls = 5
	r := start(t, "", Options{Dev: true})
	addr, heard := tap(t, r.conn.Target())
	conn, err := transport.Dial(transport.ClientOptions{Server: addr, Plaintext: true})
	check(t, err)
	for range polls {
		_, err := sluicev1.NewActionServiceClient(conn).PollActions(t.Context(), &sluicev1.PollActionsRequest{Cluster: "a", Wait: durationpb.New(0)})
		check(t, err)
	}
	check(t, conn.Close())

	frames := map[http2.FrameType]int{}
	for _, side := range heard() {
		framer := http2.NewFramer(nil, bytes.NewReader(bytes.TrimPrefix(side, []byte(http2.ClientPreface))))
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			frames[frame.Header().Type]++
		}
	}
	equal(t, "messages", frames[http2.FrameData], 2*polls)
	equal(t, "pings", frames[http2.FramePing], 0)
}

// tap relays one connection to target. Once that has ended, heard returns what each end sent.
func tap(t *testing.T, target string) (addr string, heard func() [][]byte) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	server, err := net.Dial("tcp", target)
	check(t, err)
	var (
		relays   sync.WaitGroup
		up, down bytes.Buffer
	)
	relay := func(to, from net.Conn, record io.Writer) {
		_, _ = io.Copy(to, io.TeeReader(from, record))
		_ = to.Close()
	}
	relays.Go(func() {
		if client, err := listener.Accept(); err == nil {
			relays.Go(func() { relay(client, server, &down) })
			relay(server, client, &up)
		}
	})
	return listener.Addr().String(), func() [][]byte {
		relays.Wait()
		return [][]byte{up.Bytes(), down.Bytes()}
	}
}
