package transport

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"github.com/spf13/pflag"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice/test/certs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a server that echoes the authorization header. A nil config is plaintext.
func serve(t *testing.T, config *tls.Config) string {
	t.Helper()
	options := []grpc.ServerOption{grpc.UnaryInterceptor(
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			if err := grpc.SetHeader(ctx, metadata.MD{"echo": metadata.ValueFromIncomingContext(ctx, "authorization")}); err != nil {
				return nil, err
			}
			return handler(ctx, request)
		})}
	if config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(options...)
	healthv1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func serveTLS(t *testing.T, pair *certs.Pair, clientCAFile string) string {
	t.Helper()
	config, err := ServerTLS(pair.CertFile, pair.KeyFile, clientCAFile, nil)
	must(t, err)
	return serve(t, config)
}

// caller returns a function that makes one call on a new connection, and returns the header that arrived.
func caller(t *testing.T, o ClientOptions) func() (string, error) {
	t.Helper()
	dial, err := NewDialer(o)
	must(t, err)
	return func() (string, error) {
		conn, err := dial()
		must(t, err)
		defer conn.Close()
		var header metadata.MD
		_, err = healthv1.NewHealthClient(conn).Check(t.Context(), &healthv1.HealthCheckRequest{}, grpc.Header(&header))
		return strings.Join(header["echo"], ","), err
	}
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestWhoIsTrusted(t *testing.T) {
	ca, stranger := certs.NewCA(t), certs.NewCA(t)
	own, client, impostor := ca.Issue(t, "127.0.0.1", "sluice.test"), ca.Issue(t), stranger.Issue(t)
	open, mutual, plain := serveTLS(t, own, ""), serveTLS(t, own, ca.CertFile), serve(t, nil)
	for name, c := range map[string]struct {
		options ClientOptions
		works   bool
	}{
		"the server's CA":        {ClientOptions{Server: open, CAFile: ca.CertFile}, true},
		"another CA":             {ClientOptions{Server: open, CAFile: stranger.CertFile}, false},
		"the system's roots":     {ClientOptions{Server: open}, false},
		"a name that it has":     {ClientOptions{Server: open, CAFile: ca.CertFile, ServerName: "sluice.test"}, true},
		"a name that it lacks":   {ClientOptions{Server: open, CAFile: ca.CertFile, ServerName: "other.test"}, false},
		"plaintext to TLS":       {ClientOptions{Server: open, Plaintext: true}, false},
		"no silent plaintext":    {ClientOptions{Server: plain}, false},
		"plaintext on request":   {ClientOptions{Server: plain, Plaintext: true}, true},
		"a client certificate":   {ClientOptions{Server: mutual, CAFile: ca.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile}, true},
		"no client certificate":  {ClientOptions{Server: mutual, CAFile: ca.CertFile}, false},
		"another CA's on a peer": {ClientOptions{Server: mutual, CAFile: ca.CertFile, CertFile: impostor.CertFile, KeyFile: impostor.KeyFile}, false},
	} {
		if _, err := caller(t, c.options)(); (err == nil) != c.works {
			t.Errorf("%s: error = %v, want it to work: %t", name, err, c.works)
		}
	}
}

func TestEveryTLSFileRotatesOnBothEnds(t *testing.T) {
	serverCA, clientCA := certs.NewCA(t), certs.NewCA(t)
	server, client := serverCA.Issue(t, "127.0.0.1"), clientCA.Issue(t)
	call := caller(t, ClientOptions{
		Server: serveTLS(t, server, clientCA.CertFile), CAFile: serverCA.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile,
	})
	for ca, leaf := range map[*certs.Pair]*certs.Pair{serverCA: server, clientCA: client} {
		ca.Overwrite(t, certs.NewCA(t))
		if _, err := call(); err == nil {
			t.Fatal("a certificate from a CA that was rotated out is still trusted")
		}
		leaf.Overwrite(t, ca.Issue(t, "127.0.0.1"))
		if _, err := call(); err != nil {
			t.Fatalf("after the rotation: %v", err)
		}
	}
}

func TestAHalfRotatedPairKeepsTheOldOneAndSaysSoOnce(t *testing.T) {
	ca := certs.NewCA(t)
	pair := ca.Issue(t, "127.0.0.1")
	log, entries := logtest.NewNullLogger()
	config, err := ServerTLS(pair.CertFile, pair.KeyFile, "", log)
	must(t, err)
	call := caller(t, ClientOptions{Server: serve(t, config), CAFile: ca.CertFile})

	must(t, os.Rename(ca.Issue(t, "127.0.0.1").CertFile, pair.CertFile))
	for range 3 {
		_, err := call()
		must(t, err)
	}
	if got := len(entries.AllEntries()); got != 1 {
		t.Errorf("%d log lines, want 1", got)
	}
}

func TestTheTokenFileIsReadForEachCall(t *testing.T) {
	path := file(t, "first\n")
	call := caller(t, ClientOptions{Server: serve(t, nil), Plaintext: true, TokenFile: path, Token: "outranked"})
	for _, step := range []struct{ content, want string }{
		{"first\n", "Bearer first"},
		{"", "Bearer first"}, // An editor is halfway through saving.
		{"\ufeff  second\r\n", "Bearer second"},
		{"third\r\nx-injected: 1", "Bearer second"},
	} {
		must(t, os.WriteFile(path, []byte(step.content), 0o600))
		if got, err := call(); err != nil || got != step.want {
			t.Errorf("with %q in the file: header %q, error %v; want %q", step.content, got, err, step.want)
		}
	}
}

func TestTheTokenComesFromTheEnvironmentAndNeverFromAFlag(t *testing.T) {
	t.Setenv("SLUICE_TOKEN", "hush\n")
	var o ClientOptions
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	o.AddFlags(flags)
	must(t, flags.Parse([]string{"--plaintext", "--server", serve(t, nil)}))
	if got, err := caller(t, o)(); err != nil || got != "Bearer hush" {
		t.Errorf("header %q, error %v", got, err)
	}
	if flags.Lookup("token") != nil || strings.Contains(flags.FlagUsages(), "hush") {
		t.Error("the token is among the flags")
	}
}

func TestBadOptionsAreNamedAndSecretsAreNot(t *testing.T) {
	const server = "127.0.0.1:7443"
	junk, missing := file(t, "hush hush"), filepath.Join(t.TempDir(), "missing")
	for _, c := range []struct {
		options ClientOptions
		want    []string
	}{
		{ClientOptions{}, []string{"--server"}},
		{ClientOptions{Server: "https://me:hush@sluice.test"}, []string{"no scheme"}},
		{ClientOptions{Server: "sluice.test:99999"}, []string{"port"}},
		{ClientOptions{Server: "::1:7443"}, []string{"host:port"}},
		{ClientOptions{Server: server, Plaintext: true, CAFile: junk}, []string{"--plaintext", "--ca-file"}},
		{ClientOptions{Server: server, CertFile: junk}, []string{"key"}},
		{ClientOptions{Server: server, Token: "hush\x00"}, []string{"printable"}},
		{ClientOptions{Server: server, TokenFile: file(t, "\n")}, []string{"empty"}},
		{ClientOptions{CAFile: junk, CertFile: missing, KeyFile: junk, TokenFile: junk}, []string{"--server", "no PEM", missing, "token file " + junk}},
	} {
		_, err := Dial(c.options)
		for _, want := range c.want {
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
				t.Errorf("Dial(%+v) = %v, want %q and no secret", c.options, err, want)
			}
		}
	}
}

func TestAStockServerDoesNotHangUpOnASilentStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(1<<16), grpc.NewServer()
		healthv1.RegisterHealthServer(server, health.NewServer())
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()

		options, err := ClientOptions{Server: "backend", Plaintext: true}.dialOptions()
		must(t, err)
		conn, err := grpc.NewClient("passthrough:///backend", append(options,
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
		must(t, err)
		defer conn.Close()
		stream, err := healthv1.NewHealthClient(conn).Watch(t.Context(), &healthv1.HealthCheckRequest{})
		must(t, err)

		var ended atomic.Bool
		go func() {
			defer ended.Store(true)
			for stream.RecvMsg(&healthv1.HealthCheckResponse{}) == nil {
				t.Log("A status arrived.")
			}
		}()
		time.Sleep(24 * time.Hour)
		if ended.Load() {
			t.Error("the stream was ended")
		}
	})
}

func TestBackoffNeverGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry := NewBackoff()
		for end := time.Now().Add(24 * time.Hour); time.Now().Before(end); {
			delay := retry.NextBackOff()
			if delay <= 0 || delay > 8*time.Second {
				t.Fatalf("a delay of %s", delay)
			}
			time.Sleep(delay)
		}
	})
}
