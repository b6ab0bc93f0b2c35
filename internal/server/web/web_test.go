package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/test/certs"
)

// rig is a listener in memory, so that tests can run on synctest's clock.
type rig struct {
	t        *testing.T
	listener *bufconn.Listener
	client   *http.Client
	url      string
	logs     *logtest.Hook
	stop     func()
}

// start serves plaintext, or else TLS with the given protocol.
func start(t *testing.T, protocol string, dev bool, handler func(stopping context.Context) http.Handler) *rig {
	t.Helper()
	log, logs := logtest.NewNullLogger()
	r := &rig{t: t, listener: bufconn.Listen(1 << 10), url: "http://127.0.0.1", logs: logs}
	o := Options{Dev: dev, Log: log}
	dialer := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return r.listener.DialContext(ctx) }}
	if protocol != "plaintext" {
		pair := certs.NewCA(t).Issue(t, "127.0.0.1")
		var err error
		o.TLS, err = transport.ServerTLS(pair.CertFile, pair.KeyFile, "", log)
		check(t, err)
		r.url, dialer.ForceAttemptHTTP2 = "https://127.0.0.1", protocol == "h2"
		dialer.TLSClientConfig = &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}}
	}
	r.client = &http.Client{Transport: dialer}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, r.listener, handler(ctx), o) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(r.stop)
	return r
}

func always(handler http.HandlerFunc) func(context.Context) http.Handler {
	return func(context.Context) http.Handler { return handler }
}

func onEachProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	t.Parallel()
	for _, protocol := range []string{"plaintext", "http/1.1", "h2"} {
		t.Run(protocol, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, protocol) }) })
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) open(method string, body io.Reader, headers ...string) *http.Response {
	r.t.Helper()
	request, err := http.NewRequest(method, r.url, body)
	check(r.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := r.client.Do(request)
	check(r.t, err)
	return response
}

func (r *rig) status(method string, body io.Reader, headers ...string) int {
	r.t.Helper()
	response := r.open(method, body, headers...)
	defer response.Body.Close()
	return response.StatusCode
}

func TestOtherSitesPagesAreRefused(t *testing.T) {
	t.Parallel()
	nothing := always(func(http.ResponseWriter, *http.Request) {})
	dev, secure := start(t, "plaintext", true, nothing), start(t, "plaintext", false, nothing)
	for _, c := range []struct {
		method, headers string
		dev, secure     int
	}{
		{"POST", "User-Agent: curl", 200, 200},
		{"POST", "Sec-Fetch-Site: same-origin", 200, 200},
		{"POST", "Origin: http://127.0.0.1", 200, 200},
		{"GET", "Sec-Fetch-Site: cross-site", 200, 200},
		{"POST", "Sec-Fetch-Site: cross-site", 403, 403},
		{"DELETE", "Sec-Fetch-Site: same-site", 403, 403},
		{"POST", "Origin: http://127.0.0.1:3000", 403, 403},
		{"POST", "Origin: null", 403, 403},
		{"GET", "Host: LocalHost:7444", 200, 200},
		{"GET", "Host: [::1]:7444", 200, 200},
		{"GET", "Host: rebound.example", 403, 200},
		{"GET", "Host: localhost.example:7444", 403, 200},
		{"GET", "Host: 127.0.0.1.example", 403, 200},
		{"GET", "Host: 0.0.0.0:7444", 403, 200},
		{"POST", "Host: rebound.example, Origin: http://rebound.example, Sec-Fetch-Site: same-origin", 403, 200},
	} {
		headers := strings.Split(c.headers, ", ")
		if withDev, without := dev.status(c.method, nil, headers...), secure.status(c.method, nil, headers...); withDev != c.dev || without != c.secure {
			t.Errorf("%s with %s: got %d with --dev and %d without, want %d and %d", c.method, c.headers, withDev, without, c.dev, c.secure)
		}
	}
}

func TestQuietStreamOutlastsEveryTimeout(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, protocol string) {
		r := start(t, protocol, false, always(func(w http.ResponseWriter, r *http.Request) {
			for i := 0; i < 3 && r.Context().Err() == nil; i++ {
				fmt.Fprint(w, i)
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Hour)
			}
		}))
		response := r.open("GET", nil)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if string(body) != "012" || err != nil || (response.ProtoMajor == 2) != (protocol == "h2") {
			t.Errorf("got %q and %v over %s", body, err, response.Proto)
		}
	})
}

