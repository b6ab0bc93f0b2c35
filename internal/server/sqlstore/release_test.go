package sqlstore

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

var saveRelease = flag.String("save-release", "", "save databases of today's schema as testdata/NAME; those of earlier releases are never changed")

var fixtureHash = sha256.Sum256([]byte("fixture"))

// contents is what a saved database held, as the API shows it.
type contents struct {
	Actions, Clusters, Tokens, Rollouts json.RawMessage
	LeaseToken                          string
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
	want := contents{Rollouts: []byte("{}")} // Before schema 5 there were none.
	text, err := os.ReadFile(base + ".json")
	check(t, err)
	check(t, json.Unmarshal(text, &want))

	s, q := open(t, restore(t, base))
	for i, got := range read(t, s) {
		expected := got.ProtoReflect().New().Interface()
		check(t, protojson.Unmarshal([]json.RawMessage{want.Actions, want.Clusters, want.Tokens, want.Rollouts}[i], expected))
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
	return []proto.Message{actions, &sluicev1.ListClustersResponse{Clusters: clusters}, &sluicev1.ListTokensResponse{Tokens: tokens}, readRollouts(t, s)}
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
	return leases[0].GetToken()
}

func save(t *testing.T, database, base string) {
	s, q := open(t, database)
	saved := contents{LeaseToken: populate(t, s, q)}
	for i, message := range read(t, s) {
		text, err := protojson.Marshal(message)
		check(t, err)
		*[]*json.RawMessage{&saved.Actions, &saved.Clusters, &saved.Tokens, &saved.Rollouts}[i] = text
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
