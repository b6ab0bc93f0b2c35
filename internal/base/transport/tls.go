package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc/credentials"
)

// ServerTLS returns a configuration that serves whatever the files hold at each
// handshake. With clientCAFile, every client must show a certificate from one of
// its CAs. A file that cannot be reloaded is reported to log, which may be nil.
func ServerTLS(certFile, keyFile, clientCAFile string, log logrus.FieldLogger) (*tls.Config, error) {
	pair, err := loadKeyPair(certFile, keyFile, log)
	if err != nil {
		return nil, err
	}
	var clientCAs *reloading[*x509.CertPool]
	if clientCAFile != "" {
		if clientCAs, err = loadCAs(clientCAFile, log); err != nil {
			return nil, err
		}
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			config := &tls.Config{
				MinVersion:   tls.VersionTLS12,
				NextProtos:   []string{"h2"},
				Certificates: []tls.Certificate{pair.current()},
				// A resumed session would outlive the removal of its CA.
				SessionTicketsDisabled: true,
			}
			if clientCAs != nil {
				config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, clientCAs.current()
			}
			return config, nil
		},
	}, nil
}

// clientTLS builds its configuration anew for each handshake, because
// tls.Config has no callback for the roots.
type clientTLS struct {
	credentials.TransportCredentials
	roots *reloading[*x509.CertPool]  // nil: the system's
	pair  *reloading[tls.Certificate] // nil: no client certificate
}

func newClientTLS(o ClientOptions) (credentials.TransportCredentials, error) {
	c := clientTLS{TransportCredentials: credentials.NewTLS(nil)}
	var rootsErr, pairErr error
	if o.CAFile != "" {
		c.roots, rootsErr = loadCAs(o.CAFile, o.Log)
	}
	if o.CertFile != "" || o.KeyFile != "" {
		c.pair, pairErr = loadKeyPair(o.CertFile, o.KeyFile, o.Log)
	}
	return c, errors.Join(rootsErr, pairErr)
}

func (c clientTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.roots != nil {
		config.RootCAs = c.roots.current()
	}
	if c.pair != nil {
		config.Certificates = []tls.Certificate{c.pair.current()}
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}

func (c clientTLS) Clone() credentials.TransportCredentials { return c }

func loadKeyPair(certFile, keyFile string, log logrus.FieldLogger) (*reloading[tls.Certificate], error) {
	if certFile == "" || keyFile == "" {
		return nil, errors.New("a certificate needs both its file and its key's file")
	}
	pair, err := load(log, func(contents [][]byte) (tls.Certificate, error) {
		return tls.X509KeyPair(contents[0], contents[1])
	}, certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("certificate %s with key %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}

func loadCAs(file string, log logrus.FieldLogger) (*reloading[*x509.CertPool], error) {
	pool, err := load(log, func(contents [][]byte) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(contents[0]) {
			return nil, errors.New("it holds no PEM certificate")
		}
		return pool, nil
	}, file)
	if err != nil {
		return nil, fmt.Errorf("CA file %s: %w", file, err)
	}
	return pool, nil
}
