package server

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// pool is a cluster's nodes, with an agent and a task runner that act on them. A selector is the name of a zone, or "all".
type pool struct {
	t       *testing.T
	cluster string

	mu      sync.Mutex
	nodes   map[string]*sluicev1.NodeState // by name
	joined  int
	changed chan struct{}
	// actions and tasks count how often each kind has reached each node, as "drain n1".
	actions, tasks map[string]int
	// answer, if set, may give an action's status in the pool's place. One that is not final is sent until a cancel.
	answer func(*sluicev1.ActionSpec) *sluicev1.Status
}

func newPool(t *testing.T, cluster string, nodes int) *pool {
	p := &pool{t: t, cluster: cluster, nodes: map[string]*sluicev1.NodeState{}, changed: make(chan struct{}), actions: map[string]int{}, tasks: map[string]int{}}
	for range nodes {
		p.join("z1")
	}
	return p
}

// edit runs change under the lock, and wakes the waits.
func (p *pool) edit(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *pool) join(zone string) {
	p.joined++
	name := fmt.Sprint("n", p.joined)
	p.nodes[name] = &sluicev1.NodeState{Name: name, Uid: "uid-" + name, Zone: zone, Ready: true, BootId: "first"}
}

// counts prints the nodes' names, and what has reached them.
func (p *pool) counts() (nodes, actions, tasks string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Sprint(slices.Sorted(maps.Keys(p.nodes))), fmt.Sprint(p.actions), fmt.Sprint(p.tasks)
}

// background repeats step until the test ends or stop is called.
func (p *pool) background(ctx context.Context, step func(context.Context, *sync.WaitGroup) error) (stop func()) {
	var group sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	group.Go(func() {
		for ctx.Err() == nil {
			if step(ctx, &group) != nil {
				_ = clock.Sleep(ctx, 20*time.Millisecond)
			}
		}
	})
	stop = func() { cancel(); group.Wait() }
	p.t.Cleanup(stop)
	return stop
}

// connect starts the pool's agent.
func (p *pool) connect(r *rig) (stop func()) {
	return p.background(r.with(agent, p.cluster), func(ctx context.Context, group *sync.WaitGroup) error {
		response, err := r.PollActions(ctx, &sluicev1.PollActionsRequest{ClusterUid: "uid", MaxActions: 100})
		for _, lease := range response.GetLeases() {
			group.Go(func() { p.serve(ctx, r, lease) })
		}
		return err
	})
}

func (p *pool) serve(ctx context.Context, r *rig, lease *sluicev1.Lease) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := r.AckActions(ctx)
	for sequence, canceled := int32(1), false; err == nil; sequence++ {
		status, changed := p.perform(lease)
		if canceled {
			status = &sluicev1.Status{State: sluicev1.State_STATE_CANCELED}
		}
		_ = stream.Send(&sluicev1.AckActionsRequest{LeaseToken: lease.GetToken(), Sequence: sequence, Status: status}) // Recv has the error.
		var response *sluicev1.AckActionsResponse
		if response, err = stream.Recv(); spec.Final(status.GetState()) || response.GetVerdict() == sluicev1.Verdict_VERDICT_LEASE_LOST {
			return
		}
		canceled = response.GetVerdict() == sluicev1.Verdict_VERDICT_CANCEL
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (p *pool) perform(lease *sluicev1.Lease) (*sluicev1.Status, <-chan struct{}) {
	s, status := lease.GetSpec(), &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}
	p.mu.Lock()
	answer, changed := p.answer, p.changed
	p.mu.Unlock()
	if answer != nil {
		if status := answer(s); status != nil {
			return status, changed
		}
	}
	if wait := s.GetWaitForNodes(); wait.GetCondition() == sluicev1.NodeCondition_NODE_CONDITION_CHANGED {
		if status.NodeChanges = p.changes(wait); proto.Size(status.GetNodeChanges()) == 0 && !s.GetDryRun() {
			status.State = sluicev1.State_STATE_RUNNING
		}
		return status, changed
	}
	p.edit(func() {
		p.actions[spec.Kind(s)+" "+s.GetNodeName()]++
		switch node := p.nodes[s.GetNodeName()]; {
		case node == nil:
		case s.GetDrainNode() != nil:
			node.Cordoned, node.Unavailable, node.ActionId, status.SafeToPowerOff = true, true, lease.GetActionId(), true
			status.Workloads = []*sluicev1.Workload{{Namespace: "default", Kind: "ReplicaSet", Name: "web"}}
		case s.GetUncordonNode() != nil:
			node.Cordoned, node.Unavailable, node.ActionId = false, false, ""
		case s.GetDeleteNode() != nil:
			if delete(p.nodes, node.GetName()); p.tasks["TASK_KIND_REMOVE "+node.GetName()] == 0 {
				p.join(node.GetZone()) // The pool is managed.
			}
		}
	})
	return status, changed
}

func (p *pool) changes(wait *sluicev1.WaitForNodes) *sluicev1.NodeChanges {
	p.mu.Lock()
	defer p.mu.Unlock()
	changes, known := &sluicev1.NodeChanges{}, map[uint64]bool{}
	for _, fingerprint := range wait.GetKnown() {
		known[fingerprint] = true
	}
	for _, node := range p.nodes {
		if wait.GetNodeSelector() != "all" && wait.GetNodeSelector() != node.GetZone() {
			continue
		}
		hash := fnv.New64()
		fmt.Fprint(hash, node.GetUid(), node.GetReady(), node.GetCordoned(), node.GetBootId(), node.GetActionId())
		switch node.Fingerprint = hash.Sum64(); {
		case known[node.GetFingerprint()]:
			delete(known, node.GetFingerprint())
		case len(changes.GetNodes()) == 1000:
			changes.More = true
		default:
			changes.Nodes = append(changes.Nodes, proto.CloneOf(node))
		}
	}
	changes.Outdated = slices.Collect(maps.Keys(known))
	return changes
}

// runTasks starts a runner whose token covers the pool's cluster alone.
func (p *pool) runTasks(r *rig) (stop func()) {
	return p.background(r.with(write, p.cluster), func(ctx context.Context, _ *sync.WaitGroup) error {
		response, err := r.PollTasks(ctx, &sluicev1.PollTasksRequest{MaxTasks: 2, Wait: durationpb.New(time.Hour)})
		for _, task := range response.GetTasks() {
			p.edit(func() { p.doTask(task) })
			_, err = r.FinishTask(ctx, &sluicev1.FinishTaskRequest{Id: task.GetId(), Attempt: task.GetAttempt()})
		}
		return err
	})
}

func (p *pool) doTask(task *sluicev1.Task) {
	p.tasks[fmt.Sprint(task.GetKind(), " ", task.GetNodeName())]++
	switch node := p.nodes[task.GetNodeName()]; {
	case task.GetCluster() != p.cluster:
		p.t.Errorf("the runner of cluster %s got {%v}", p.cluster, task)
	case task.GetKind() == sluicev1.TaskKind_TASK_KIND_ADD:
		p.join(task.GetZone())
	case !node.GetCordoned():
		p.t.Errorf("{%v} is for a node that has not been drained", task)
	case task.GetKind() == sluicev1.TaskKind_TASK_KIND_REBOOT:
		node.BootId += "+"
	default:
		node.Ready = false
	}
}
