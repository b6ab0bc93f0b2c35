package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/agent/leader"
	"github.com/sluice/sluice/internal/base/health"
	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/base/version"
	"github.com/sluice/sluice/internal/kubeclient"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// program is the agent together with its policy, leader election and probes.
type program struct {
	log      *logrus.Logger
	registry *prometheus.Registry
	api      *kubeclient.Clientset
	policy   *policy.File    // nil without --policy
	elector  *leader.Elector // nil without --leader-elect
	handlers *handlers.Handlers

	agentOptions agent.Options

	// agent is nil until the cluster's UID has been read. Probes are answered meanwhile.
	agent atomic.Pointer[agent.Agent]
}

func run(ctx context.Context, o *options, stderr io.Writer) error {
	p, err := newProgram(o, stderr)
	if err != nil {
		return err
	}
	log := p.log.WithFields(logrus.Fields{"version": p.agentOptions.Version, "id": p.agentOptions.ID, "server": o.link.Server})
	group, ctx := errgroup.WithContext(ctx)
	if o.httpListen != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.httpListen)
		if err != nil {
			return fmt.Errorf("--http-listen: %w", err)
		}
		log = log.WithField("http_address", listener.Addr().String())
		group.Go(func() error {
			return health.Serve(ctx, listener, health.Options{Live: p.live, Ready: p.ready, Metrics: p.registry})
		})
	}
	log.Info("Starting")
	if p.policy != nil {
		group.Go(func() error { return p.policy.Run(ctx) })
	}
	group.Go(func() error { return p.runAgent(ctx) })
	if err := group.Wait(); err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	p.log.Info("Stopped")
	return nil
}

// newProgram reports every kind of mistake in the options, and connects to nothing.
func newProgram(o *options, stderr io.Writer) (*program, error) {
	log, err := o.log.New(stderr)
	if err != nil {
		return nil, err
	}
	// client-go would otherwise print lines of its own format among ours.
	klog.SetLogger(funcr.New(func(_, line string) { log.WithField("detail", line).Info("From the Kubernetes client") }, funcr.Options{}))
	p := &program{log: log, registry: prometheus.NewRegistry()}

	o.link.Log = log
	dial, linkErr := transport.NewDialer(o.link)
	config, lease, configErr := o.kubernetes()
	currentPolicy := policy.Default
	var policyErr error
	if o.policyFile != "" {
		p.policy, policyErr = policy.Open(o.policyFile, log)
		currentPolicy = p.policy.Current
	}
	if err := errors.Join(linkErr, configErr, policyErr); err != nil {
		return nil, err
	}

	if p.api, err = kubeclient.New(config); err != nil {
		return nil, fmt.Errorf("make the Kubernetes client: %w", err)
	}
	handlerOptions := handlers.Options{Config: config, Policy: currentPolicy, Log: log, Self: o.pod, Counts: countsConfigMap(lease), Metrics: p.registry}
	if o.cluster != "" {
		handlerOptions.Log = log.WithField("cluster", o.cluster)
	}
	if p.handlers, err = handlers.New(handlerOptions); err != nil {
		return nil, err
	}
	p.agentOptions = agent.Options{
		Dial:       dial,
		Handler:    &gcTuner{Handler: p.handlers},
		Cluster:    o.cluster,
		ID:         identity(o.pod.Name),
		Version:    version.String(),
		MaxActions: o.maxActions,
		PollWait:   o.pollWait,
		Lead:       p.lead,
		Log:        log,
		Metrics:    p.registry,

		PolicyState: func() *sluicev1.PolicyState { return currentPolicy().State(time.Now()) },
	}
	if o.leaderElect {
		p.elector, err = leader.New(leader.Options{Config: config, Lease: lease, Identity: p.agentOptions.ID, Duration: o.leaseDuration, Log: log})
		if err != nil {
			return nil, fmt.Errorf("--leader-elect: %w", err)
		}
	}
	p.registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "sluice_agent_leader",
			Help: "1 if this agent is the one that works: the leader, or any agent without leader election.",
		}, func() float64 {
			if leading, _ := p.role(); leading {
				return 1
			}
			return 0
		}),
	)
	return p, nil
}

// identity is readable, yet differs between two processes of one pod or machine.
func identity(pod string) string {
	host, _ := os.Hostname() // The random part is enough without it.
	return cmp.Or(pod, host, "agent") + "_" + strings.ToLower(rand.Text()[:8])
}

func (p *program) runAgent(ctx context.Context) error {
	// Even a refusal is retried: RBAC lags at install time, and after an API server's restart.
	uid, err := backoff.RetryNotifyWithData(
		func() (string, error) { return clusterUID(ctx, p.api) },
		backoff.WithContext(transport.NewBackoff(), ctx),
		func(err error, _ time.Duration) { p.log.WithError(err).Warn("Cannot identify the cluster; retrying") },
	)
	if err != nil {
		return err
	}
	p.agentOptions.ClusterUID = uid
	a, err := agent.New(p.agentOptions)
	if err != nil {
		return err
	}
	p.agent.Store(a)
	return a.Run(ctx)
}

// lead runs the agent's work beside the handlers' upkeep, which writes too and
// so is also for the leader alone.
func (p *program) lead(ctx context.Context, work func(context.Context)) error {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	var failure error
	term := func(ctx context.Context) {
		var upkeep sync.WaitGroup
		upkeep.Go(func() {
			if err := p.handlers.Run(ctx); err != nil && ctx.Err() == nil {
				failure = err
				fail()
			}
		})
		work(ctx)
		upkeep.Wait()
	}
	if p.elector == nil {
		term(ctx)
	} else {
		p.elector.Run(ctx, p.agent.Load(), term)
	}
	return failure
}

func (p *program) role() (leading bool, fault error) {
	if p.elector == nil {
		return true, nil
	}
	return p.elector.State()
}

func (p *program) live(ctx context.Context) error {
	if a := p.agent.Load(); a != nil {
		return a.Live(ctx)
	}
	return nil
}

// ready passes on a standby too. Otherwise a rolling update of the agent's Deployment would wait for it forever.
func (p *program) ready(ctx context.Context) error {
	a := p.agent.Load()
	if a == nil {
		return errors.New("the cluster has not been identified yet; the log says why")
	}
	if leading, fault := p.role(); !leading {
		return fault
	}
	return a.Ready(ctx)
}
