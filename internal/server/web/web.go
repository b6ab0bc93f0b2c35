// Package web is the listener of the console and of the JSON API. It does what both need: TLS, limits on
// slow and large requests, the checks against other sites' pages, and shutdown.
package web

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/server/console"
	"github.com/sluice/sluice/internal/server/gateway"
)

const (
	maxBodyBytes = 4 << 20
	// maxHeaderBytes is below gRPC's limit, so that whatever is accepted here can be passed on.
	maxHeaderBytes = 24 << 10

	// headerTimeout also bounds the TLS handshake.
	headerTimeout = 10 * time.Second
	// readTimeout is for a whole request. It does not limit the response.
	readTimeout = 30 * time.Second
	// writeTimeout is for each write, so a stream lasts for as long as its client reads.
	writeTimeout = 30 * time.Second
	idleTimeout  = 2 * time.Minute
	// pingInterval is how long an HTTP/2 connection may be silent before the server asks whether it is alive.
	pingInterval = 45 * time.Second
	// stopTimeout is how long a shutdown waits for the calls under way.
	stopTimeout = 3 * time.Second
)

// Options configure Serve.
type Options struct {
	// Dev says that the server asks for no tokens.
	Dev bool
	// TLS is nil for plaintext. Otherwise it comes from transport.ServerTLS.
	TLS *tls.Config
	Log logrus.FieldLogger
}

// Serve answers on listener until ctx ends, and makes every call through conn. It then lets the calls
// under way finish, and returns nil.
func Serve(ctx context.Context, listener net.Listener, conn grpc.ClientConnInterface, o Options) error {
	api, err := gateway.New(ctx, conn)
	if err != nil {
		return err
	}
	pages := endReadsWith(ctx, console.New(conn, console.Options{Dev: o.Dev, Log: o.Log}))
	// A ServeMux would redirect "/v1/clusters//actions", which is a script's empty variable, to another route.
	return serve(ctx, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if gateway.Serves(r) {
			api.ServeHTTP(w, r)
		} else {
			pages.ServeHTTP(w, r)
		}
	}), o)
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler, o Options) error {
	handler = refuseCrossOriginWrites(handler)
	if o.Dev {
		handler = refuseForeignHosts(handler)
	}
	server := &http.Server{
		Handler:           http.MaxBytesHandler(boundWrites(handler), maxBodyBytes),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
		HTTP2:             &http.HTTP2Config{SendPingTimeout: pingInterval, WriteByteTimeout: writeTimeout},
		ErrorLog:          log.New(errorLog{o.Log}, "", 0),
	}
	if o.TLS != nil {
		listener = tls.NewListener(listener, withHTTP1(o.TLS))
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	defer server.Close()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the console and the JSON API: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	// It fails only if a client is too slow, and Close then cuts that client off.
	_ = server.Shutdown(grace)
	return nil
}

// withHTTP1 adds HTTP/1.1 to a configuration that was made for gRPC, and so offers only HTTP/2.
func withHTTP1(forGRPC *tls.Config) *tls.Config {
	config := forGRPC.Clone()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		current, err := forGRPC.GetConfigForClient(hello)
		if err != nil {
			return nil, err
		}
		current.NextProtos = []string{"h2", "http/1.1"}
		return current, nil
	}
	return config
}

// endReadsWith cancels GET requests when ctx ends, so that no open page holds up a shutdown.
func endReadsWith(ctx context.Context, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			read, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			r = r.WithContext(read)
		}
		next.ServeHTTP(w, r)
	})
}

// errorLog takes the lines that net/http would write to standard error.
type errorLog struct{ log logrus.FieldLogger }

func (e errorLog) Write(line []byte) (int, error) {
	text, level := strings.TrimSpace(string(line)), logrus.WarnLevel
	// Every TCP probe of a load balancer is a failed handshake.
	if strings.HasPrefix(text, "http: TLS handshake error") {
		level = logrus.DebugLevel
	}
	e.log.WithField(logrus.ErrorKey, text).Log(level, "An HTTP connection failed")
	return len(line), nil
}
