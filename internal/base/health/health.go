// Package health serves a program's probes and metrics over HTTP: /healthz,
// /readyz and /metrics.
package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	checkTimeout   = 5 * time.Second
	requestTimeout = 30 * time.Second
)

// Options are what Serve exposes. A nil check always passes.
type Options struct {
	// Live fails only when restarting the program would help.
	Live func(context.Context) error
	// Ready fails while the program cannot do its job.
	Ready func(context.Context) error
	// Metrics, if set, is served at /metrics.
	Metrics prometheus.Gatherer
}

// Serve answers on listener until ctx ends, then closes it and returns nil.
// A failing check is answered 503, with its error as the body.
func Serve(ctx context.Context, listener net.Listener, o Options) error {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(o.Live))
	mux.Handle("GET /readyz", probe(o.Ready))
	if o.Metrics != nil {
		// A compressor costs more memory than these few lines are worth.
		mux.Handle("GET /metrics", promhttp.HandlerFor(o.Metrics, promhttp.HandlerOpts{DisableCompression: true}))
	}
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: requestTimeout,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      requestTimeout,
		IdleTimeout:       2 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve probes and metrics: %w", err)
	}
	return nil
}

func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), checkTimeout)
		defer cancel()
		if check != nil {
			if err := check(ctx); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}
