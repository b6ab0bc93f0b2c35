// Package conformance checks a backend against the rules of delivery, from the
// outside. It plays the agent of a cluster that has no other, on nodes that do
// not exist.
package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// ErrBroken means that the check ran, and that the backend broke a rule.
var ErrBroken = errors.New("the backend does not conform")

// Options say what to check.
type Options struct {
	// Agent reaches ActionService with the credentials of Cluster's agent.
	Agent grpc.ClientConnInterface
	// Operator reaches OperatorService. If it is nil, the commands stand in.
	Operator grpc.ClientConnInterface
	// Cluster must have no agent and no actions of its own.
	Cluster string
	// CreateCommand is run by sh, with a CreateActionRequest as JSON on its standard input.
	CreateCommand string
	// CancelCommand is optional. It is run by sh, with SLUICE_ACTION_ID set.
	CancelCommand string
	// MaxLeaseWait skips the rules that would wait longer for leases to run out. Zero means a minute.
	MaxLeaseWait time.Duration
}

// An Outcome is how a rule fared.
type Outcome int

// The outcomes.
const (
	Passed Outcome = iota
	Failed
	Skipped
	// Warned is for an advisory rule that the backend does not keep. It conforms all the same.
	Warned
	// Unsupported is for a rule of an optional feature that the backend does not have. It conforms all the same.
	Unsupported
)

func (o Outcome) String() string {
	return [...]string{Passed: "pass", Failed: "FAIL", Skipped: "skip", Warned: "warn", Unsupported: "n/a"}[o]
}

// A Result is the verdict on one rule.
type Result struct {
	Rule    string
	Outcome Outcome
	// Detail says what the backend did wrong, or why the rule was skipped. It may quote the backend.
	Detail string
}

// Run reports on each rule in turn. It returns ErrBroken if any failed, and
// another error if the backend could not be checked.
func Run(ctx context.Context, o Options, report func(Result)) error {
	b, err := newBackend(o)
	if err != nil {
		return err
	}
	if err := b.trial(0).prepare(ctx); err != nil {
		return err
	}
	broken, binding := 0, slices.Concat(rules, supersedeRules)
	for i, r := range slices.Concat(binding, advice) {
		t := b.trial(i + 1)
		r.check(ctx, t)
		err := t.err
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if errors.Is(err, errInUse) {
			return err
		}
		result := Result{Rule: r.name}
		if why, ok := errors.AsType[skipError](err); ok {
			result.Outcome, result.Detail = Skipped, why.Error()
		} else if _, ok := errors.AsType[unsupportedError](err); ok {
			result.Outcome, result.Detail = Unsupported, err.Error()
		} else if err != nil && i >= len(binding) {
			result.Outcome, result.Detail = Warned, err.Error()
		} else if err != nil {
			result.Outcome, result.Detail = Failed, err.Error()
			broken++
		}
		report(result)
		t.cleanUp(ctx)
	}
	if broken > 0 {
		return fmt.Errorf("%w: %d of %d rules are broken", ErrBroken, broken, len(binding))
	}
	return nil
}

// A skipError says why a rule cannot be checked on this backend.
type skipError string

func (e skipError) Error() string { return string(e) }

// backend is what every trial of a run shares.
type backend struct {
	agent        sluicev1.ActionServiceClient
	operator     operator
	cluster      string
	maxLeaseWait time.Duration
	// run tells this run's actions from what an interrupted one left behind.
	run string
	// noSupersede is set once a trial has found that the backend lacks that feature.
	noSupersede error
}

func newBackend(o Options) (*backend, error) {
	b := &backend{
		agent:        sluicev1.NewActionServiceClient(o.Agent),
		cluster:      o.Cluster,
		maxLeaseWait: cmp.Or(o.MaxLeaseWait, time.Minute),
		run:          strings.ToLower(rand.Text()[:8]),
	}
	switch {
	case o.Cluster == "":
		return nil, errors.New("the check needs a cluster name of its own")
	case o.Operator != nil:
		b.operator = service{sluicev1.NewOperatorServiceClient(o.Operator)}
	case o.CreateCommand != "":
		b.operator = commands{cluster: o.Cluster, createCommand: o.CreateCommand, cancelCommand: o.CancelCommand}
	default:
		return nil, errors.New("the check needs OperatorService or a command that creates actions")
	}
	return b, nil
}
