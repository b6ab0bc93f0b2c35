package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
)

const adminSecret = "the-first-admin-token"

func tokenFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "admin.token")
	harness.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func parse(t *testing.T, args string) (settings, error) {
	var s settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.addFlags(flags)
	harness.Check(t, flags.Parse(strings.Fields(args)))
	err := s.complete(flags)
	return s, err
}

func TestUnsafeOrContradictoryFlagsAreRefused(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"":                                       "give --tls-cert-file",
		"--tls-cert-file c":                      "give --tls-cert-file and --tls-key-file",
		"--plaintext --client-ca-file ca":        "--plaintext cannot go with",
		"--dev --admin-token-file f":             "--dev uses neither",
		"--dev --listen :7443":                   "--listen must be a loopback address",
		"--dev --listen 0.0.0.0:7443":            "--listen must be a loopback address",
		"--dev --listen [::]:7443":               "--listen must be a loopback address",
		"--dev --listen localhost.invalid:7443":  "--listen must be a loopback address",
		"--dev --http-listen :7480":              "--http-listen must be a loopback address",
		"--dev --web-listen :7444":               "--web-listen must be a loopback address",
		"--dev --listen 7443":                    "missing port",
		"--dev --lease-duration 0s":              "--lease-duration",
		"--dev --webhook-retry-for 1s":           "--webhook-retry-for",
		"--dev --retention 0s":                   "--retention",
		"--plaintext --max-unfinished-actions 0": "--max-unfinished-actions",
	} {
		if _, err := parse(t, args); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}

func TestDevListensOnLoopback(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--dev": "127.0.0.1:7443 127.0.0.1:7480",
		"--dev --listen localhost:1 --http-listen [::1]:2": "127.0.0.1:1 [::1]:2",
	} {
		if s, err := parse(t, args); err != nil || s.listen+" "+s.httpListen != want {
			t.Errorf("%q: got %s, %s and %v", args, s.listen, s.httpListen, err)
		}
	}
}

func TestFailedStartSaysWhy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		args []string
		code int
		text string
	}{
		{[]string{"--no-such-flag"}, exitUsage, "no-such-flag"},
		{[]string{"--plaintext"}, exitFailure, "--admin-token-file"},
		{[]string{"--plaintext", "--admin-token-file", tokenFile(t, "\n")}, exitFailure, "at least 16"},
		{[]string{"--plaintext", "--admin-token-file", "missing.token"}, exitFailure, "missing.token"},
		{[]string{"--tls-cert-file", "missing.crt", "--tls-key-file", "missing.key"}, exitFailure, "missing.crt"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		var out strings.Builder
		args := append([]string{"--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--database", filepath.Join(t.TempDir(), "sluice.db")}, c.args...)
		if code := run(ctx, args, &out, &out); code != c.code || !strings.Contains(out.String(), c.text) {
			t.Errorf("%v: exit %d, want %d with %q:\n%s", c.args, code, c.code, c.text, out.String())
		}
		cancel()
	}
}

