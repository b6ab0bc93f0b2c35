package health_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/base/health"
)

func TestServeAnswersUntilItsContextEnds(t *testing.T) {
	defer goleak.VerifyNone(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "answer"}))
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() {
		served <- health.Serve(ctx, listener, health.Options{
			Ready:   func(context.Context) error { return errors.New("the backend is down") },
			Metrics: registry,
		})
	}()

	for path, want := range map[string]string{
		"/healthz":     "200 OK ok",
		"/readyz":      "503 Service Unavailable the backend is down",
		"/metrics":     "answer 0",
		"/debug/pprof": "404",
	} {
		response, err := http.Get("http://" + listener.Addr().String() + path)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		if got := response.Status + " " + string(body); errors.Join(err, response.Body.Close()) != nil || !strings.Contains(got, want) {
			t.Errorf("%s = %q, want %q", path, got, want)
		}
	}
	stop()
	if err := <-served; err != nil {
		t.Errorf("Serve = %v", err)
	}
}
