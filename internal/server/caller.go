package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxAgentCalls is far above the one poll and one ack stream of each agent.
	maxAgentCalls = 100
	// maxAckRate is enough for a cluster at the default limit of unfinished actions to ack each one every 2 s.
	maxAckRate = 5000
	// burstSeconds is how many seconds' worth of requests may come at once.
	burstSeconds = 5
)

// caller is this replica's state for one token: its rights, its limits and its open calls.
type caller struct {
	token *sluicev1.Token
	// boundUID is the cluster UID that the token is known to be tied to.
	boundUID atomic.Pointer[string]
	requests *rate.Limiter
	acks     *rate.Limiter
	maxOpen  int

	mu      sync.Mutex
	open    map[*context.CancelCauseFunc]struct{}
	ended   error
	queries map[string]*queryLimits // by cluster
}

func newCaller(token *sluicev1.Token, requestRate rate.Limit, maxOpen int) *caller {
	if token.GetRole() == sluicev1.Role_ROLE_AGENT {
		maxOpen = maxAgentCalls
	}
	c := &caller{
		token:    token,
		requests: rate.NewLimiter(requestRate, int(min(requestRate*burstSeconds, 1e9))),
		acks:     rate.NewLimiter(maxAckRate, maxAckRate*burstSeconds),
		maxOpen:  maxOpen,
		queries:  map[string]*queryLimits{},
		open:     map[*context.CancelCauseFunc]struct{}{},
	}
	c.boundUID.Store(new(token.GetClusterUid()))
	return c
}

// String is how logs and created_by name the caller.
func (c *caller) String() string {
	switch {
	case c.token.GetId() == "":
		return c.token.GetName()
	case c.token.GetName() == "":
		return c.token.GetId()
	default:
		return fmt.Sprintf("%s (%s)", c.token.GetName(), c.token.GetId())
	}
}

// enter counts a call against the limits. If the token ends first, so does the call.
func (c *caller) enter(end context.CancelCauseFunc) (done func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ended != nil:
		return nil, c.ended
	case len(c.open) >= c.maxOpen:
		return nil, retryLater("this token has %d polls, watches and other calls open, which is the limit", c.maxOpen)
	case !c.requests.Allow():
		return nil, retryLater("this token is over its limit of %.0f requests a second", float64(c.requests.Limit()))
	}
	c.open[&end] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, &end)
	}, nil
}

// end stops the open calls with this status, and refuses any that are on their way in.
func (c *caller) end(why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = why
	for end := range c.open {
		(*end)(why)
	}
}

func retryLater(format string, args ...any) error {
	refusal := status.Newf(codes.ResourceExhausted, format, args...)
	if detailed, err := refusal.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second)}); err == nil {
		refusal = detailed
	}
	return refusal.Err()
}

func (c *caller) covers(cluster string) bool {
	_, named := slices.BinarySearch(c.token.GetClusters(), cluster)
	return named || len(c.token.GetClusters()) == 0
}

// manages reports whether a token for these clusters (none: all) reaches no further than the caller.
func (c *caller) manages(clusters []string) bool {
	if len(clusters) == 0 {
		return len(c.token.GetClusters()) == 0
	}
	return !slices.ContainsFunc(clusters, func(cluster string) bool { return !c.covers(cluster) })
}

// mayName checks a cluster's name in a request.
func (c *caller) mayName(field, cluster string) error {
	switch {
	case cluster == "":
		return queue.Refuse(queue.Invalid, "%s: is required", field)
	case !queue.ValidCluster(cluster):
		return queue.Refuse(queue.Invalid, "%s: %q is not a cluster name: use at most 63 letters, digits, '-', '_' and '.', "+
			"starting with a letter or digit", field, spec.Clip(cluster, 80))
	case !c.covers(cluster):
		return queue.Refuse(queue.Denied, "this token is not for cluster %q", cluster)
	}
	return nil
}