func TestTLSWithClientCertificatesTokensAndRotation(t *testing.T) {
	t.Parallel()
	ca, nextCA := certs.NewCA(t), certs.NewCA(t)
	serving, client, stranger := ca.Issue(t, "127.0.0.1"), ca.Issue(t, "client"), nextCA.Issue(t, "client")
	server := harness.StartServer(t, harness.ServerOptions{
		Secure: true,
		Web:    true,
		Args:   []string{"--tls-cert-file", serving.CertFile, "--tls-key-file", serving.KeyFile, "--client-ca-file", ca.CertFile},
		Env:    []string{"SLUICE_ADMIN_TOKEN_FILE=" + tokenFile(t, adminSecret)},
	})
	try := func(o transport.ClientOptions) codes.Code {
		o.Server = server.Addr
		conn, err := transport.Dial(o)
		harness.Check(t, err)
		defer conn.Close()
		_, err = sluicev1.NewAdminServiceClient(conn).ListClusters(t.Context(), &sluicev1.ListClustersRequest{})
		return status.Code(err)
	}
	overHTTP := func(o transport.ClientOptions, protocol string) codes.Code {
		config, scheme := &tls.Config{RootCAs: x509.NewCertPool(), NextProtos: []string{protocol}}, "http"
		if pem, err := os.ReadFile(o.CAFile); err == nil && config.RootCAs.AppendCertsFromPEM(pem) {
			scheme = "https"
		}
		if pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile); err == nil {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		}
		request, err := http.NewRequest(http.MethodGet, scheme+"://"+server.WebAddr+"/v1/clusters", nil)
		harness.Check(t, err)
		request.Header.Set("Authorization", "Bearer "+o.Token)
		client := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: protocol == "h2"}
		defer client.CloseIdleConnections()
		response, err := client.RoundTrip(request)
		if err != nil {
			return codes.Unavailable
		}
		defer response.Body.Close()
		if response.TLS == nil || response.TLS.NegotiatedProtocol != protocol {
			return codes.Unavailable
		}
		var refusal struct{ Code codes.Code }
		harness.Check(t, json.NewDecoder(response.Body).Decode(&refusal))
		return refusal.Code
	}
	tryAll := func(o transport.ClientOptions) [3]codes.Code {
		return [3]codes.Code{try(o), overHTTP(o, "http/1.1"), overHTTP(o, "h2")}
	}
	good := transport.ClientOptions{CAFile: ca.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile, Token: adminSecret}
	for name, c := range map[string]struct {
		options transport.ClientOptions
		want    codes.Code
	}{
		"everything":           {good, codes.OK},
		"plaintext":            {transport.ClientOptions{Plaintext: true, Token: adminSecret}, codes.Unavailable},
		"no certificate":       {transport.ClientOptions{CAFile: ca.CertFile, Token: adminSecret}, codes.Unavailable},
		"stranger's":           {transport.ClientOptions{CAFile: ca.CertFile, CertFile: stranger.CertFile, KeyFile: stranger.KeyFile, Token: adminSecret}, codes.Unavailable},
		"certificate no token": {transport.ClientOptions{CAFile: ca.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile}, codes.Unauthenticated},
	} {
		if got := tryAll(c.options); got != [3]codes.Code{c.want, c.want, c.want} {
			t.Errorf("%s: got %v over gRPC, HTTP/1.1 and HTTP/2, want %v", name, got, c.want)
		}
	}
	serving.Overwrite(t, nextCA.Issue(t, "127.0.0.1"))
	good.CAFile = nextCA.CertFile
	harness.Eventually(t, "the new certificate", func() bool { return tryAll(good) == [3]codes.Code{codes.OK, codes.OK, codes.OK} })
	server.Stop(t)
}

// A limit on the size of files makes the kernel refuse writes as a full disk does, and needs no privileges.
func TestDiskThatFillsUpAndKillLoseNothingThatWasConfirmed(t *testing.T) {
	t.Parallel()
	server := harness.StartServer(t, harness.ServerOptions{})
	server.Stop(t)
	unlimited := server.Command
	server.Command.Path, server.Command.Args = "/bin/sh", append([]string{"-c", `ulimit -f 2000 && exec "$0" "$@"`, unlimited.Path}, unlimited.Args...)
	server.Start(t)

	operator := sluicev1.NewOperatorServiceClient(server.Dial(t))
	create := func() (*sluicev1.CreateActionResponse, error) {
		return operator.CreateAction(t.Context(), &sluicev1.CreateActionRequest{Cluster: "a", Spec: harness.Drain("n1", &sluicev1.DrainNode{})})
	}
	var confirmed []string
	response, err := create()
	for ; err == nil && len(confirmed) < 1000; response, err = create() {
		confirmed = append(confirmed, response.GetAction().GetId())
	}
	if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "database") || len(confirmed) == 0 {
		t.Fatalf("after %d actions: %v", len(confirmed), err)
	}
	allThere := func() {
		for _, id := range confirmed {
			_, err := operator.GetAction(t.Context(), &sluicev1.GetActionRequest{Id: id})
			harness.Check(t, err)
		}
	}
	allThere()

	server.Kill()
	server.Command = unlimited
	server.Start(t)
	operator = sluicev1.NewOperatorServiceClient(server.Dial(t))
	allThere()
	_, err = create()
	harness.Check(t, err)
}
