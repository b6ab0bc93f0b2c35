// Command sluice-server is the bundled control plane: it stores actions in
// SQLite or PostgreSQL and hands them to the agents that poll for them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/base/flagenv"
	"github.com/sluice/sluice/internal/base/health"
	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/base/version"
	"github.com/sluice/sluice/internal/server"
	"github.com/sluice/sluice/internal/server/sqlstore"
	"github.com/sluice/sluice/internal/server/web"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	// Make the garbage collector work harder before the container's memory limit is reached.
	// It fails where there are no cgroups, and Go's default is right there.
	_, _ = memlimit.Set()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	var s settings
	command := &cobra.Command{
		Use:   "sluice-server",
		Short: "Store node actions and hand them to the agents that poll for them",
		Long: "Store node actions and hand them to the agents that poll for them.\n" +
			"Every flag also reads SLUICE_<FLAG> from the environment.",
		Example: "  sluice-server --dev\n" +
			"  sluice-server --tls-cert-file tls.crt --tls-key-file tls.key --admin-token-file admin.token",
		Version:       version.String(),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := flagenv.Apply(command.Flags()); err != nil {
				return err
			}
			if err := s.complete(command.Flags()); err != nil {
				return err
			}
			log, err := s.logging.New(stderr)
			if err != nil {
				return err
			}
			if err := serve(ctx, s, log); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
				log.WithError(err).Error("Cannot serve")
				exitCode = exitFailure
			}
			return nil
		},
	}
	s.addFlags(command.Flags())
	command.SetArgs(args)
	command.SetOut(stdout)
	command.SetErr(stderr)
	if err := command.Execute(); err != nil {
		_, _ = fmt.Fprintf(stderr, "sluice-server: %v\nRun 'sluice-server --help' for usage.\n", err)
		return exitUsage
	}
	return exitCode
}

func serve(ctx context.Context, s settings, log logrus.FieldLogger) (err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	options := s.server
	options.Log, options.Metrics = log, registry
	if s.certFile != "" {
		if options.TLS, err = transport.ServerTLS(s.certFile, s.keyFile, s.clientCAFile, log); err != nil {
			return err
		}
	}
	store, err := sqlstore.Open(ctx, s.database, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	backend, err := server.New(ctx, store, options)
	if err != nil {
		return err
	}
	return listenAndServe(ctx, s, backend, options, registry)
}

func listenAndServe(ctx context.Context, s settings, backend *server.Server, o server.Options, metrics prometheus.Gatherer) error {
	// gRPC's pings and the HTTP timeouts find dead peers. TCP's own probes would add one to every poll.
	config := net.ListenConfig{KeepAlive: -1}
	grpcListener, err := config.Listen(ctx, "tcp", s.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer grpcListener.Close()
	httpListener, err := config.Listen(ctx, "tcp", s.httpListen)
	if err != nil {
		return fmt.Errorf("--http-listen: %w", err)
	}
	defer httpListener.Close()
	fields := logrus.Fields{
		"address": grpcListener.Addr().String(), "http_address": httpListener.Addr().String(),
		"tls": o.TLS != nil, "dev": o.Dev, "version": version.String(),
	}

	var webListener net.Listener
	if s.webListen != "" {
		// HTTP/1.1 has no pings, so here only TCP's probes find a watcher that has vanished.
		if webListener, err = new(net.ListenConfig).Listen(ctx, "tcp", s.webListen); err != nil {
			return fmt.Errorf("--web-listen: %w", err)
		}
		defer webListener.Close()
		fields["web_address"] = webListener.Addr().String()
	}
	o.Log.WithFields(fields).Info("Serving")

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return backend.Serve(ctx, grpcListener) })
	group.Go(func() error {
		return health.Serve(ctx, httpListener, health.Options{Ready: backend.Ready, Metrics: metrics})
	})
	if webListener != nil {
		group.Go(func() error {
			conn, err := backend.Dial()
			if err != nil {
				return err
			}
			defer conn.Close()
			return web.Serve(ctx, webListener, conn, web.Options{Dev: o.Dev, TLS: o.TLS, Log: o.Log})
		})
	}
	return group.Wait()
}