func TestClientThatStopsReadingIsCutOff(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, protocol string) {
		cut := make(chan time.Time)
		r := start(t, protocol, false, always(func(w http.ResponseWriter, r *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<20))
			}
			<-r.Context().Done()
			cut <- time.Now()
		}))
		response, began := r.open("GET", nil), time.Now()
		defer response.Body.Close()
		// Closing a TLS connection takes up to 5s more.
		if waited := (<-cut).Sub(began); waited < writeTimeout || waited > writeTimeout+5*time.Second {
			t.Errorf("cut off after %v", waited)
		}
	})
}

func TestSlowRequestsAreCutOff(t *testing.T) {
	t.Parallel()
	for sent, limit := range map[string]time.Duration{
		"":                              headerTimeout,
		"GET / HTTP/1.1\r\nHost: a\r\n": headerTimeout,
		"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{": readTimeout,
		"GET / HTTP/1.1\r\nHost: a\r\n\r\n":                        idleTimeout,
	} {
		synctest.Test(t, func(t *testing.T) {
			r := start(t, "plaintext", false, always(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body) }))
			conn, err := r.listener.Dial()
			check(t, err)
			defer conn.Close()
			began := time.Now()
			fmt.Fprint(conn, sent)
			_, _ = io.ReadAll(conn)
			if waited := time.Since(began); waited != limit {
				t.Errorf("after %q the connection lasted %v, want %v", sent, waited, limit)
			}
		})
	}
}

func TestLargeRequestsAreRefused(t *testing.T) {
	t.Parallel()
	r := start(t, "h2", false, always(func(w http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	}))
	for size, want := range map[int]int{maxBodyBytes: 200, maxBodyBytes + 1: 413} {
		if got := r.status("POST", strings.NewReader(strings.Repeat("x", size))); got != want {
			t.Errorf("a body of %d bytes: got %d, want %d", size, got, want)
		}
	}
	r = start(t, "plaintext", false, always(func(http.ResponseWriter, *http.Request) {}))
	if got := r.status("GET", nil, "Cookie: "+strings.Repeat("x", 2*maxHeaderBytes)); got != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("large headers: got %d", got)
	}
}

func TestShutdownEndsOpenPagesAndLetsWritesFinish(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, protocol string) {
		r := start(t, protocol, false, func(stopping context.Context) http.Handler {
			return endReadsWith(stopping, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).Flush()
				select {
				case <-r.Context().Done():
					fmt.Fprint(w, "ended")
				case <-time.After(time.Second):
					fmt.Fprint(w, "finished")
				}
			}))
		})
		var calls sync.WaitGroup
		for method, want := range map[string]string{"GET": "ended", "POST": "finished"} {
			response := r.open(method, nil)
			calls.Go(func() {
				defer response.Body.Close()
				if body, err := io.ReadAll(response.Body); string(body) != want || err != nil {
					t.Errorf("%s: got %q and %v, want %q", method, body, err, want)
				}
			})
		}
		began := time.Now()
		r.stop()
		if waited := time.Since(began); waited >= stopTimeout {
			t.Errorf("the shutdown took %v", waited)
		}
		calls.Wait()
	})
}

func TestPanicGoesToTheServersLog(t *testing.T) {
	t.Parallel()
	r := start(t, "plaintext", false, always(func(http.ResponseWriter, *http.Request) { panic("bug") }))
	if response, err := r.client.Get(r.url); err == nil {
		t.Fatal("got a response", response.Body.Close())
	}
	if entry := r.logs.LastEntry(); entry == nil || entry.Level != logrus.WarnLevel || !strings.Contains(fmt.Sprint(entry.Data), "bug") {
		t.Errorf("logged %v", entry)
	}
}
