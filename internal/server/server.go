// Package server is the bundled control plane's gRPC layer. It says who is
// calling and what they may do, and adapts the services to the queue, the
// rollouts' driver and the store.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	"github.com/sluice/sluice/internal/server/webhook"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// What the zero value of an option means.
const (
	DefaultLeaseDuration        = 30 * time.Second
	DefaultRetention            = 30 * 24 * time.Hour
	DefaultStuckAfter           = 2 * time.Minute
	DefaultMaxUnfinishedActions = 10_000
	DefaultMaxOpenCalls         = 20_000
	DefaultMaxRequestRate       = 2_000
)

const (
	maxMessageBytes = 4 << 20
	maxHeaderBytes  = 32 << 10
	// readBufferBytes is per connection, and a fleet is many connections with small messages.
	readBufferBytes  = 1 << 10
	handshakeTimeout = 20 * time.Second
	upkeepInterval   = time.Second
	// stopTimeout is how long a shutdown waits for peers that do not read their last response.
	stopTimeout = 3 * time.Second
)

// Options configure a Server.
type Options struct {
	// Dev lets everyone do everything, and makes clusters on first use.
	Dev bool
	// TLS is nil for plaintext.
	TLS *tls.Config
	// AdminTokenFile, if set, holds an admin token that is not in the database. It is read again on change.
	AdminTokenFile string

	LeaseDuration time.Duration
	Retention     time.Duration
	// StuckAfter is how long an action may wait, with no pod leaving, before it is stuck.
	StuckAfter time.Duration
	// MaxUnfinishedActions is per cluster.
	MaxUnfinishedActions int
	// MaxOpenCalls is per operator token and replica.
	MaxOpenCalls int
	// MaxRequestRate is per second, token and replica.
	MaxRequestRate int

	// WebhookNetworks are those that webhooks may reach although they are not public.
	WebhookNetworks []netip.Prefix
	WebhookRetryFor time.Duration

	Log     logrus.FieldLogger
	Metrics prometheus.Registerer
}

// Server is one replica of the control plane.
type Server struct {
	store     *sqlstore.Store
	queue     *queue.Queue
	driver    *driver.Driver
	webhooks  *webhook.Deliverer
	keyring   *keyring
	presence  *presence
	metrics   *metrics
	log       logrus.FieldLogger
	grpc      *grpc.Server
	local     *local
	health    *health.Server
	readiness *readiness
	// lease is how long a lease lasts.
	lease time.Duration

	dev bool
	// devClusters holds the names that are known to exist.
	devClusters sync.Map
}

// New returns a server on store, which it does not close. Log and Metrics are required.
func New(ctx context.Context, store *sqlstore.Store, o Options) (*Server, error) {
	s := &Server{store: store, presence: newPresence(store), log: o.Log, health: health.NewServer(), dev: o.Dev}
	s.readiness = &readiness{health: s.health, log: o.Log}
	s.lease = cmp.Or(o.LeaseDuration, DefaultLeaseDuration)
	var err error
	if s.keyring, err = newKeyring(ctx, store, o); err != nil {
		return nil, err
	}
	s.metrics = newMetrics(o.Metrics, store)
	s.queue = queue.New(store, queue.Options{
		LeaseDuration: s.lease,
		Retention:     cmp.Or(o.Retention, DefaultRetention),
		MaxUnfinished: cmp.Or(o.MaxUnfinishedActions, DefaultMaxUnfinishedActions),
		StuckAfter:    cmp.Or(o.StuckAfter, DefaultStuckAfter),
		Observe:       s.observe,
		Log:           o.Log,
	})
	s.driver = driver.New(store, s.queue, driver.Options{
		LeaseDuration: s.lease, Retention: cmp.Or(o.Retention, DefaultRetention), Observe: s.observeRollout, Log: o.Log,
	})

	s.webhooks = newDeliverer(store, o)

	var security []grpc.ServerOption
	if o.TLS != nil {
		security = append(security, grpc.Creds(credentials.NewTLS(o.TLS)))
	}
	s.grpc, s.local = s.newGRPC(security...), newLocal(s.newGRPC())
	return s, nil
}

