package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/base/logging"
	"github.com/sluice/sluice/internal/server"
)

type settings struct {
	listen, httpListen, webListen   string
	database                        string
	plaintext                       bool
	certFile, keyFile, clientCAFile string
	server                          server.Options
	logging                         logging.Options
}

func (s *settings) addFlags(flags *pflag.FlagSet) {
	o := &s.server
	flags.SortFlags = false
	flags.BoolVar(&o.Dev, "dev", false, "plaintext, no tokens, and clusters that exist on first use; loopback only")
	flags.StringVar(&s.listen, "listen", ":7443", "`address` for gRPC; with --dev, the default is on 127.0.0.1")
	flags.StringVar(&s.httpListen, "http-listen", ":7480", "`address` for /healthz, /readyz and /metrics; with --dev, the default is on 127.0.0.1")
	flags.StringVar(&s.webListen, "web-listen", "", "`address` for the console and the JSON API, with the same TLS and tokens as gRPC; off by default")
	flags.StringVar(&s.database, "database", "sluice.db", "SQLite `file`, or postgres:// URL")
	flags.StringVar(&s.certFile, "tls-cert-file", "", "PEM `file` of the server's certificate chain")
	flags.StringVar(&s.keyFile, "tls-key-file", "", "PEM `file` of that certificate's key")
	flags.StringVar(&s.clientCAFile, "client-ca-file", "", "PEM `file` of CAs; clients must then show a certificate as well as a token")
	flags.BoolVar(&s.plaintext, "plaintext", false, "serve without TLS, as behind a proxy that ends it; tokens are still required")
	flags.StringVar(&o.AdminTokenFile, "admin-token-file", "", "`file` that holds the first admin token")
	flags.DurationVar(&o.LeaseDuration, "lease-duration", server.DefaultLeaseDuration, "how long an agent may be silent before its action is delivered again")
	flags.DurationVar(&o.Retention, "retention", server.DefaultRetention, "how long finished actions and rollouts are kept")
	flags.DurationVar(&o.StuckAfter, "stuck-after", server.DefaultStuckAfter, "how long a drain may wait, with no pod leaving, before it counts as stuck")
	flags.IntVar(&o.MaxUnfinishedActions, "max-unfinished-actions", server.DefaultMaxUnfinishedActions, "most pending and running actions per cluster")
	flags.IntVar(&o.MaxOpenCalls, "max-open-calls", server.DefaultMaxOpenCalls, "most watches and other open calls per operator token")
	flags.IntVar(&o.MaxRequestRate, "max-request-rate", server.DefaultMaxRequestRate, "most calls a second per token")
	flags.Var((*networks)(&o.WebhookNetworks), "webhook-allow-networks", "private `CIDRs` that webhooks may reach, such as 10.96.0.0/12,127.0.0.1/32")
	flags.DurationVar(&o.WebhookRetryFor, "webhook-retry-for", server.DefaultWebhookRetryFor, "how long an event is retried before it is given up on")
	s.logging.AddFlags(flags)
}

// complete applies the defaults that depend on other flags, and checks the whole.
func (s *settings) complete(flags *pflag.FlagSet) error {
	o := s.server
	hasTLS := cmp.Or(s.certFile, s.keyFile, s.clientCAFile) != ""
	switch {
	case o.LeaseDuration < time.Second || o.LeaseDuration > time.Hour:
		return errors.New("--lease-duration must be between 1s and 1h")
	case o.Retention < time.Second:
		return errors.New("--retention must be at least 1s")
	case o.WebhookRetryFor < time.Minute:
		return errors.New("--webhook-retry-for must be at least 1m")
	case o.StuckAfter < time.Second:
		return errors.New("--stuck-after must be at least 1s")
	case min(o.MaxUnfinishedActions, o.MaxOpenCalls, o.MaxRequestRate) < 1:
		return errors.New("--max-unfinished-actions, --max-open-calls and --max-request-rate must each be at least 1")
	case o.Dev && (hasTLS || o.AdminTokenFile != ""):
		return errors.New("--dev uses neither TLS nor tokens, so it cannot go with their flags")
	case o.Dev:
		err := cmp.Or(onLoopback(flags, "listen", &s.listen), onLoopback(flags, "http-listen", &s.httpListen))
		if s.webListen != "" {
			err = cmp.Or(err, onLoopback(flags, "web-listen", &s.webListen))
		}
		return err
	case s.plaintext && hasTLS:
		return errors.New("--plaintext cannot go with --tls-cert-file, --tls-key-file or --client-ca-file")
	case !s.plaintext && (s.certFile == "" || s.keyFile == ""):
		return errors.New("give --tls-cert-file and --tls-key-file; or --plaintext behind a TLS proxy; or --dev to try it on this machine")
	}
	return nil
}

// onLoopback resolves no names, so what it checks is what is listened on.
func onLoopback(flags *pflag.FlagSet, flag string, address *string) error {
	host, port, err := net.SplitHostPort(*address)
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	if host == "localhost" || !flags.Changed(flag) {
		host = "127.0.0.1"
	}
	if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
		return fmt.Errorf("--dev has no tokens, so --%s must be a loopback address such as 127.0.0.1:%s, not %q", flag, port, *address)
	}
	*address = net.JoinHostPort(host, port)
	return nil
}
