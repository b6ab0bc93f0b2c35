package cli_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A rolloutServer records the specs that it is sent, and plays snapshots to each watch. The tests in test/cli use the real one.
type rolloutServer struct {
	sluicev1.UnimplementedRolloutServiceServer

	mu        sync.Mutex
	specs     []*sluicev1.RolloutSpec
	snapshots []*sluicev1.Rollout
}

func serveRollouts(t *testing.T) *rolloutServer {
	t.Helper()
	isolate(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s, rpc := &rolloutServer{}, grpc.NewServer()
	sluicev1.RegisterRolloutServiceServer(rpc, s)
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.Stop)
	t.Setenv("SLUICE_SERVER", listener.Addr().String())
	t.Setenv("SLUICE_PLAINTEXT", "true")
	return s
}

// CreateRollout refuses a spec whose note is "refuse=MESSAGE", in which each "+" is a space.
func (s *rolloutServer) CreateRollout(_ context.Context, request *sluicev1.CreateRolloutRequest) (*sluicev1.CreateRolloutResponse, error) {
	if refusal, ok := strings.CutPrefix(request.GetSpec().GetNote(), "refuse="); ok {
		return nil, status.Error(codes.InvalidArgument, strings.ReplaceAll(refusal, "+", " "))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.specs = append(s.specs, request.GetSpec())
	return &sluicev1.CreateRolloutResponse{Rollout: &sluicev1.Rollout{Id: "r1xyz", Spec: request.GetSpec()}}, nil
}

func (s *rolloutServer) ListRollouts(_ context.Context, request *sluicev1.ListRolloutsRequest) (*sluicev1.ListRolloutsResponse, error) {
	page := &sluicev1.ListRolloutsResponse{}
	for _, r := range []*sluicev1.Rollout{{Id: "r1xyz", Cluster: "prod"}, {Id: "r2xyz", Cluster: "edge"}} {
		if strings.HasPrefix(r.GetId(), request.GetIdPrefix()) && strings.HasPrefix(r.GetCluster(), request.GetCluster()) {
			page.Rollouts = append(page.Rollouts, r)
		}
	}
	return page, nil
}

func (s *rolloutServer) GetRollout(_ context.Context, request *sluicev1.GetRolloutRequest) (*sluicev1.GetRolloutResponse, error) {
	return &sluicev1.GetRolloutResponse{Rollout: &sluicev1.Rollout{Id: request.GetId()}}, nil
}

func (s *rolloutServer) WatchRollout(_ *sluicev1.WatchRolloutRequest, stream grpc.ServerStreamingServer[sluicev1.WatchRolloutResponse]) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, r := range s.snapshots {
		r.Id, r.Revision = "r1xyz", int64(i)
		_ = stream.Send(&sluicev1.WatchRolloutResponse{Rollout: r})
	}
	return nil
}

func (s *rolloutServer) play(snapshots ...*sluicev1.Rollout) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshots = snapshots
}

func (s *rolloutServer) received() []*sluicev1.RolloutSpec {
	s.mu.Lock()
	defer s.mu.Unlock()
	specs := s.specs
	s.specs = nil
	return specs
}

