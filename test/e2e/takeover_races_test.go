package e2e

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/local"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// startLocally runs an action as `sluice --local` does. Cancel returns its result.
func (s *scene) startLocally(action *v1.ActionSpec) (id string, cancel func() *v1.Status) {
	s.t.Helper()
	h, err := handlers.New(handlers.Options{Config: s.Cluster.Admin.Config})
	harness.Check(s.t, err)
	runner := local.New(h)
	created, err := runner.Create(s.t.Context(), &v1.CreateActionRequest{Spec: action})
	harness.Check(s.t, err)
	ctx, interrupt := context.WithCancel(s.t.Context())
	result := make(chan *v1.Status, 1)
	go func() {
		ended, _ := runner.Wait(ctx, created.GetId(), func(*v1.Action) {})
		result <- ended.GetStatus()
	}()
	return created.GetId(), func() *v1.Status {
		interrupt()
		return <-result
	}
}

// A puppet is a backend that knows nothing of supersede, and delivers and answers as the test tells it.
type puppet struct {
	v1.UnimplementedActionServiceServer
	t      *testing.T
	offers chan *v1.Lease

	mu      sync.Mutex
	actions map[string]*puppetAction
}

type puppetAction struct {
	created time.Time
	spec    *v1.ActionSpec
	status  *v1.Status
	// verdict answers its RUNNING acks, and answered counts those since it was set.
	verdict  v1.Verdict
	answered int
}

// undecided grants nothing, so the agent keeps asking.
const undecided = v1.Verdict_VERDICT_UNSPECIFIED

// puppetScene has a pod named db that no drain can move.
func puppetScene(t *testing.T) (*scene, *puppet) {
	t.Helper()
	t.Parallel()
	p := &puppet{t: t, offers: make(chan *v1.Lease, 10), actions: map[string]*puppetAction{}}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	harness.Check(t, err)
	server := grpc.NewServer()
	v1.RegisterActionServiceServer(server, p)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	cluster := harness.SharedCluster(t)
	s := sceneOn(t, &harness.Stack{Cluster: cluster, Agent: harness.StartAgent(t, cluster, harness.AgentOptions{Server: listener.Addr().String()})})
	s.blocker("db")
	return s, p
}

func (p *puppet) PollActions(ctx context.Context, request *v1.PollActionsRequest) (*v1.PollActionsResponse, error) {
	select {
	case lease := <-p.offers:
		// The agent orders actions by their ages, so the time that a lease has spent waiting here has to count.
		p.mu.Lock()
		defer p.mu.Unlock()
		lease.Age = durationpb.New(time.Since(p.actions[lease.GetActionId()].created))
		return &v1.PollActionsResponse{Leases: []*v1.Lease{lease}}, nil
	case <-time.After(request.GetWait().AsDuration()):
	case <-ctx.Done():
	}
	return &v1.PollActionsResponse{}, nil
}

func (p *puppet) AckActions(stream v1.ActionService_AckActionsServer) error {
	for {
		ack, err := stream.Recv()
		if err != nil {
			return err
		}
		p.mu.Lock()
		a := p.actions[ack.GetActionId()]
		a.status, a.answered = ack.GetStatus(), a.answered+1
		response := &v1.AckActionsResponse{LeaseToken: ack.GetLeaseToken(), Sequence: ack.GetSequence(), Verdict: a.verdict}
		p.mu.Unlock()
		if ack.GetStatus().GetState() != v1.State_STATE_RUNNING {
			response.Verdict = v1.Verdict_VERDICT_RECORDED
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}

func (p *puppet) create(id string, action *v1.ActionSpec, verdict v1.Verdict) {
	p.mu.Lock()
	p.actions[id] = &puppetAction{created: time.Now(), spec: action}
	p.mu.Unlock()
	p.deliver(id, verdict)
}

func (p *puppet) deliver(id string, verdict v1.Verdict) {
	p.answer(id, verdict)
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.actions[id]
	p.offers <- &v1.Lease{
		ActionId: id, Token: fmt.Sprint(id, time.Now().UnixNano()), Spec: a.spec, LastStatus: a.status, Duration: durationpb.New(time.Hour),
	}
}

func (p *puppet) answer(id string, verdict v1.Verdict) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.actions[id].verdict, p.actions[id].answered = verdict, 0
}

func (p *puppet) await(id, what string, condition func(*puppetAction) bool) (status *v1.Status) {
	p.t.Helper()
	harness.Eventually(p.t, id+" "+what, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		status = p.actions[id].status
		return condition(p.actions[id])
	})
	return status
}

func (p *puppet) wantResult(id string, state v1.State, reason v1.Reason) *v1.Status {
	p.t.Helper()
	status := p.await(id, "ends", func(a *puppetAction) bool { return spec.Final(a.status.GetState()) })
	if status.GetState() != state || status.GetReason() != reason {
		p.t.Fatalf("%s ended as {%v}, want %s, %s", id, status, state, reason)
	}
	return status
}

