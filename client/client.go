// Package client reads a cluster's nodes, creates Sluice actions and rollouts, and
// waits for their results, retrying through restarts of the server and network failures.
//
// An error from this package means that the outcome is unknown or the request
// was refused; status.Code reads its gRPC code. An action that failed is not an
// error: read its status, and switch a machine off only on SafeToPowerOff.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// callTimeout bounds one attempt, so that a call on a dead link is tried again.
	callTimeout = 20 * time.Second
	// watchTimeout bounds one watch. A quiet stream and a dead one look alike
	// until something is written, and proxies commonly cut calls idle for a minute.
	watchTimeout = 45 * time.Second
)

// Client calls an OperatorService and a RolloutService. It is safe for concurrent use.
// Its methods retry until their context ends, so give that a deadline.
type Client struct {
	// OnRetry, if set before the first call, is called with each failure that is about to be retried.
	OnRetry func(error)
	// Labels, if set before the first call, go on every action that the client creates, except where the request has the same key.
	Labels map[string]string
	// OnLabelsDropped, if set before the first call, is called with each action that was stored without the labels that were asked
	// for. The server is too old for labels, or the request id has found an earlier action. The action runs all the same.
	OnLabelsDropped func(*sluicev1.Action)

	operator sluicev1.OperatorServiceClient
	rollouts sluicev1.RolloutServiceClient
}

// New returns a client on a connection from [Dial] or grpc.NewClient. The caller closes the connection.
func New(conn grpc.ClientConnInterface) *Client {
	return &Client{operator: sluicev1.NewOperatorServiceClient(conn), rollouts: sluicev1.NewRolloutServiceClient(conn)}
}

// Run creates an action and waits for its final state. If the wait fails, the
// action carries on, and is returned as last seen beside the error.
func (c *Client) Run(ctx context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.Action, error) {
	created, err := c.Create(ctx, request)
	if err != nil {
		return nil, err
	}
	action, err := c.Wait(ctx, created.GetId(), nil)
	if action == nil {
		action = created
	}
	return action, err
}

// Create stores an action and returns without waiting for it. However often it
// retries, it makes one action. To keep that promise across restarts of your own
// program, set a RequestId that you can derive again.
func (c *Client) Create(ctx context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.Action, error) {
	if request != nil {
		request = proto.CloneOf(request)
		request.RequestId = cmp.Or(request.GetRequestId(), uuid.NewString())
		labels := map[string]string{}
		maps.Copy(labels, c.Labels)
		maps.Copy(labels, request.GetLabels())
		request.Labels = labels
	}
	action, err := call(ctx, c, "create action", c.operator.CreateAction, request)
	if err == nil && c.OnLabelsDropped != nil && len(request.GetLabels()) > 0 && !maps.Equal(request.GetLabels(), action.GetLabels()) {
		c.OnLabelsDropped(action)
	}
	return action, err
}

// Get returns an action as it stands.
func (c *Client) Get(ctx context.Context, id string) (*sluicev1.Action, error) {
	return call(ctx, c, "get action "+id, c.operator.GetAction, &sluicev1.GetActionRequest{Id: id})
}

// Cancel asks for an action to stop. It may still reach another result; [Client.Wait] tells which.
func (c *Client) Cancel(ctx context.Context, id string) (*sluicev1.Action, error) {
	return call(ctx, c, "cancel action "+id, c.operator.CancelAction, &sluicev1.CancelActionRequest{Id: id})
}

// Wait returns the action once it is final. Progress, if not nil, is called with
// each new snapshot, the final one included. Ending the context does not cancel
// the action. With an error, Wait returns the last snapshot that it saw, if any.
func (c *Client) Wait(ctx context.Context, id string, progress func(*sluicev1.Action)) (*sluicev1.Action, error) {
	var last *sluicev1.Action
	retry := c.newRetrier()
	see := func(action *sluicev1.Action) (final bool) {
		if !proto.Equal(action, last) {
			last = action
			retry.reset()
			if progress != nil {
				progress(action)
			}
		}
		return spec.Final(action.GetStatus().GetState())
	}
	for {
		final, err := c.watch(ctx, id, see)
		if code := status.Code(err); code == codes.ResourceExhausted || code == codes.Unimplemented {
			// The token is at its limit of watches, or the backend has no watch RPC. Polling still gets the result.
			var action *sluicev1.Action
			action, err = c.Get(ctx, id)
			if err != nil {
				return last, err
			}
			final = see(action)
		}
		if final {
			return last, nil
		}
		if err := retry.pause(ctx, err); err != nil {
			return last, fmt.Errorf("wait for action %s: %w", id, err)
		}
	}
}

// watch follows one stream. A stream that worked and then ended early is no error.
func (c *Client) watch(ctx context.Context, id string, see func(*sluicev1.Action) bool) (final bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	stream, err := c.operator.WatchActions(ctx, &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Id{Id: id}})
	if err != nil {
		return false, err
	}
	for heard := false; ; heard = true {
		response, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF), heard && status.Code(err) == codes.DeadlineExceeded:
			return false, nil
		case err != nil:
			return false, err
		case response.GetAction() != nil && see(response.GetAction()):
			return true, nil
		}
	}
}

// call is repeat for an RPC that answers with an action.
func call[Request any, Response interface{ GetAction() *sluicev1.Action }](
	ctx context.Context, c *Client, what string,
	rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (*sluicev1.Action, error) {
	response, err := repeat(ctx, c, what, callTimeout, rpc, request)
	return response.GetAction(), err
}

// repeat retries an RPC that is safe to send twice, and gives each attempt the timeout.
func repeat[Request, Response any](
	ctx context.Context, c *Client, what string, timeout time.Duration,
	rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (Response, error) {
	retrier := c.newRetrier()
	for {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		response, err := rpc(attempt, request)
		cancel()
		if err == nil {
			return response, nil
		}
		if err := retrier.pause(ctx, err); err != nil {
			return response, fmt.Errorf("%s: %w", what, err)
		}
	}
}
