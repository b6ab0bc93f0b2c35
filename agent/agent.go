// Package agent is the cluster's end of Sluice's delivery protocol. It long-polls
// an ActionService, runs each action through a Handler while keeping its lease,
// and reports progress and results. It knows nothing of Kubernetes: package
// handlers supplies the Handler that drains, taints and deletes nodes.
package agent

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/base/nodelock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// What the zero values in Options stand for.
const (
	DefaultMaxActions = 64
	DefaultPollWait   = 25 * time.Second
)

// flushTimeout is how long a stopping agent waits for its last acks to be answered.
const flushTimeout = 5 * time.Second

// A Handler carries actions out. An action may be delivered more than once, so
// running it again must converge on the same effect.
type Handler interface {
	// Handle validates and runs one action, and returns its final status. It must
	// change nothing until Confirm has returned nil for a status that names the
	// node's UID (for a pool, its nodes).
	//
	// The context ends when the lease is lost or the agent stops. Handle then
	// returns nil promptly and leaves things as they are, for the next delivery.
	// A status returned all the same is still delivered, unless it reports a machine as safe
	// to power off and the lease has run out: the action is then handled again.
	//
	// The context also ends when a later action takes the node over, and the agent then reports this one as
	// superseded. An action that supersedes is handled beside the earlier ones until that first Confirm,
	// which stops them and returns with the node's lock.
	Handle(ctx context.Context, lease *sluicev1.Lease, session Session) *sluicev1.Status
}

// A Session is how a running action talks to the backend. It is safe for concurrent use.
// It is an alias so that a Handler's package need not import this one.
type Session = interface {
	// Report sets the progress to send, and never blocks. The status must not be
	// changed afterwards. Reports that come faster than they can be sent are coalesced.
	Report(*sluicev1.Status)
	// Confirm reports, then blocks until an ack sent after the call is answered
	// CONTINUE. It fails if the action is canceled, the lease lost or the context ended.
	Confirm(context.Context, *sluicev1.Status) error
	// Canceled is closed when the backend asks to cancel. Handle's context stays
	// live, so that it can restore what it changed and return STATE_CANCELED.
	Canceled() <-chan struct{}
	// TryLock takes another node's lock if no action holds or awaits it. The lock
	// of the spec's node_name is held already, unless the action changes nothing, or supersedes and
	// has yet to be confirmed. Locks end with Handle at the latest.
	// An action that has only a provider id takes its node's lock in this way too; it
	// then has a place in the node's queue, and keeps the lock until its result is stored.
	TryLock(node string) (unlock func(), ok bool)
}

// Options configure an Agent. Dial and Handler are required.
type Options struct {
	// Dial returns a new connection to the backend, with its credentials. The agent
	// closes it, and calls Dial again whenever the link fails or falls silent.
	Dial func() (*grpc.ClientConn, error)
	// Handler runs the actions.
	Handler Handler

	// Cluster is the backend's name for this cluster. It may be empty where the
	// credentials name it.
	Cluster string
	// ClusterUID is the UID of the kube-system namespace. With it, a backend can
	// refuse a credential that was put in the wrong cluster.
	ClusterUID string
	// ID and Version describe this agent to the people who run the backend.
	ID, Version string

	// MaxActions is the number of running actions at which the agent stops asking
	// for more. Actions that wait for the policy's limit or for their node do not count,
	// and nor does WaitForNodes. A few actions that change nothing may run beyond it, and so may
	// those that supersede.
	MaxActions int
	// PollWait is how long a poll asks the backend to wait for work.
	PollWait time.Duration
	// PolicyState, if set, tells the backend whether the cluster's policy holds work back. It is called
	// for each poll and once a second, from several goroutines, and must not block.
	PolicyState func() *sluicev1.PolicyState

	// Lead, if set, keeps several agents from working at once. Run calls it once.
	// It calls work each time that this agent becomes the leader, ends work's
	// context when that stops, and returns when ctx has ended. When work returns,
	// every handler has, so leadership can be passed on.
	Lead func(ctx context.Context, work func(context.Context)) error

	// Log defaults to logrus's standard logger.
	Log logrus.FieldLogger
	// Metrics, if set, receives the sluice_agent_* metrics.
	Metrics prometheus.Registerer
}

