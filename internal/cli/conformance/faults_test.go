package conformance_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/cli/conformance"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A fault makes a faulty backend of the bundled one, by changing each message that passes.
type fault func(proto.Message)

func on[M proto.Message](change func(M)) fault {
	return func(message proto.Message) {
		if m, ok := message.(M); ok {
			change(m)
		}
	}
}

func onLease(change func(*sluicev1.Lease)) fault {
	return on(func(m *sluicev1.PollActionsResponse) {
		for _, lease := range m.GetLeases() {
			change(lease)
		}
	})
}

func verdict(from, to sluicev1.Verdict) fault {
	return on(func(m *sluicev1.AckActionsResponse) {
		if m.GetVerdict() == from {
			m.Verdict = to
		}
	})
}

func TestEachFaultIsNamedByTheRulesThatItBreaks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault fault
		// breaks is every rule that must fail, in order; the rest must pass.
		breaks []string
	}{
		"any token will do": {
			verdict(sluicev1.Verdict_VERDICT_LEASE_LOST, sluicev1.Verdict_VERDICT_CONTINUE),
			[]string{"only the latest counts", "an unknown one", "a final state never changes", "ends the earlier actions", "never told to restore", "the later wins"},
		},
		"a cancel is never passed on": {
			verdict(sluicev1.Verdict_VERDICT_CANCEL, sluicev1.Verdict_VERDICT_CONTINUE),
			[]string{"hears it in the next answer", "goes back to an agent"},
		},
		"the last status is forgotten": {
			onLease(func(l *sluicev1.Lease) { l.LastStatus = nil }),
			[]string{"with its last status", "it lapses"},
		},
		"leases are shorter than promised": {
			onLease(func(l *sluicev1.Lease) { l.Duration = durationpb.New(2 * l.GetDuration().AsDuration()) }),
			[]string{"no sooner than promised"},
		},
		"a node's actions run at once": {
			on(func(m *sluicev1.CreateActionRequest) {
				m.Spec.NodeName += strings.TrimPrefix(m.GetSpec().GetNote(), "Conformance check, action ")
			}),
			[]string{"as it was created", "one action at a time", "until it starts", "ends the earlier actions", "never told to restore", "the later wins"},
		},
		"a spec is stored in columns of its own": {
			on(func(m *sluicev1.CreateActionRequest) {
				if kind := m.GetSpec().GetUncordonNode(); kind != nil {
					kind.ProtoReflect().SetUnknown(nil)
				}
			}),
			[]string{"an unknown field"},
		},
		"request ids and ttls are ignored": {
			on(func(m *sluicev1.CreateActionRequest) { m.RequestId, m.Ttl = "", nil }),
			[]string{"a request id makes one action", "does not start after its ttl"},
		},
		"a poll's limits are ignored": {
			on(func(m *sluicev1.PollActionsRequest) {
				m.MaxActions = 100
				if m.GetWait().AsDuration() == 300*time.Millisecond {
					m.Wait = durationpb.New(6 * time.Second)
				}
			}),
			[]string{"the wait is kept to", "no more leases"},
		},
		"sequences are ignored": {
			func() fault {
				var arrivals int32
				return on(func(m *sluicev1.AckActionsRequest) { arrivals++; m.Sequence = arrivals })
			}(),
			[]string{"with its token and sequence", "a stale sequence"},
		},
		"any ack starts an action": {
			on(func(m *sluicev1.AckActionsRequest) {
				if m.GetStatus().GetState() == sluicev1.State_STATE_RUNNING && m.GetStatus().GetNodeUid() == "" {
					m.Status.NodeUid = "assumed"
				}
			}),
			[]string{"it takes an ack with the node's UID", "until it starts", "the later wins"},
		},
		"a success is taken for a hand-back": {
			on(func(m *sluicev1.AckActionsRequest) {
				if m.GetStatus().GetState() == sluicev1.State_STATE_SUCCEEDED {
					m.Status.State = sluicev1.State_STATE_PENDING
				}
			}),
			[]string{"it is recorded", "one action at a time", "a real result beats it", "a late result", "until it starts", "ends the earlier actions"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				conn := bundled(t, 10*time.Second, grpc.WithUnaryInterceptor(c.fault.unary), grpc.WithStreamInterceptor(c.fault.stream))
				lines, err := check(t.Context(), conn, 30*time.Second)
				if !errors.Is(err, conformance.ErrBroken) || !slices.EqualFunc(lines[conformance.Failed], c.breaks, strings.Contains) {
					t.Errorf("Run = %v with failures\n%s\nwant %q", err, strings.Join(lines[conformance.Failed], "\n"), c.breaks)
				}
			})
		})
	}
}

func TestABackendThatRecordsALateSafeResultIsWarnedAndStillConforms(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		blind := on(func(m *sluicev1.AckActionsRequest) { m.Status.SafeToPowerOff = false })
		lines, err := check(t.Context(), bundled(t, 10*time.Second, grpc.WithStreamInterceptor(blind.stream)), 30*time.Second)
		if warned := lines[conformance.Warned]; err != nil || len(warned) != 1 || !strings.Contains(warned[0], "was answered VERDICT_RECORDED") {
			t.Errorf("Run = %v with warnings %q, want one and no error", err, warned)
		}
	})
}

// apply changes a message in place.
func (f fault) apply(message any) {
	if m, ok := message.(proto.Message); ok {
		f(m)
	}
}

// applied leaves the sender's own message alone.
func (f fault) applied(message any) any {
	if m, ok := message.(proto.Message); ok {
		message = proto.Clone(m)
	}
	f.apply(message)
	return message
}

func (f fault) unary(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	defer f.apply(response)
	return invoke(ctx, method, f.applied(request), response, conn, options...)
}

func (f fault) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	return faultyStream{stream, f}, err
}

type faultyStream struct {
	grpc.ClientStream
	fault fault
}

func (s faultyStream) SendMsg(message any) error {
	return s.ClientStream.SendMsg(s.fault.applied(message))
}

func (s faultyStream) RecvMsg(message any) error {
	defer s.fault.apply(message)
	return s.ClientStream.RecvMsg(message)
}
