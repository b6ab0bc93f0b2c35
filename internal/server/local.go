package server

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice/internal/base/transport"
)

const localBufferBytes = 256 << 10

// local serves the API within the process. The console and the JSON API call it as any client would, so
// that the gate checks their tokens, roles and limits. Calling the services directly would skip the gate.
type local struct {
	grpc     *grpc.Server
	listener *bufconn.Listener
}

func newLocal(server *grpc.Server) *local {
	return &local{grpc: server, listener: bufconn.Listen(localBufferBytes)}
}

// serve returns once the server has been stopped, which is the only way for this listener to fail.
func (l *local) serve() { _ = l.grpc.Serve(l.listener) }

// Dial returns a connection that does not leave the process, and works while Serve runs. Its calls need tokens like any other.
func (s *Server) Dial() (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///local", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(transport.MaxResponseBytes)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.local.listener.DialContext(ctx) }))
}