// upToTheStart has the action first hold the node, and its successor urgent wait for the answer that starts it.
func (p *puppet) upToTheStart(s *scene, first *v1.ActionSpec) (wantUnbroken func()) {
	p.t.Helper()
	p.create("first", first, v1.Verdict_VERDICT_CONTINUE)
	p.await("first", "is blocked", func(a *puppetAction) bool {
		return reportOf(a.status, "db").GetReason() == v1.Reason_REASON_DISRUPTION_BUDGET
	})
	s.awaitRecordOf("first")
	wantUnbroken = s.watchCordon()
	p.create("urgent", superseding(harness.Drain(s.node, &v1.DrainNode{})), undecided)
	p.await("urgent", "asks to start", func(a *puppetAction) bool { return spec.Starts(a.status) })
	return wantUnbroken
}

// wantUrgentInCharge checks that the node has stayed cordoned, and that the successor can restore it.
func (p *puppet) wantUrgentInCharge(s *scene, wantUnbroken func()) {
	p.t.Helper()
	wantUnbroken()
	p.answer("urgent", v1.Verdict_VERDICT_CANCEL)
	p.wantResult("urgent", canceled, noReason)
	s.wantPristine()
}

func TestACancelThatComesDuringATakeoverRestoresNothing(t *testing.T) {
	s, p := puppetScene(t)
	wantUnbroken := p.upToTheStart(s, harness.Drain(s.node, restoresAll()))
	p.answer("first", v1.Verdict_VERDICT_CANCEL)
	p.await("first", "has had a heartbeat's time to restore", func(a *puppetAction) bool { return a.answered > 1 })

	p.answer("urgent", v1.Verdict_VERDICT_CONTINUE)
	s.wantText(p.wantResult("first", canceled, superseded).GetMessage(), "urgent")
	s.awaitRecordOf("urgent")
	p.wantUrgentInCharge(s, wantUnbroken)
}

func TestACancelGoesAheadIfTheSuccessorDoesNotStart(t *testing.T) {
	s, p := puppetScene(t)
	p.upToTheStart(s, harness.Drain(s.node, restoresAll()))
	p.answer("first", v1.Verdict_VERDICT_CANCEL)
	p.await("first", "has heard", func(a *puppetAction) bool { return a.answered > 0 })
	p.answer("urgent", v1.Verdict_VERDICT_LEASE_LOST)
	p.wantResult("first", canceled, noReason)
	s.wantPristine()
}

func TestATakeoverInheritsFromAnActionThatHasLostItsLease(t *testing.T) {
	s, p := puppetScene(t)
	wantUnbroken := p.upToTheStart(s, harness.Drain(s.node, restoresAll()))
	p.answer("first", v1.Verdict_VERDICT_LEASE_LOST)
	harness.Eventually(t, "the first has stopped", func() bool { return strings.Contains(s.Agent.Log(), "Stopped work on an action") })

	p.answer("urgent", v1.Verdict_VERDICT_CONTINUE)
	s.awaitRecordOf("urgent")
	p.wantUrgentInCharge(s, wantUnbroken)
}

func TestATakeoverSurvivesACrashBeforeItsFirstWrite(t *testing.T) {
	s, p := puppetScene(t)
	wantUnbroken := p.upToTheStart(s, harness.Drain(s.node, restoresAll()))
	s.Agent.Kill()
	s.Agent.Start(t)
	p.deliver("urgent", v1.Verdict_VERDICT_CONTINUE)
	p.deliver("first", v1.Verdict_VERDICT_CANCEL)
	p.wantResult("first", canceled, superseded)
	s.awaitRecordOf("urgent")
	p.wantUrgentInCharge(s, wantUnbroken)
}

func TestASuccessorThatIsCanceledBeforeItsFirstWriteRestoresTheNode(t *testing.T) {
	s, p := puppetScene(t)
	p.upToTheStart(s, harness.Drain(s.node, restoresAll()))
	s.Agent.Kill()
	s.Agent.Start(t)
	p.deliver("urgent", v1.Verdict_VERDICT_CANCEL)
	p.wantResult("urgent", canceled, noReason)
	s.wantPristine()
}

func TestTheRecordAloneStopsAnActionThatComesBackAfterATakeover(t *testing.T) {
	for name, first := range map[string]func(node string) *v1.ActionSpec{
		"a drain": func(node string) *v1.ActionSpec { return harness.Drain(node, restoresAll()) },
		"a pool":  func(node string) *v1.ActionSpec { return poolOf(restoresAll(), node) },
	} {
		t.Run(name, func(t *testing.T) {
			s, p := puppetScene(t)
			wantUnbroken := p.upToTheStart(s, first(s.node))
			s.Agent.Kill()
			s.Agent.Start(t)
			p.deliver("urgent", v1.Verdict_VERDICT_CONTINUE)
			s.awaitRecordOf("urgent")
			s.Agent.Kill()
			s.Agent.Start(t)

			p.deliver("first", v1.Verdict_VERDICT_CANCEL)
			s.wantText(p.wantResult("first", canceled, superseded).GetMessage(), "urgent")
			p.deliver("urgent", v1.Verdict_VERDICT_CONTINUE)
			p.wantUrgentInCharge(s, wantUnbroken)
		})
	}
}
