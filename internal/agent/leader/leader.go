// Package leader elects one agent among several on a Kubernetes Lease.
//
// It keeps the protocol of client-go's leaderelection, but not its loop, which
// finds a released Lease only at its next retry, can release while work still
// runs, and times a failing renewal from its start rather than from the last
// success. Here a standby watches the Lease, the work stops before the release,
// and the leader steps down by its own clock well before anyone may take over.
// It also steps aside if a standby can reach the backend and it cannot.
package leader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/kubeclient"
)

const releaseTimeout = 2 * time.Second

var (
	errNotSeen = errors.New("the leader election's Lease has not been read yet")
	errDeposed = errors.New("another agent holds the Lease")
)

// Options configure an Elector. All are required.
type Options struct {
	Config *rest.Config
	Lease  types.NamespacedName
	// Identity must differ between any two processes.
	Identity string
	// Duration is how long a standby waits for a silent leader, in whole seconds.
	// The leader renews every 2/15 of it, and steps down after 2/3 without success.
	Duration time.Duration
	Log      logrus.FieldLogger
}

// An Elector competes for one Lease.
type Elector struct {
	Options
	leases kubeclient.Resource[*coordinationv1.Lease, *coordinationv1.LeaseList]

	// Only Run's goroutine uses these.
	seen   *coordinationv1.Lease // as last read or written
	seenAt time.Time             // when it was last found changed
	contact

	mu      sync.Mutex
	leading bool
	fault   error
}

// New makes a client of its own, so that no rate limit shared with a busy drain
// can starve a renewal.
func New(o Options) (*Elector, error) {
	if o.Duration < time.Second || o.Duration > time.Hour || o.Duration%time.Second != 0 {
		return nil, fmt.Errorf("the Lease's duration must be whole seconds from 1s to 1h, not %s", o.Duration)
	}
	config := rest.CopyConfig(o.Config)
	config.QPS, config.RateLimiter, config.Timeout = -1, nil, 0
	client, err := kubeclient.New(config)
	if err != nil {
		return nil, fmt.Errorf("make the leader election's client: %w", err)
	}
	o.Log = o.Log.WithField("lease", o.Lease.String())
	return &Elector{Options: o, leases: client.Coordination.Leases(o.Lease.Namespace), fault: errNotSeen}, nil
}

func (e *Elector) retryPeriod() time.Duration    { return e.Duration * 2 / 15 }
func (e *Elector) renewDeadline() time.Duration  { return e.Duration * 2 / 3 }
func (e *Elector) requestTimeout() time.Duration { return e.Duration / 3 }

// State reports whether this process leads, and the error that keeps it from using the Lease, if any.
func (e *Elector) State() (leading bool, fault error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.leading, e.fault
}

func (e *Elector) setState(leading bool, fault error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.leading, e.fault = leading, fault
}

// Run calls work for each term that this process wins, until ctx ends. Work must
// go on until its context ends, and return only when it has stopped writing.
// A lost term is not fatal: the process stands by again.
func (e *Elector) Run(ctx context.Context, backend Backend, work func(context.Context)) {
	// This also covers a claim whose answer was cut off by ctx, and which may have been written.
	defer e.release(context.WithoutCancel(ctx))
	for ctx.Err() == nil {
		claimed, err := e.acquire(ctx, backend)
		switch {
		case err == nil:
			if steppedAside := e.lead(ctx, backend, claimed, work); steppedAside {
				e.release(ctx)
				e.holdBack = true
			}
		case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err): // Somebody was quicker.
		case ctx.Err() == nil:
			e.setState(false, err)
			e.Log.WithError(err).Warn("Cannot take part in the leader election; retrying")
			_ = clock.Sleep(ctx, e.retryPeriod())
		}
	}
}

// acquire waits until the Lease is free and claims it. It returns the time at which the claim was sent.
func (e *Elector) acquire(ctx context.Context, backend Backend) (time.Time, error) {
	for {
		if err := e.read(ctx); err != nil {
			return time.Time{}, err
		}
		if asksStandbys(e.seen) && time.Now().Before(e.freeAt()) {
			if err := e.answer(ctx, backend); err != nil {
				return time.Time{}, err
			}
		}
		if !time.Now().Before(e.freeAt()) {
			sent := time.Now()
			return sent, e.claim(ctx)
		}
		if _, fault := e.State(); fault != nil {
			e.Log.WithField("leader", holder(e.seen)).Info("Standing by")
		}
		e.setState(false, nil)
		e.watchLease(ctx)
	}
}

func (e *Elector) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, e.requestTimeout())
	defer cancel()
	lease, err := e.leases.Get(ctx, e.Lease.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		e.observe(lease)
	case !apierrors.IsNotFound(err):
		return err
	case e.seen == nil:
		e.seen = &coordinationv1.Lease{}
	default:
		// Deleting the Lease does not stop its holder, whose time must still run out.
		e.seen.ObjectMeta = metav1.ObjectMeta{}
	}
	return nil
}

