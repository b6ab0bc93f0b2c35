package client

import (
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/base/transport"
)

// Options say where the server is and how to authenticate to it. Files are read again when they change.
type Options struct {
	// Server is host:port.
	Server string
	// Token is an operator token. TokenFile holds one, and takes precedence.
	Token, TokenFile string
	// Plaintext turns TLS off.
	Plaintext bool
	// CAFile replaces the system's roots.
	CAFile string
	// CertFile and KeyFile hold a client certificate.
	CertFile, KeyFile string
	// ServerName is the name expected in the server's certificate, if not Server's host.
	ServerName string
}

// Dial returns a connection for [New], or for the generated service clients.
// It connects on first use, and again whenever the link breaks.
func Dial(o Options) (*grpc.ClientConn, error) {
	return transport.Dial(transport.ClientOptions{
		Server:     o.Server,
		Token:      o.Token,
		TokenFile:  o.TokenFile,
		Plaintext:  o.Plaintext,
		CAFile:     o.CAFile,
		CertFile:   o.CertFile,
		KeyFile:    o.KeyFile,
		ServerName: o.ServerName,
	})
}
