package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	defaultMaxTasks = 64
	pollWait        = 25 * time.Second
	// pollInterval paces the polls of a server that answers at once with nothing.
	pollInterval = 100 * time.Millisecond
	// lastReport is how long a result that is in hand may still take to send once the context has ended.
	lastReport = 2 * time.Second
	// maxFailure is what the server keeps of a failure.
	maxFailure = 512
)

// ErrLeaseLost is the [context.Cause] of a task that has to stop, because the server may hand it out again or has given up on it.
var ErrLeaseLost = errors.New("the task's lease was lost")

// A TaskFilter says which tasks [Client.ServeTasks] takes. The zero value takes all that the token covers.
type TaskFilter struct {
	// RolloutID and Cluster, if set, narrow the tasks to one rollout's, and to those for one cluster's machines.
	RolloutID, Cluster string
	// MaxTasks is how many may run at once. Zero means 64.
	MaxTasks int
	// Once Stop is closed, no more are taken. Those that are running go on to their end.
	Stop <-chan struct{}
}

func (f TaskFilter) stopped() bool {
	select {
	case <-f.Stop:
		return true
	default:
		return false
	}
}

// ServeTasks takes rollouts' tasks, and calls work for each in a goroutine of its own. Nil means that the task is
// done, and an error fails its node. A task is delivered at least once, so use its Id as an idempotency key.
//
// Work must stop when its context ends: the node may be back in service soon after. That happens when ctx ends,
// when the server says that the lease is lost, and when the lease could not be renewed in time. An error
// from work is then not reported, and it is for the server to deliver the task again.
//
// ServeTasks returns only when no work is running: nil after filter.Stop, and otherwise the context's error or the server's refusal.
func (c *Client) ServeTasks(ctx context.Context, filter TaskFilter, work func(context.Context, *sluicev1.Task) error) error {
	if filter.MaxTasks < 0 {
		return fmt.Errorf("serve tasks: MaxTasks is %d, and must not be negative", filter.MaxTasks)
	}
	polling, stopPolling := context.WithCancel(ctx)
	defer stopPolling()
	go func() {
		select {
		case <-filter.Stop:
			stopPolling()
		case <-polling.Done():
		}
	}()
	var (
		running sync.WaitGroup
		once    sync.Once
		refusal error
	)
	refuse := func(err error) {
		once.Do(func() { refusal = err })
		stopPolling()
	}

	slots := make(chan struct{}, cmp.Or(filter.MaxTasks, defaultMaxTasks))
	for awaitSlot(polling, slots) && !filter.stopped() {
		tasks, err := c.poll(polling, filter, cap(slots)-len(slots))
		if err != nil && polling.Err() == nil {
			refuse(err)
		}
		for _, task := range tasks {
			slots <- struct{}{}
			running.Go(func() {
				defer func() { <-slots }()
				if err := c.runTask(ctx, task, work); err != nil {
					refuse(err)
				}
			})
		}
	}
	running.Wait()
	return cmp.Or(ctx.Err(), refusal)
}

// awaitSlot returns once a slot is free, or false if the context ends.
func awaitSlot(ctx context.Context, slots chan struct{}) bool {
	select {
	case slots <- struct{}{}:
		<-slots
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (c *Client) poll(ctx context.Context, filter TaskFilter, most int) ([]*sluicev1.Task, error) {
	paced := time.After(pollInterval)
	response, err := repeat(ctx, c, "poll for tasks", pollWait+callTimeout, c.rollouts.PollTasks, &sluicev1.PollTasksRequest{
		RolloutId: filter.RolloutID, Cluster: filter.Cluster, MaxTasks: int32(most), Wait: durationpb.New(pollWait),
	})
	if err == nil && len(response.GetTasks()) == 0 {
		select {
		case <-paced:
		case <-ctx.Done():
		}
	}
	return response.GetTasks(), err
}

// runTask does one delivery of a task. Its error is a refusal that other tasks would meet too.
func (c *Client) runTask(ctx context.Context, task *sluicev1.Task, work func(context.Context, *sluicev1.Task) error) error {
	lease := task.GetLeaseDuration().AsDuration()
	if lease <= 0 {
		return fmt.Errorf("task %s came with no lease", task.GetId())
	}
	// The lease began at an unknown moment of a long poll, whose answer may also have been held up.
	// A renewal gives it a start on this machine's clock.
	first, cancel := context.WithTimeout(ctx, lease/2)
	renewed, err := c.renew(first, task)
	late := first.Err() != nil
	cancel()
	switch code := status.Code(err); {
	case err == nil:
	case late, code == codes.FailedPrecondition, code == codes.NotFound:
		return nil
	default:
		return err
	}

	leased, lose := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer lose(nil)
	renewing.Go(func() { c.keepLease(leased, task, renewed, lose) })

	request := &sluicev1.FinishTaskRequest{Id: task.GetId(), Attempt: task.GetAttempt()}
	if err := work(leased, task); err != nil {
		if leased.Err() != nil {
			return nil // It was cut short, so nobody knows what became of the machine.
		}
		// An empty failure would mean that the task is done.
		request.Failure = cmp.Or(spec.Clip(err.Error(), maxFailure), "it gave no reason")
	}
	return c.finish(ctx, request)
}

// keepLease renews a lease until the context ends, and calls lose before the server can think that it has run out.
func (c *Client) keepLease(ctx context.Context, task *sluicev1.Task, renewed time.Time, lose context.CancelCauseFunc) {
	lease := task.GetLeaseDuration().AsDuration()
	usable := lease - lease/10 // The rest is for the work to stop in.
	// It has a timer of its own, so that not even an OnRetry that blocks can delay it.
	expiry := time.AfterFunc(time.Until(renewed.Add(usable)), func() {
		lose(fmt.Errorf("%w: it could not be renewed within %s", ErrLeaseLost, usable))
	})
	defer expiry.Stop()
	for {
		select {
		case <-time.After(time.Until(renewed.Add(lease / 4))):
		case <-ctx.Done():
			return
		}
		var err error
		renewed, err = c.renew(ctx, task)
		if err != nil {
			lose(fmt.Errorf("%w: %s", ErrLeaseLost, status.Convert(errors.Unwrap(err)).Message()))
			return
		}
		expiry.Reset(time.Until(renewed.Add(usable)))
	}
}

// renew returns when the renewal that succeeded was sent, which is no later than the server began to count.
func (c *Client) renew(ctx context.Context, task *sluicev1.Task) (sent time.Time, err error) {
	rpc := func(ctx context.Context, request *sluicev1.RenewTaskRequest, options ...grpc.CallOption) (*sluicev1.RenewTaskResponse, error) {
		sent = time.Now()
		return c.rollouts.RenewTask(ctx, request, options...)
	}
	timeout := min(task.GetLeaseDuration().AsDuration()/3, callTimeout)
	_, err = repeat(ctx, c, "renew task "+task.GetId(), timeout, rpc, &sluicev1.RenewTaskRequest{Id: task.GetId(), Attempt: task.GetAttempt()})
	return sent, err
}

// finish outlasts the lease, because the server takes a late result unless it has delivered the task again.
func (c *Client) finish(ctx context.Context, request *sluicev1.FinishTaskRequest) error {
	reporting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastReport, cancel) })()
	_, err := repeat(reporting, c, "finish task "+request.GetId(), callTimeout, c.rollouts.FinishTask, request)
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}
