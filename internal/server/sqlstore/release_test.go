package sqlstore

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/webhook"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

var saveRelease = flag.String("save-release", "", "save databases of today's schema as testdata/NAME; those of earlier releases are never changed")

const fixtureSecret = "whsec_Zml4dHVyZQ=="

var fixtureHash = sha256.Sum256([]byte("fixture"))

// contents is what a saved database held, as the API shows it.
type contents struct {
	Actions, Clusters, Tokens, Rollouts, Webhooks, Event json.RawMessage
	LeaseToken                                           string
}

// messages has a field for each message that read returns.
func (c *contents) messages() []*json.RawMessage {
	return []*json.RawMessage{&c.Actions, &c.Clusters, &c.Tokens, &c.Rollouts, &c.Webhooks, &c.Event}
}

func TestDatabasesOfEarlierReleasesStillWork(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		kind := filepath.Base(t.Name())
		if *saveRelease != "" {
			save(t, database, filepath.Join("testdata", *saveRelease, kind))
		}
		saved, err := filepath.Glob(filepath.Join("testdata", "*", kind+".json"))
		if check(t, err); len(saved) == 0 {
			t.Fatal("there is no saved database")
		}
		for _, file := range saved {
			resume(t, strings.TrimSuffix(file, ".json"))
		}
	})
}

// restore returns a new database with the contents of a saved one.
func restore(t *testing.T, base string) string {
	dump, err := os.ReadFile(base + ".dump")
	check(t, err)
	database := filepath.Join(t.TempDir(), "sluice.db")
	if filepath.Base(base) == "postgres" {
		database = postgres.Database(t)
		check(t, postgres.Exec(t.Context(), database, string(dump)))
	} else {
		check(t, os.WriteFile(database, dump, 0o600))
	}
	return database
}

func resume(t *testing.T, base string) {
	// Rollouts came with schema 5, and webhooks with schema 7.
	want := contents{Rollouts: []byte("{}"), Webhooks: []byte("{}"), Event: []byte("{}")}
	text, err := os.ReadFile(base + ".json")
	check(t, err)
	check(t, json.Unmarshal(text, &want))

	s, q := open(t, restore(t, base))
	for i, got := range read(t, s) {
		expected := got.ProtoReflect().New().Interface()
		check(t, protojson.Unmarshal(*want.messages()[i], expected))
		if diff := cmp.Diff(expected, got, protocmp.Transform()); diff != "" {
			t.Errorf("%s: %s", base, diff)
		}
	}
	_, err = s.TokenByHash(t.Context(), fixtureHash)
	check(t, err)
	answer := report(t, q, want.LeaseToken, 2, &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED})
	repeated, err := q.Create(t.Context(), drain("running", "running"), "tester")
	if check(t, err); answer != sluicev1.Verdict_VERDICT_RECORDED || repeated.GetStatus().GetState() != sluicev1.State_STATE_SUCCEEDED {
		t.Errorf("%s: the saved lease was answered %v, and its request id gives %v", base, answer, repeated)
	}
	_, err = q.Create(t.Context(), drain("new", ""), "tester")
	check(t, err)
	resumeRollouts(t, s, q)
	resumeWebhooks(t, s, q)
}

func read(t *testing.T, s *Store) []proto.Message {
	page, err := s.List(t.Context(), queue.Filter{Scope: queue.Scope{Cluster: "a"}, Limit: 100})
	check(t, err)
	actions := &sluicev1.ListActionsResponse{}
	for _, r := range page.Records {
		actions.Actions = append(actions.Actions, r.Action)
	}
	clusters, err := s.Clusters(t.Context(), ClusterFilter{Limit: 100})
	check(t, err)
	tokens, err := s.Tokens(t.Context(), TokenFilter{IncludeExpired: true, Limit: 100})
	check(t, err)
	webhooks, event := readWebhooks(t, s)
	return []proto.Message{
		actions, &sluicev1.ListClustersResponse{Clusters: clusters}, &sluicev1.ListTokensResponse{Tokens: tokens}, readRollouts(t, s), webhooks, event,
	}
}

func report(t *testing.T, q *queue.Queue, token string, sequence int32, status *sluicev1.Status) sluicev1.Verdict {
	responses, err := q.Ack(t.Context(), []*sluicev1.AckActionsRequest{{LeaseToken: token, Sequence: sequence, Status: status}}, func(string) bool { return true })
	check(t, err)
	return responses[0].GetVerdict()
}

