// Package web is the listener of the console and of the JSON API.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/server/console"
)

// Options configure Serve.
type Options struct {
	// Dev says that the server asks for no tokens.
	Dev bool
	// TLS is nil for plaintext.
	TLS *tls.Config
	Log logrus.FieldLogger
}

// Serve answers on listener until ctx ends. It makes every call through conn.
func Serve(ctx context.Context, listener net.Listener, conn grpc.ClientConnInterface, o Options) error {
	server := &http.Server{Handler: console.New(conn, console.Options{Dev: o.Dev, Log: o.Log}), ReadHeaderTimeout: 20 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if o.TLS != nil {
		listener = tls.NewListener(listener, o.TLS)
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
