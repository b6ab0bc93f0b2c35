package harness

import (
	"cmp"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// DefaultCluster is the cluster name that agents and operators use unless told otherwise.
const DefaultCluster = "default"

// ServerOptions adjusts StartServer.
type ServerOptions struct {
	// Addr defaults to a free one.
	Addr string
	// Database defaults to a new SQLite file.
	Database string
	// Secure leaves out --dev; Args then has to give TLS or --plaintext.
	Secure bool
	// Web also serves the console and the JSON API, on a free address.
	Web bool
	// Args come last, so they override.
	Args, Env []string
}

// Server is a running sluice-server. Its addresses and database survive a restart.
type Server struct {
	*Program

	// Addr is where gRPC is served.
	Addr string
	// WebAddr is where the console and the JSON API are, if they were asked for.
	WebAddr  string
	Database string
}

// StartServer starts sluice-server and waits until it is ready.
func StartServer(t TB, o ServerOptions) *Server {
	t.Helper()
	s := &Server{Addr: cmp.Or(o.Addr, FreeAddr(t)), Database: cmp.Or(o.Database, filepath.Join(t.TempDir(), "sluice.db"))}
	httpAddr := FreeAddr(t)
	args := []string{"--listen", s.Addr, "--http-listen", httpAddr, "--database", s.Database}
	if !o.Secure {
		args = append(args, "--dev")
	}
	if o.Web {
		s.WebAddr = FreeAddr(t)
		args = append(args, "--web-listen", s.WebAddr)
	}
	s.Program = NewProgram(t, Binary(t, "sluice-server"), append(args, o.Args...), o.Env)
	s.HTTPAddr = httpAddr
	s.Start(t)
	s.AwaitReady(t)
	return s
}

// Dial connects in plaintext. Calls wait for a server that is restarting.
func (s *Server) Dial(t TB) *grpc.ClientConn {
	t.Helper()
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = redial.BaseDelay/20, redial.BaseDelay/4
	conn, err := grpc.NewClient(s.Addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: Patience}))
	Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Operator returns a client for the named cluster of a --dev server.
func (s *Server) Operator(t TB, cluster string) *Operator {
	t.Helper()
	return &Operator{Client: sluicev1.NewOperatorServiceClient(s.Dial(t)), Cluster: cluster}
}
