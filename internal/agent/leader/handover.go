package leader

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

// A leader that cannot reach the backend says so on the Lease, and standbys answer there.
// It steps aside only for one that can, so an outage of the backend moves nothing.
const (
	// The value of cutOffKey names the leader that wrote it. An agent of an earlier release keeps the
	// annotations of a Lease that it takes, and must not be taken to be cut off itself.
	cutOffKey  = "sluice/cut-off"
	standbyKey = "sluice/standby"

	connected    = "connected"
	disconnected = "disconnected"

	// maxSilence is a little over a default poll, so that a leader whose polls are answered never probes.
	maxSilence = 30 * time.Second
)

// A Backend is what a leader must reach to be of any use.
type Backend interface {
	// LastPoll is when it last answered one of the leader's polls.
	LastPoll() time.Time
	// Probe fails unless it answers now. Leader and standby make the same test, so that they cannot take turns forever.
	Probe(context.Context) error
}

// contact is what an Elector knows about whether it can reach the backend.
type contact struct {
	// lastContact is when a term began or the backend was last known to answer.
	lastContact time.Time
	// cutOffSince is when this leader's probes began to fail, or zero.
	cutOffSince time.Time
	// releasedUnanswered is set once this leader has released the Lease although no standby had answered.
	// It does that only once in an outage, unless another agent takes the Lease.
	releasedUnanswered bool
	// holdBack makes this process wait before it claims a free Lease, so that another can claim it first.
	holdBack bool
}

func leaderIsCutOff(lease *coordinationv1.Lease) bool {
	return holder(lease) != "" && lease.Annotations[cutOffKey] == holder(lease)
}

// asksStandbys reports whether the leader waits for a standby that can reach the backend.
func asksStandbys(lease *coordinationv1.Lease) bool {
	return leaderIsCutOff(lease) && lease.Annotations[standbyKey] != connected
}

// annotate writes into a claim whether this leader is cut off.
func (e *Elector) annotate(lease *coordinationv1.Lease) {
	if e.cutOffSince.IsZero() {
		delete(lease.Annotations, cutOffKey)
		delete(lease.Annotations, standbyKey)
	} else {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, cutOffKey, e.Identity)
	}
}

func (e *Elector) probe(ctx context.Context, backend Backend) error {
	ctx, cancel := context.WithTimeout(ctx, e.requestTimeout())
	defer cancel()
	return backend.Probe(ctx)
}

// shouldStepAside probes after it has read the standby's answer. Otherwise, when the backend
// comes back, a standby that noticed first would take over from a healthy leader.
func (e *Elector) shouldStepAside(ctx context.Context, backend Backend) bool {
	if polled := backend.LastPoll(); polled.After(e.lastContact) {
		e.contact = contact{lastContact: polled}
	}
	if time.Since(e.lastContact) < min(2*e.Duration, maxSilence) {
		return false
	}
	err := e.probe(ctx, backend)
	switch answer := e.seen.Annotations[standbyKey]; {
	case err == nil:
		e.contact = contact{lastContact: time.Now()}
	case ctx.Err() != nil:
	case e.cutOffSince.IsZero():
		e.cutOffSince = time.Now()
		e.Log.WithError(err).Warn("Cannot reach the backend; asking whether a standby can")
	case answer == connected:
		e.Log.Warn("Stepping aside for a standby that can reach the backend")
		return true
	case answer == "" && !e.releasedUnanswered && e.seenAt.Sub(e.cutOffSince) >= e.renewDeadline():
		// A standby of an earlier release never answers, but takes a Lease that is free.
		e.releasedUnanswered = true
		e.Log.Warn("No standby has answered; releasing the Lease for a moment, in case there is one")
		return true
	}
	return false
}

// answer tells a leader that is cut off whether this standby is too.
func (e *Elector) answer(ctx context.Context, backend Backend) error {
	answer := connected
	if e.holdBack = e.probe(ctx, backend) != nil; e.holdBack {
		answer = disconnected
	}
	// The leader's probe times out together with this one, so its renewal often collides with the answer.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error { return e.writeAnswer(ctx, answer) })
}

func (e *Elector) writeAnswer(ctx context.Context, answer string) error {
	if err := e.read(ctx); err != nil || !asksStandbys(e.seen) || e.seen.Annotations[standbyKey] == answer {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, e.requestTimeout())
	defer cancel()
	lease := e.seen.DeepCopy()
	lease.Annotations[standbyKey] = answer
	lease, err := e.leases.Update(ctx, lease, metav1.UpdateOptions{})
	if err == nil {
		e.observe(lease)
		e.Log.WithFields(logrus.Fields{"leader": holder(lease), "standby": answer}).Warn("The leader cannot reach the backend")
	}
	return err
}