func TestFlagsBecomeARolloutsSpec(t *testing.T) {
	s := serveRollouts(t)
	var all string
	for flags, want := range map[string]string{
		"--replace --managed --restore-on-failure --wait-for-workloads": `{"clusters": ["default"], "nodeSelector": "a", "mode": "ROLLOUT_MODE_REPLACE",
			"managed": true, "maxSurge": "0", "maxUnavailable": "1", "canary": 1, "maxFailures": 1, "drain": {` + protections + `}}`,
		"--reboot --cluster a,b --max-surge 10% --max-unavailable 0 --canary 0 --soak 1m --max-failures 3 --window sat --node-timeout 2m " +
			"--task-timeout 3m --note hi --replace-first --workload-timeout 4m": `{"clusters": ["a", "b"], "nodeSelector": "a", "mode": "ROLLOUT_MODE_REBOOT",
			"maxSurge": "10%", "maxUnavailable": "0", "canary": 0, "soak": "60s", "maxFailures": 3, "window": "sat", "nodeTimeout": "120s",
			"taskTimeout": "180s", "note": "hi", "drain": {"replaceFirst": true, "workloadTimeout": "240s", ` + protections + `}}`,
	} {
		all += want
		got := expect(t, "sluice rollout start -l a --no-wait "+flags, 0)
		if diff := cmp.Diff([]*sluicev1.RolloutSpec{fromJSON(t, want, &sluicev1.RolloutSpec{})}, s.received(), protocmp.Transform()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", flags, diff)
		}
		if got.stdout != "r1xyz\n" || strings.Contains(got.stderr, "wait for a runner") == strings.Contains(flags, "--managed") {
			t.Errorf("%s: %+v", flags, got)
		}
	}
	fields := (&sluicev1.RolloutSpec{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if !strings.Contains(all, `"`+fields.Get(i).JSONName()+`"`) {
			t.Errorf("no command line above sets %s", fields.Get(i).FullName())
		}
	}
	help := expect(t, "sluice rollout start --help", 0, "--replace-first").stdout
	for _, flag := range []string{"--deadline", "--pod-selector", "--restore-on-failure", "--wait-for-workloads", "--local"} {
		if strings.Contains(help, flag) {
			t.Errorf("the help has %s", flag)
		}
	}
}

func TestARolloutsUsageErrorNamesItsCause(t *testing.T) {
	s := serveRollouts(t)
	const start = "start -l a --replace "
	for line, want := range map[string]string{
		"start --replace":                     "-l SELECTOR",
		"start -l a":                          "either --replace or --reboot",
		start + "--reboot":                    "either --replace or --reboot",
		start + "--local":                     "no --local for rollouts",
		"list --local":                        "no --local for rollouts",
		start + "--hook /does/not/exist":      "no such file",
		start + "--hook ./rollout_test.go":    "permission denied",
		start + "--hook=":                     "--hook is empty",
		start + "--window=":                   "--window is empty",
		start + "--cluster a,":                "has an empty name",
		start + "--hook true --managed":       "has no tasks",
		start + "--hook true --no-wait":       "rollout serve",
		start + "--max-failures 0":            "must not be zero",
		start + "--wait-for-workloads=false":  "always waits",
		"serve":                               "--hook PATH",
		"serve --hook true --cluster a,b":     "takes several",
		"status":                              "name a rollout's id",
		"status r":                            "r1xyz, r2xyz",
		start + "--note refuse=clusters:+two": "error: --cluster: two",
		start + "--note refuse=max_unavailable:+needs+max_surge":    "error: --max-unavailable: needs --max-surge",
		start + "--note refuse=spec.drain.eviction_timeout:+is+bad": "error: --timeout: is bad",
		start + "--note refuse=spec:+is+unknown+to+this+release":    "too old",
	} {
		if expect(t, "sluice rollout "+line, 2, want); len(s.received()) > 0 {
			t.Errorf("%s: made a rollout", line)
		}
	}
	expect(t, "sluice --local rollout list", 2, "no --local for rollouts")
	t.Setenv("SLUICE_SERVER", "")
	expect(t, "kubectl-sluice rollout list", 2, "needs a Sluice server")
}

func TestARolloutsIDMayBeAnyUniquePrefix(t *testing.T) {
	serveRollouts(t)
	expect(t, "sluice rollout status r2", 0, "r2xyz")
	expect(t, "sluice rollout status r --cluster prod", 0, "r1xyz")
	expect(t, "sluice rollout status r2xyz --cluster prod", 0, "r2xyz")
	expect(t, "sluice rollout status r2 --cluster prod", 1, `no rollout in cluster "prod"`)
	expect(t, "sluice __complete rollout abort r2", 0, "r2xyz\n")
}

func TestAnOldServerHasNoRollouts(t *testing.T) {
	serve(t)
	for _, line := range []string{"start -l a --reboot", "start -l a --reboot --dry-run", "list", "abort r1", "serve --hook true"} {
		expect(t, "sluice rollout "+line, 1, "does not offer rollouts; upgrade sluice-server")
	}
}

func TestFollowingARolloutEndsOnlyAtItsEndOrOnFailures(t *testing.T) {
	s := serveRollouts(t)
	// paused has a node that is done, one that has failed, and one more.
	paused := func(spec, failures, node string) string {
		return `{"state": "ROLLOUT_STATE_PAUSED", "spec": {` + spec + `}, "recentFailures": ` + failures + `, "nodes": [{"stage": "ROLLOUT_STAGE_DONE"},
			{"position": 1, "stage": "ROLLOUT_STAGE_ADDING", "failure": "no quota"}, {"position": 2, ` + node + `}]}`
	}
	const waits, stuck = `"stage": "ROLLOUT_STAGE_WAITING"`, "rollout resume r1xyz --skip-failed"
	for _, c := range []struct {
		name, first string
		code        int
		text        string
	}{
		{"failed", `{"state": "ROLLOUT_STATE_FAILED"}`, 1, "r1xyz failed"},
		{"aborted", `{"state": "ROLLOUT_STATE_ABORTED"}`, 1, "r1xyz aborted"},
		{"paused by someone", paused(``, "0", waits), 0, "succeeded"},
		{"paused by someone, under the limit", paused(`"maxFailures": 2`, "1", waits), 0, "succeeded"},
		{"at the default limit", paused(``, "1", waits), 1, stuck},
		{"a canary failed", paused(`"maxFailures": 2, "canary": 2`, "1", waits), 1, stuck},
		{"a task is still to come", paused(``, "1", `"stage": "ROLLOUT_STAGE_DRAINING", "action": {}`), 0, "succeeded"},
		{"a drain waits for the resume", paused(``, "1", `"stage": "ROLLOUT_STAGE_DRAINING"`), 1, stuck},
		{"a node soaks", paused(``, "1", `"stage": "ROLLOUT_STAGE_SOAKING"`), 1, stuck},
	} {
		t.Run(c.name, func(t *testing.T) {
			s.play(fromJSON(t, c.first, &sluicev1.Rollout{}), &sluicev1.Rollout{State: sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED})
			expect(t, "sluice rollout start -l a --replace", c.code, c.text)
		})
	}
}