// newGRPC returns a gRPC server that has every service behind the gate.
func (s *Server) newGRPC(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options,
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ReadBufferSize(readBufferBytes),
		grpc.StaticStreamWindowSize(transport.WindowBytes),
		grpc.StaticConnWindowSize(transport.WindowBytes),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.WaitForHandlers(true),
		// Pings find the watchers that vanished, and keep proxies from cutting those that are quiet.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 45 * time.Second, Timeout: 20 * time.Second, MaxConnectionIdle: 5 * time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)...)
	gated := gatedRegistrar{server, s}
	sluicev1.RegisterActionServiceServer(gated, actionService{Server: s})
	sluicev1.RegisterOperatorServiceServer(gated, operatorService{Server: s})
	sluicev1.RegisterFleetServiceServer(gated, fleetService{Server: s})
	sluicev1.RegisterAdminServiceServer(gated, adminService{Server: s})
	sluicev1.RegisterRolloutServiceServer(gated, rolloutService{Server: s})
	sluicev1.RegisterWebhookServiceServer(gated, webhookService{Server: s})
	grpc_health_v1.RegisterHealthServer(gated, s.health)
	reflection.Register(gated)
	return server
}

// Serve answers on listener until ctx ends. It then ends all polls and streams
// as UNAVAILABLE, lets other calls finish, and returns nil.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { s.queue.Run(ctx) })
	background.Go(func() { s.driver.Run(ctx) })
	background.Go(func() { s.webhooks.Run(ctx) })
	background.Go(s.local.serve)
	background.Go(func() { s.checkReads(ctx) })
	background.Go(func() { s.checkWrites(ctx) })
	background.Go(func() { s.recordPresence(ctx) })
	background.Go(func() {
		<-ctx.Done()
		s.stop()
	})
	if err := s.grpc.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("serve gRPC: %w", err)
	}
	return nil
}

// Ready fails while no primary database answers, while writes stall, and once the server is stopping.
func (s *Server) Ready(context.Context) error {
	if s.keyring.closed() {
		return errors.New("the server is stopping")
	}
	return s.readiness.problem()
}

func (s *Server) stop() {
	s.health.Shutdown()
	// GracefulStop would wait for long polls without waking them.
	s.keyring.close()
	var stopping sync.WaitGroup
	for _, server := range []*grpc.Server{s.grpc, s.local.grpc} {
		stopping.Go(func() {
			force := time.AfterFunc(stopTimeout, server.Stop)
			defer force.Stop()
			server.GracefulStop()
		})
	}
	stopping.Wait()
}

// checkReads and checkWrites run apart, so that revoked tokens are still noticed while writes stall.
func (s *Server) checkReads(ctx context.Context) {
	for clock.Sleep(ctx, upkeepInterval) == nil {
		s.keyring.rereadAdminFile()
		if err := s.keyring.sweep(ctx); ctx.Err() == nil {
			s.readiness.noteRead(err)
		}
	}
}

func (s *Server) checkWrites(ctx context.Context) {
	stalled := time.AfterFunc(upkeepInterval+stallTimeout, func() { s.readiness.noteStall(true) })
	defer stalled.Stop()
	for clock.Sleep(ctx, upkeepInterval) == nil {
		// A database that is full or read-only says so at once, and still serves reads.
		if err := s.store.ProbeWrite(ctx); err == nil || errors.Is(err, queue.ErrFull) || errors.Is(err, queue.ErrReadOnly) {
			stalled.Reset(upkeepInterval + stallTimeout)
			s.readiness.noteStall(false)
		}
	}
}

func (s *Server) recordPresence(ctx context.Context) {
	for canRecord := true; clock.Sleep(ctx, upkeepInterval) == nil; {
		err := s.presence.flush(ctx)
		if err != nil && canRecord && ctx.Err() == nil {
			s.log.WithError(err).Warn("Cannot record when agents were last seen")
		}
		canRecord = err == nil
	}
}

func (s *Server) observe(event queue.Event, action *sluicev1.Action) {
	s.metrics.observe(event, action)
	log := s.log.WithFields(logrus.Fields{"cluster": action.GetCluster(), "action": action.GetId(), "node": cmp.Or(action.GetSpec().GetNodeName(), action.GetSpec().GetProviderId())})
	switch event {
	case queue.Created:
		log.WithFields(logrus.Fields{"kind": kindLabel(action), "by": action.GetCreatedBy()}).Info("Action created")
	case queue.Delivered:
		log.WithField("attempt", action.GetAttempts()).Debug("Action delivered")
	case queue.Lapsed:
		log.Warn("Lease lapsed")
	case queue.Finished:
		log.WithFields(logrus.Fields{"state": spec.EnumName(action.GetStatus().GetState()), "reason": reasonLabel(action.GetStatus().GetReason())}).Info("Action finished")
	}
}
