package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/faultlink"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/postgres"
)

const outageLease = 2 * time.Second

// A replica is a server with a link of its own to the database.
type replica struct {
	*harness.Server
	database *faultlink.Link
}

var outages = map[string]func(*testing.T, replica) (end func()){
	"killed": func(t *testing.T, r replica) func() {
		r.Kill()
		return func() { r.Start(t) }
	},
	"frozen": func(_ *testing.T, r replica) func() {
		r.Process().Signal(syscall.SIGSTOP)
		return func() { r.Process().Signal(syscall.SIGCONT) }
	},
	"cut off from its database": func(_ *testing.T, r replica) func() {
		r.database.Stall()
		return r.database.Heal
	},
}

func TestOutagesOfTheServerDoNotFailAnActionButDeadAgentsDo(t *testing.T) {
	t.Parallel()
	db, err := postgres.Start(t.Context(), "fsync=off")
	harness.Check(t, err)
	t.Cleanup(db.Stop)
	for name, outage := range outages {
		for replicas, others := range map[string]int{"alone": 0, "beside a healthy replica": 1} {
			t.Run(name+" "+replicas, func(t *testing.T) {
				t.Parallel()
				url, flags := database{db}.create(t), []string{"--lease-duration", outageLease.String()}
				r := replica{database: faultlink.Start(t, db.Addr())}
				r.Server = harness.StartServer(t, harness.ServerOptions{Database: strings.Replace(url, db.Addr(), r.database.Addr, 1), Args: flags})
				for range others {
					harness.StartServer(t, harness.ServerOptions{Database: url, Args: flags})
				}
				operator, agent := r.Operator(t, harness.DefaultCluster), sluicev1.NewActionServiceClient(r.Dial(t))
				id := operator.Create(t, harness.Drain("n1", &sluicev1.DrainNode{})).GetId()

				for range 5 {
					startOrEnd(t, operator, agent, id)
					end := outage(t, r)
					time.Sleep(outageLease * 5 / 4)
					end()
				}
				deaths := 0
				for deaths < 20 && startOrEnd(t, operator, agent, id) {
					deaths++
				}
				// A machine so busy that it starves the server may excuse a death too.
				if got := operator.Get(t, id).GetStatus(); deaths < 5 || got.GetReason() != sluicev1.Reason_REASON_AGENT_LOST {
					t.Errorf("after five outages and %d dead agents: {%v}, want AGENT_LOST, and not before the fifth death", deaths, got)
				}
			})
		}
	}
}

// startOrEnd plays an agent that starts the action and then falls silent. It reports false if the action has ended.
func startOrEnd(t *testing.T, operator *harness.Operator, agent sluicev1.ActionServiceClient, id string) (running bool) {
	t.Helper()
	harness.Eventually(t, "the action is delivered or has ended", func() bool {
		polled, _ := agent.PollActions(t.Context(), &sluicev1.PollActionsRequest{Cluster: operator.Cluster, Wait: durationpb.New(0)})
		for _, lease := range polled.GetLeases() {
			if stream, err := agent.AckActions(t.Context()); err == nil {
				verdict, _ := ack(stream, lease, 1, started())
				running = verdict == sluicev1.Verdict_VERDICT_CONTINUE
			}
		}
		got, _ := operator.Client.GetAction(t.Context(), &sluicev1.GetActionRequest{Id: id})
		return running || got.GetAction().GetFinishTime() != nil
	})
	return running
}
