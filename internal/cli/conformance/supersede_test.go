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

	"github.com/sluice/sluice/internal/cli/conformance"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// dropSupersede is a backend that stores only the fields that it knows.
var dropSupersede = on(func(m *sluicev1.CreateActionRequest) { m.Spec.Supersede = false })

// examples/backend is the third sort: it passes the field on, and delivers the action in its turn.
func TestABackendWithoutSupersedeStillConforms(t *testing.T) {
	t.Parallel()
	refuse := on(func(m *sluicev1.CreateActionRequest) {
		if m.GetSpec().GetSupersede() {
			m.GetSpec().ProtoReflect().SetUnknown([]byte{0xa0, 0x06, 0x01})
		}
	})
	for want, f := range map[string]fault{"waits its turn": dropSupersede, "refuses such an action": refuse} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				lines, err := check(t.Context(), bundled(t, 10*time.Second, grpc.WithUnaryInterceptor(f.unary)), time.Second)
				if got := lines[conformance.Unsupported]; err != nil || len(got) != 4 || !strings.Contains(got[0], want) {
					t.Errorf("Run = %v with %q, want no error and four rules not supported", err, lines)
				}
			})
		})
	}
}

// cancelEarlier supersedes by canceling some of the node's earlier actions at once, and then queues the new one as usual.
func cancelEarlier(state sluicev1.State) grpc.DialOption {
	return grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if create, ok := request.(*sluicev1.CreateActionRequest); ok && create.GetSpec().GetSupersede() {
			operator := sluicev1.NewOperatorServiceClient(conn)
			earlier, err := operator.ListActions(ctx, &sluicev1.ListActionsRequest{
				Cluster: cluster, NodeName: create.GetSpec().GetNodeName(), States: []sluicev1.State{state},
			})
			for i := 0; err == nil && i < len(earlier.GetActions()); i++ {
				_, err = operator.CancelAction(ctx, &sluicev1.CancelActionRequest{Id: earlier.GetActions()[i].GetId()})
			}
			if err != nil {
				return err
			}
		}
		return dropSupersede.unary(ctx, method, request, response, conn, invoke, options...)
	})
}

func TestABackendThatSupersedesDangerouslyFails(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		backend grpc.DialOption
		want    string
	}{
		"it answers CANCEL": {
			grpc.WithStreamInterceptor(on(func(m *sluicev1.AckActionsResponse) {
				if strings.Contains(m.GetMessage(), "taken the node over") {
					m.Verdict = sluicev1.Verdict_VERDICT_CANCEL
				}
			}).stream),
			"a superseded action's heartbeat was answered VERDICT_CANCEL",
		},
		"it cancels the running action at once": {cancelEarlier(sluicev1.State_STATE_RUNNING), "was created, a running action was answered VERDICT_CANCEL"},
		"it ends the waiting actions at once":   {cancelEarlier(sluicev1.State_STATE_PENDING), "the next action in line was not delivered"},
		"it does not tell the agent": {
			grpc.WithUnaryInterceptor(onLease(func(l *sluicev1.Lease) { l.Spec.Supersede = false }).unary),
			"without its field supersede",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				lines, err := check(t.Context(), bundled(t, 10*time.Second, c.backend), time.Second)
				failed := lines[conformance.Failed]
				if !errors.Is(err, conformance.ErrBroken) || !strings.Contains(failed[0], c.want) ||
					slices.ContainsFunc(failed, func(line string) bool { return !strings.HasPrefix(line, "supersede") }) {
					t.Errorf("Run = %v with failures\n%s\nwant only supersede to fail, with %q", err, strings.Join(failed, "\n"), c.want)
				}
			})
		})
	}
}
