// Package transport sets up the gRPC link for both of its ends: TLS and bearer
// tokens from files that reload on change, keepalive, and retry backoff.
package transport

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// MaxResponseBytes bounds a response. It is above gRPC's 4 MiB because one
// response carries many statuses.
const MaxResponseBytes = 64 << 20

// WindowBytes is the HTTP/2 flow-control window of both ends. It is fixed because gRPC
// otherwise measures the link with a ping after every message that follows a pause,
// which doubles the packets of a poll.
const WindowBytes = 1 << 20

const (
	// A stock gRPC server hangs up on clients that ping more than once in five
	// minutes. Callers that must notice a dead link sooner set deadlines.
	pingInterval   = 6 * time.Minute
	pingTimeout    = 20 * time.Second
	connectTimeout = 10 * time.Second
)

// ClientOptions say where a server is and how to authenticate to it.
type ClientOptions struct {
	// Server is host:port, or a gRPC target such as unix:///run/sluice.sock.
	Server string
	// Plaintext turns TLS off.
	Plaintext bool
	// CAFile replaces the system's roots.
	CAFile string
	// CertFile and KeyFile hold a client certificate.
	CertFile, KeyFile string
	// ServerName is the name expected in the server's certificate, if not Server's host.
	ServerName string
	// TokenFile holds the bearer token. It takes precedence over Token.
	TokenFile string
	// Token is the bearer token itself.
	Token string
	// Log, if set, gets a line for files that changed and could not be reloaded.
	Log logrus.FieldLogger
}

// AddFlags registers the connection flags, with the present values as defaults.
// Token comes from SLUICE_TOKEN and has no flag, because any user of a machine
// can read command lines.
func (o *ClientOptions) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Server, "server", o.Server, "`host:port` of the server")
	flags.BoolVar(&o.Plaintext, "plaintext", o.Plaintext, "connect without TLS")
	flags.StringVar(&o.CAFile, "ca-file", o.CAFile, "PEM `file` of the CAs to trust instead of the system's")
	flags.StringVar(&o.CertFile, "cert-file", o.CertFile, "PEM `file` with a client certificate")
	flags.StringVar(&o.KeyFile, "key-file", o.KeyFile, "PEM `file` with the client certificate's key")
	flags.StringVar(&o.ServerName, "server-name", o.ServerName, "`name` to expect in the server's certificate, if not the host of --server")
	flags.StringVar(&o.TokenFile, "token-file", o.TokenFile, "`file` with the bearer token (or set SLUICE_TOKEN)")
	if token := os.Getenv("SLUICE_TOKEN"); token != "" {
		o.Token = token
	}
}

// Dial returns a connection that is made on first use, through HTTPS_PROXY if
// that is set. It reports every fault in the options and their files at once.
func Dial(o ClientOptions) (*grpc.ClientConn, error) {
	dial, err := NewDialer(o)
	if err != nil {
		return nil, err
	}
	return dial()
}

// NewDialer is Dial for callers that replace their connection now and then.
// The connections share the last good content of each file.
func NewDialer(o ClientOptions) (func() (*grpc.ClientConn, error), error) {
	options, err := o.dialOptions()
	if err != nil {
		return nil, err
	}
	return func() (*grpc.ClientConn, error) {
		conn, err := grpc.NewClient(o.Server, options...)
		if err != nil {
			return nil, fmt.Errorf("--server %q: %w", o.Server, err)
		}
		return conn, nil
	}, nil
}

func (o ClientOptions) dialOptions() ([]grpc.DialOption, error) {
	security, securityErr := o.security()
	token, tokenErr := o.bearer()
	if err := errors.Join(checkAddress(o.Server), securityErr, tokenErr); err != nil {
		return nil, err
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxResponseBytes)),
		grpc.WithStaticStreamWindowSize(WindowBytes),
		grpc.WithStaticConnWindowSize(WindowBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           grpcbackoff.Config{BaseDelay: firstRetry, Multiplier: retryGrowth, Jitter: 0.2, MaxDelay: slowestRetry},
			MinConnectTimeout: connectTimeout,
		}),
	}
	if token != nil {
		options = append(options, grpc.WithPerRPCCredentials(token))
	}
	if o.ServerName != "" {
		options = append(options, grpc.WithAuthority(o.ServerName))
	}
	return options, nil
}

func (o ClientOptions) security() (credentials.TransportCredentials, error) {
	if !o.Plaintext {
		return newClientTLS(o)
	}
	if o.CAFile != "" || o.CertFile != "" || o.KeyFile != "" {
		return nil, errors.New("--plaintext turns TLS off, so --ca-file, --cert-file and --key-file would be ignored: drop one or the other")
	}
	return insecure.NewCredentials(), nil
}

// checkAddress catches the mistakes that gRPC would report much later, as a
// failure to resolve a name.
func checkAddress(address string) error {
	switch {
	case address == "":
		return errors.New("no server address: set --server or SLUICE_SERVER to host:port")
	case strings.HasPrefix(address, "unix:"), strings.HasPrefix(address, "dns:/"):
		return nil
	case strings.ContainsAny(address, "/@ \t\r\n"):
		// The value is not repeated: a URL may hold a password.
		return errors.New("--server takes host:port, with no scheme, path or spaces")
	case !strings.Contains(address, ":"):
		return nil // gRPC assumes port 443.
	}
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("--server takes host:port: %w", err)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("--server %q: the port must be a number from 1 to 65535", address)
	}
	return nil
}

const (
	firstRetry   = 100 * time.Millisecond
	slowestRetry = 5 * time.Second
	retryGrowth  = 1.6
)

// NewBackoff returns jittered delays that grow from about 100 ms to about 5 s.
// Unlike the library's default, it never gives up.
func NewBackoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(firstRetry),
		backoff.WithMultiplier(retryGrowth),
		backoff.WithMaxInterval(slowestRetry),
		backoff.WithMaxElapsedTime(0),
	)
}