// An Agent takes actions from one backend.
type Agent struct {
	options  Options
	log      logrus.FieldLogger
	link     *link
	acks     *ackStream
	leases   *activeLeases
	locks    nodelock.Locks
	watchdog *watchdog
	metrics  *metrics

	deliveries sync.WaitGroup
	// readOnlyPolls is whether the backend's last answer said that it supports polls with read_only.
	readOnlyPolls atomic.Bool
}

// New checks the options. It does not connect.
func New(o Options) (*Agent, error) {
	switch {
	case o.Dial == nil:
		return nil, errors.New("agent: Options.Dial is required")
	case o.Handler == nil:
		return nil, errors.New("agent: Options.Handler is required")
	case o.MaxActions < 0:
		return nil, errors.New("agent: Options.MaxActions is negative")
	case o.PollWait < 0:
		return nil, errors.New("agent: Options.PollWait is negative")
	}
	o.MaxActions = min(cmp.Or(o.MaxActions, DefaultMaxActions), maxLeases)
	o.PollWait = cmp.Or(o.PollWait, DefaultPollWait)
	if o.Lead == nil {
		o.Lead = func(ctx context.Context, work func(context.Context)) error {
			work(ctx)
			return nil
		}
	}
	if o.Log == nil {
		o.Log = logrus.StandardLogger()
	}
	a := &Agent{
		options:  o,
		log:      o.Log,
		link:     newLink(o.Dial),
		leases:   newActiveLeases(o.MaxActions),
		watchdog: newWatchdog(),
	}
	if o.Cluster != "" {
		a.log = a.log.WithField("cluster", o.Cluster)
	}
	a.acks = newAckStream(a.link, a.watchdog, a.log)
	a.metrics = newMetrics(a.link, a.leases)
	if o.Metrics != nil {
		if err := a.metrics.register(o.Metrics); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// Run works until ctx ends, even while the backend is down. It then stops its
// handlers, hands their actions back, and waits up to five seconds for that to
// be answered. The only error that it returns is Options.Lead's. Call it once.
func (a *Agent) Run(ctx context.Context) error {
	// Acks outlive both ctx and a term of leadership: the backend still needs the results.
	acking, stopAcking := context.WithCancel(context.WithoutCancel(ctx))
	var acks sync.WaitGroup
	acks.Go(func() { a.acks.run(acking) })

	err := a.options.Lead(ctx, func(ctx context.Context) { a.work(ctx, acking) })

	giveUp := time.AfterFunc(flushTimeout, stopAcking)
	a.deliveries.Wait()
	giveUp.Stop()
	stopAcking()
	acks.Wait()
	a.link.close()
	return err
}

// A term is one period of polling and handling: all of Run, or one term as the leader.
type term struct {
	handlers  sync.WaitGroup
	accepting sync.Mutex
	// polled is closed once the term's last poll has ended.
	polled chan struct{}
}

// work takes actions until ctx ends, and returns when their handlers have. Their acks go on until acking ends.
func (a *Agent) work(ctx, acking context.Context) {
	t := &term{polled: make(chan struct{})}
	accept := func(lease *sluicev1.Lease, lane lane, received time.Time) bool {
		return a.accept(ctx, acking, t, lease, lane, received)
	}
	var otherPolls sync.WaitGroup
	otherPolls.Go(func() { a.pollOverflow(ctx, accept) })
	if a.options.PolicyState != nil {
		otherPolls.Go(func() { a.announcePolicyState(ctx, accept) })
	}
	a.poll(ctx, accept)
	otherPolls.Wait()
	close(t.polled)
	t.handlers.Wait()
}

// Live fails when a part of the agent is stuck, so that only a restart helps.
// A backend that is down does not make it fail.
func (a *Agent) Live(context.Context) error {
	return a.watchdog.check()
}

// Ready fails, with the cause, unless the agent polls and the backend answers.
func (a *Agent) Ready(context.Context) error {
	return a.link.fault()
}
