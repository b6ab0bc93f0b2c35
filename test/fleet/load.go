package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	pollWait      = 25 * time.Second
	ackStreamIdle = 15 * time.Second
	targetP99     = 50 // milliseconds
	enrolAtOnce   = 16
	// closedLoop is how many actions are under way when the server is given all that it can take.
	closedLoop = 64
)

// fleet is the simulated agents, and the actions on their way to them.
type fleet struct {
	*backend
	db       database
	clusters int
	nodes    atomic.Int64
	trips    sync.Map // Node name to *trip.
	fail     context.CancelCauseFunc
}

// trip is one action's way from its creation to its recorded result.
type trip struct {
	delivered time.Time
	done      chan struct{}
}

func startFleet(t harness.TB, s settings, program string, db database) (context.Context, *fleet) {
	ctx, fail := context.WithCancelCause(t.Context())
	f := &fleet{backend: startBackend(t, program, db.create(t)), db: db, clusters: s.clusters, fail: fail}
	t.Cleanup(func() { fail(nil) })
	f.connect(ctx, t, min(pollWait, s.idle))
	return ctx, f
}

// measure runs a phase, and describes the CPU that it took.
func (f *fleet) measure(ctx context.Context, t harness.TB, phase func()) string {
	// Real agents do not share a collector. Go runs one every two minutes, which would stall them all mid-phase.
	runtime.GC()
	used := f.db.cpuDuring(f.backend, phase)
	harness.Check(t, context.Cause(ctx))
	text := fmt.Sprintf("server %.1f%% of a core, peak %.0f MiB", used.percent(used.server), peakMiB(t, f.Process().PID()))
	if f.db.postgres != nil {
		text += fmt.Sprintf("; PostgreSQL %.1f%%", used.percent(used.database))
	}
	return text + fmt.Sprintf("; other programs %.0f%%", used.percent(used.others))
}

func measureLoad(t harness.TB, s settings, db database, out io.Writer) {
	ctx, f := startFleet(t, s, s.server, db)
	fmt.Fprintf(out, "  %d clusters idle: %s\n", s.clusters, f.measure(ctx, t, func() { sleep(ctx, s.idle) }))
	for rate, span := s.rate, s.load; span > 0; rate, span = rate+s.rate, s.step {
		var delays []time.Duration
		usage := f.measure(ctx, t, func() { delays = f.atRate(ctx, rate, span) })
		p99 := percentile(delays, 0.99)
		fmt.Fprintf(out, "  %4d actions/s: create to delivery p50 %.1f ms, p99 %.1f ms, max %.0f ms; %s\n",
			rate, percentile(delays, 0.5), p99, percentile(delays, 1), usage)
		if p99 >= targetP99 {
			break
		}
	}
	if s.flatOut > 0 {
		f.measureFlatOut(ctx, t, "flat out", s.flatOut, out)
	}
}

func (f *fleet) measureFlatOut(ctx context.Context, t harness.TB, label string, span time.Duration, out io.Writer) (perSecond float64) {
	usage := f.measure(ctx, t, func() { perSecond = f.flatOut(ctx, span) })
	fmt.Fprintf(out, "  %s, %d at a time: %.0f actions/s; %s\n", label, closedLoop, perSecond, usage)
	return perSecond
}

func clusterName(i int) string { return fmt.Sprintf("c%05d", i) }

// connect returns once every agent has been answered. Their polls then end spread over the given time.
func (f *fleet) connect(ctx context.Context, t harness.TB, spread time.Duration) {
	var (
		enrolling sync.WaitGroup
		next      atomic.Int64
	)
	for range enrolAtOnce {
		enrolling.Go(func() {
			for i := int(next.Add(1)) - 1; i < f.clusters; i = int(next.Add(1)) - 1 {
				cluster := clusterName(i)
				client := f.enrol(t, cluster)
				_, err := client.PollActions(ctx, pollRequest(cluster, durationpb.New(0)))
				harness.Check(t, err)
				go func() { f.fail(f.agent(ctx, client, cluster, rand.N(spread))) }()
			}
		})
	}
	enrolling.Wait()
	if t.Failed() {
		t.Fatalf("the fleet did not connect")
	}
}

// agent always has a poll open.
func (f *fleet) agent(ctx context.Context, client sluicev1.ActionServiceClient, cluster string, firstWait time.Duration) error {
	acks := &ackStream{client: client}
	for wait := firstWait; ; wait = pollWait {
		response, err := client.PollActions(ctx, pollRequest(cluster, durationpb.New(wait)))
		if err != nil {
			return err
		}
		for _, lease := range response.GetLeases() {
			found, _ := f.trips.LoadAndDelete(lease.GetSpec().GetNodeName())
			trip, ok := found.(*trip)
			if !ok {
				return errors.New("an action was delivered twice")
			}
			trip.delivered = time.Now()
			go func() {
				if err := acks.complete(ctx, lease); err != nil {
					f.fail(err)
				}
				close(trip.done)
			}()
		}
	}
}

// ackStream opens on demand and closes when unused, as the real agent's does.
type ackStream struct {
	client sluicev1.ActionServiceClient

	mu     sync.Mutex
	stream sluicev1.ActionService_AckActionsClient
	uses   int
}

func (a *ackStream) complete(ctx context.Context, lease *sluicev1.Lease) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stream == nil {
		if a.stream, err = a.client.AckActions(ctx); err != nil {
			return err
		}
	}
	a.uses++
	use := a.uses
	time.AfterFunc(ackStreamIdle, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.uses == use {
			_ = a.stream.CloseSend()
			_, _ = a.stream.Recv()
			a.stream = nil
		}
	})
	return complete(a.stream, lease)
}

// send sees one action through to its result, and returns when it was delivered.
func (f *fleet) send(ctx context.Context) time.Time {
	node, trip := "n"+strconv.FormatInt(f.nodes.Add(1), 10), &trip{done: make(chan struct{})}
	f.trips.Store(node, trip)
	if _, err := f.operator.CreateAction(ctx, drain(clusterName(rand.IntN(f.clusters)), node, uuid.NewString())); err != nil {
		f.fail(err)
	}
	select {
	case <-trip.done:
		return trip.delivered
	case <-time.After(harness.Patience):
		f.fail(errors.New("an action was never delivered"))
	case <-ctx.Done():
	}
	return time.Time{}
}

// atRate times each action from when it was due to be sent, so a stall anywhere counts against every action that it delays.
func (f *fleet) atRate(ctx context.Context, rate int, span time.Duration) []time.Duration {
	delays := make([]time.Duration, int(span.Seconds()*float64(rate)))
	var sending sync.WaitGroup
	start := time.Now()
	for i := range delays {
		due := start.Add(time.Duration(i) * time.Second / time.Duration(rate))
		sleep(ctx, time.Until(due))
		sending.Go(func() { delays[i] = f.send(ctx).Sub(due) })
	}
	sending.Wait()
	return delays
}

func (f *fleet) flatOut(ctx context.Context, span time.Duration) (perSecond float64) {
	var sending sync.WaitGroup
	start, before := time.Now(), f.nodes.Load()
	for range closedLoop {
		sending.Go(func() {
			for time.Since(start) < span && ctx.Err() == nil {
				f.send(ctx)
			}
		})
	}
	sending.Wait()
	return float64(f.nodes.Load()-before) / time.Since(start).Seconds()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