func (e *Elector) observe(lease *coordinationv1.Lease) {
	if e.seen == nil || lease.ResourceVersion != e.seen.ResourceVersion {
		e.seen, e.seenAt = lease, time.Now()
	}
	if holder(lease) != "" && !leaderIsCutOff(lease) {
		e.holdBack = false
		e.releasedUnanswered = e.releasedUnanswered && holder(lease) == e.Identity
	}
}

// freeAt goes by this process's clock alone: the times in the Lease are another machine's.
func (e *Elector) freeAt() time.Time {
	switch h := holder(e.seen); {
	case h == "" && e.holdBack:
		return e.seenAt.Add(e.requestTimeout())
	case h == "", h == e.Identity:
		return time.Time{}
	}
	if seconds := e.seen.Spec.LeaseDurationSeconds; seconds != nil {
		return e.seenAt.Add(time.Duration(*seconds) * time.Second)
	}
	return e.seenAt.Add(e.Duration)
}

// watchLease returns when the Lease looks free, or its leader asks the standbys. If the watch fails, as it does
// without the right to watch, it waits one period and so degrades to polling.
func (e *Elector) watchLease(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	free := time.AfterFunc(time.Until(e.freeAt()), cancel)
	defer free.Stop()
	watcher, err := e.leases.Watch(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector("metadata.name", e.Lease.Name).String(),
		ResourceVersion: e.seen.ResourceVersion,
	})
	if err == nil {
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			if lease, ok := event.Object.(*coordinationv1.Lease); ok && event.Type != watch.Deleted {
				e.observe(lease)
				if asksStandbys(lease) {
					return
				}
				free.Reset(time.Until(e.freeAt()))
			}
		}
	}
	_ = clock.Sleep(ctx, e.retryPeriod())
}

// claim writes this process into the Lease as it was last seen, or fails on a conflict.
func (e *Elector) claim(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, e.requestTimeout())
	defer cancel()
	lease, now := e.seen.DeepCopy(), metav1.NowMicro()
	if holder(lease) != e.Identity {
		transitions := ptr.Deref(lease.Spec.LeaseTransitions, -1) + 1 // The first holder is no transition.
		lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: new(e.Identity), AcquireTime: &now, LeaseTransitions: &transitions}
	}
	lease.Name = e.Lease.Name
	e.annotate(lease)
	lease.Spec.RenewTime, lease.Spec.LeaseDurationSeconds = &now, new(int32(e.Duration.Seconds()))
	var err error
	if lease.ResourceVersion == "" {
		lease, err = e.leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease, err = e.leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		e.observe(lease)
	}
	return err
}

// lead runs one term. Renewals go on while the work winds down.
func (e *Elector) lead(ctx context.Context, backend Backend, claimed time.Time, work func(context.Context)) (steppedAside bool) {
	term, stepDown := context.WithCancel(ctx)
	defer stepDown()
	deadline := time.AfterFunc(time.Until(claimed.Add(e.renewDeadline())), stepDown)
	defer deadline.Stop()
	e.setState(true, nil)
	e.Log.WithField("identity", e.Identity).Info("Leading")

	working, stopped := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer stopped()
		work(term)
	}()
	e.lastContact = claimed
	// The period counts from the last renewal, so that a slow probe does not add to it.
	for sent := claimed; clock.Sleep(working, time.Until(sent.Add(e.retryPeriod()))) == nil; {
		sent = time.Now()
		switch err := e.renew(working); {
		case err == nil:
			deadline.Reset(time.Until(sent.Add(e.renewDeadline())))
			if term.Err() == nil && e.shouldStepAside(term, backend) {
				steppedAside = true
				stepDown()
			}
		case errors.Is(err, errDeposed):
			stepDown()
		case working.Err() == nil:
			e.Log.WithError(err).Warn("Cannot renew the Lease")
		}
	}
	e.cutOffSince = time.Time{}
	e.setState(false, errNotSeen)
	if ctx.Err() == nil {
		e.Log.WithField("leader", holder(e.seen)).Warn("No longer leading")
	}
	return steppedAside
}

func (e *Elector) renew(ctx context.Context) error {
	if holder(e.seen) != e.Identity {
		return errDeposed
	}
	err := e.claim(ctx)
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
		return err
	}
	// The other writer may have been this process, in a renewal whose answer was lost.
	if err := e.read(ctx); err != nil {
		return err
	}
	if holder(e.seen) != e.Identity {
		return errDeposed
	}
	return e.claim(ctx)
}

// release empties the Lease if this process holds it, so that a standby need not wait.
func (e *Elector) release(ctx context.Context) {
	if e.seen == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	for {
		lease, err := e.leases.Get(ctx, e.Lease.Name, metav1.GetOptions{})
		if err == nil && holder(lease) == e.Identity {
			lease.Spec.HolderIdentity = nil
			_, err = e.leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
		if apierrors.IsConflict(err) {
			continue
		}
		if err != nil && holder(e.seen) == e.Identity {
			e.Log.WithError(err).Warn("Could not release the Lease; a standby takes over when it runs out")
		}
		return
	}
}

func holder(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }
