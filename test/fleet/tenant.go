package main

import (
	"context"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	createAtOnce = 32
	// bystanderGap is the time from one create of the other cluster to the next.
	bystanderGap = 10 * time.Millisecond
)

// A tenant is a cluster with the real agent's polls, leases and heartbeats, and a handler that does no work.
type tenant struct {
	backend *backend
	cluster string
	// Each action waits for the policy's limit until it gets a permit, or until the channel is closed.
	permits chan struct{}

	held, finished, lost atomic.Int64
}

// startTenant returns once its agent polls.
func startTenant(t harness.TB, b *backend, cluster string) *tenant {
	c, secret := &tenant{backend: b, cluster: cluster, permits: make(chan struct{})}, b.addCluster(t, cluster)
	log := logrus.New()
	log.SetOutput(io.Discard)
	a, err := agent.New(agent.Options{Handler: c, ClusterUID: "uid-" + cluster, Log: log, Dial: func() (*grpc.ClientConn, error) {
		return transport.Dial(transport.ClientOptions{Server: b.Addr, CAFile: b.caFile, Token: secret})
	}})
	harness.Check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = a.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	harness.Await(t, func() error { return a.Ready(ctx) })
	return c
}

func (c *tenant) Handle(ctx context.Context, _ *sluicev1.Lease, session agent.Session) *sluicev1.Status {
	select {
	case <-c.permits:
	default:
		session.Report(&sluicev1.Status{Reason: sluicev1.Reason_REASON_NO_ROOM, Message: "the policy is paused"})
		c.held.Add(1)
		select {
		case <-c.permits:
		case <-ctx.Done():
		}
		c.held.Add(-1)
	}
	if session.Confirm(ctx, started()) != nil {
		c.lost.Add(1)
		return nil
	}
	c.finished.Add(1)
	return succeeded()
}

func (c *tenant) create(t harness.TB, spec *sluicev1.ActionSpec) {
	_, err := c.backend.operator.CreateAction(t.Context(), &sluicev1.CreateActionRequest{Cluster: c.cluster, RequestId: uuid.NewString(), Spec: spec})
	harness.Check(t, err)
}

// inBurst calls do with each number below n, many at a time, as a script would.
func inBurst(t harness.TB, n int, do func(int)) {
	var (
		workers sync.WaitGroup
		next    atomic.Int64
	)
	for range createAtOnce {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	workers.Wait()
	if t.Failed() {
		t.Fatalf("an action could not be created")
	}
}

// timeCreates creates actions at a steady rate while phase runs. Each is timed from when it was due to be sent.
func (c *tenant) timeCreates(t harness.TB, phase func()) []time.Duration {
	var (
		delays  []time.Duration
		sending sync.WaitGroup
		mu      sync.Mutex
	)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sending.Go(func() {
		for i, due := 0, time.Now(); i == 0 || ctx.Err() == nil; i, due = i+1, due.Add(bystanderGap) {
			sending.Go(func() {
				c.create(t, drainSpec("other"+strconv.Itoa(i)))
				mu.Lock()
				defer mu.Unlock()
				delays = append(delays, time.Since(due))
			})
			time.Sleep(time.Until(due.Add(bystanderGap)))
		}
	})
	phase()
	stop()
	sending.Wait()
	return delays
}

func drainSpec(node string) *sluicev1.ActionSpec { return harness.Drain(node, &sluicev1.DrainNode{}) }