// populate leaves an action in each stage of life, and returns the running one's lease token.
func populate(t *testing.T, s *Store, q *queue.Queue) string {
	ctx := t.Context()
	for _, node := range []string{"running", "succeeded", "canceled", "pending"} {
		check(t, only(q.Create(ctx, drain(node, node), "tester")))
	}
	check(t, only(q.Create(ctx, drain("running", "blocked"), "tester")))
	leases, err := q.Poll(ctx, queue.Poll{Cluster: "a", Limit: 3})
	check(t, err)
	for _, lease := range leases[:2] {
		report(t, q, lease.GetToken(), 1, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "node-uid", Cordoned: true})
	}
	report(t, q, leases[1].GetToken(), 2, &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED, SafeToPowerOff: true, Counts: &sluicev1.PodCounts{Evicted: 3}})
	check(t, only(q.Cancel(ctx, "a", leases[2].GetActionId(), "test")))
	check(t, s.CreateToken(ctx, &sluicev1.Token{Id: "agent", Role: sluicev1.Role_ROLE_AGENT, Clusters: []string{"a"}}, fixtureHash, 0))
	check(t, s.BindToken(ctx, "agent", "a", "cluster-uid"))
	check(t, s.CreateToken(ctx, &sluicev1.Token{Id: "revoked", Name: "ci", Role: sluicev1.Role_ROLE_WRITE, CreatedBy: "tester"}, Hash{1}, time.Hour))
	check(t, only(s.RevokeToken(ctx, "revoked")))
	check(t, s.RecordLastSeen(ctx, []LastSeen{{
		Cluster: "a", ClusterUID: "cluster-uid", AgentID: "agent-0", AgentVersion: "dev",
		Polled: true, PolicyState: &sluicev1.PolicyState{Paused: true, Closure: &sluicev1.Closure{Rule: "freezes"}},
	}}))
	check(t, only(q.Create(ctx, supersede("pending"), "tester")))
	populateRollouts(t, s)
	populateFleet(t, s, q)
	return leases[0].GetToken()
}

// populateFleet leaves labels, a paused cluster, a journal, and a webhook with one event that it has refused.
func populateFleet(t *testing.T, s *Store, q *queue.Queue) {
	ctx, labeled := t.Context(), drain("labeled", "labeled")
	labeled.Labels = map[string]string{"team": "blue", "example.com/ticket": "42"}
	check(t, only(s.CreateCluster(ctx, "paused", map[string]string{"env": "prod"})))
	check(t, s.Pause(ctx, []string{"paused"}, "tester", "an incident"))
	addWebhook(t, s, "saved", "a")
	created, err := q.Create(ctx, labeled, "tester")
	check(t, err)
	check(t, only(q.Cancel(ctx, "a", created.GetId(), "tester")))
	lease, err := s.LeaseWebhook(ctx, "saved", time.Minute)
	check(t, err)
	check(t, s.EndWebhookLease(ctx, lease, webhook.Outcome{Retries: []webhook.Retry{{Event: dueEvents(t, s, "saved")[0]}}, Error: "HTTP 503", Failures: 1}))
	check(t, s.WriteJournal(ctx, []string{"a"}))
}

// readWebhooks also returns the event that waits, which is empty if there is none.
func readWebhooks(t *testing.T, s *Store) (*sluicev1.ListWebhooksResponse, *sluicev1.WebhookEvent) {
	webhooks, err := s.Webhooks(t.Context())
	check(t, err)
	waiting := &sluicev1.WebhookEvent{}
	for _, event := range dueEvents(t, s, "saved") {
		waiting = &sluicev1.WebhookEvent{Type: event.Type, Timestamp: timestamppb.New(event.Time), Data: event.Data}
	}
	return &sluicev1.ListWebhooksResponse{Webhooks: webhooks}, waiting
}

// resumeWebhooks leases the saved webhook, or a new one if the schema had none, for an action that ends now.
func resumeWebhooks(t *testing.T, s *Store, q *queue.Queue) {
	if saved, _ := readWebhooks(t, s); len(saved.GetWebhooks()) == 0 {
		addWebhook(t, s, "saved", "a")
	}
	ended := endAnAction(t, q, "a")
	lease, err := s.LeaseWebhook(t.Context(), "saved", time.Minute)
	if check(t, err); lease == nil || lease.Secret != fixtureSecret {
		t.Errorf("the webhook's lease is %v", lease)
	}
	if !slices.ContainsFunc(dueEvents(t, s, "saved"), func(e *webhook.Event) bool { return proto.Equal(e.Data.GetAction(), ended) }) {
		t.Errorf("there is no event for {%v}", ended)
	}
}

func save(t *testing.T, database, base string) {
	s, q := open(t, database)
	saved := contents{LeaseToken: populate(t, s, q)}
	for i, message := range read(t, s) {
		text, err := protojson.Marshal(message)
		check(t, err)
		*saved.messages()[i] = text
	}
	text, err := json.MarshalIndent(saved, "", "  ")
	check(t, err)
	check(t, os.MkdirAll(filepath.Dir(base), 0o750))
	check(t, os.WriteFile(base+".json", append(text, '\n'), 0o600))
	if e, ok := s.engine.(*sqliteEngine); ok {
		check(t, e.writer.exec(t.Context(), `VACUUM INTO $1`, base+".dump"))
		return
	}
	dump, err := postgres.Dump(t.Context(), database)
	check(t, err)
	check(t, os.WriteFile(base+".dump", []byte(dump), 0o600))
}
