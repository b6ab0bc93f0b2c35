package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func (r *rig) works(secret string) bool {
	r.t.Helper()
	_, err := r.ListClusters(r.as(secret), &sluicev1.ListClustersRequest{})
	if status.Code(err) != codes.Unauthenticated {
		check(r.t, err)
	}
	return err == nil
}

func TestRevokingEndsOpenCallsOnEveryReplica(t *testing.T) {
	t.Parallel()
	database := postgres.Database(t)
	here, there := start(t, database, Options{}), start(t, database, Options{})
	poller, watcher := here.token(agent, "a"), here.token(read)
	bystander := there.hold(here.with(read), "watch")
	var calls []<-chan error
	for _, r := range []*rig{here, there} {
		calls = append(calls, r.hold(r.as(poller.GetSecret()), "poll"), r.hold(r.as(poller.GetSecret()), "acks"), r.hold(r.as(watcher.GetSecret()), "watch"))
	}
	here.revoke(poller)
	here.revoke(watcher)
	here.revoke(watcher)
	for _, ended := range calls {
		fails(t, receive(t, ended), codes.Unauthenticated, "revoked")
	}
	equal(t, "calls of other tokens ended", len(bystander), 0)
}

func TestRevocationOvertakesALookUp(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	token := r.token(read)
	r.revoke(token)
	check(t, r.server.keyring.sweep(t.Context()))
	r.server.keyring.add(sha256.Sum256([]byte(token.GetSecret())), token.GetToken())
	eventually(t, "the token to end", func() bool { return !r.works(token.GetSecret()) })
}

func TestExpiryEndsOpenCalls(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		token, err := r.CreateToken(r.root(), &sluicev1.CreateTokenRequest{Role: read, Ttl: durationpb.New(time.Second)})
		check(t, err)
		fails(t, receive(t, r.hold(r.as(token.GetSecret()), "watch")), codes.Unauthenticated, "expired")
		equal(t, "works", r.works(token.GetSecret()), false)
	})
}

func TestRotationKeepsBothValidDuringTheOverlap(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		first, err := r.CreateToken(r.root(), &sluicev1.CreateTokenRequest{Name: "ci", Role: read, Clusters: []string{"b", "a", "b"}, Ttl: durationpb.New(time.Hour)})
		check(t, err)
		second, err := r.RotateToken(r.root(), &sluicev1.RotateTokenRequest{Id: first.GetToken().GetId()})
		check(t, err)
		equal(t, "both work", r.works(first.GetSecret()) && r.works(second.GetSecret()), true)
		equal(t, "old expiry, which the overlap must not extend", second.GetPrevious().GetExpireTime().AsTime(), first.GetToken().GetExpireTime().AsTime())
		token := second.GetToken()
		equal(t, "successor", fmt.Sprint(token.GetName(), " ", token.GetRole(), token.GetClusters(), token.GetExpireTime().AsTime().Sub(token.GetCreateTime().AsTime())),
			"ci ROLE_READ [a b] 1h0m0s")

		third, err := r.RotateToken(r.root(), &sluicev1.RotateTokenRequest{Id: token.GetId(), Overlap: durationpb.New(0)})
		check(t, err)
		equal(t, "old and new work", fmt.Sprint(r.works(second.GetSecret()), r.works(third.GetSecret())), "false true")
		fails(t, errorOf(r.RotateToken(r.root(), &sluicev1.RotateTokenRequest{Id: token.GetId()})), codes.FailedPrecondition, "expired")
	})
}

func TestTokenTurnsUpInTheWrongCluster(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		first := r.token(agent, "a")
		check(t, errorOf(r.poll(r.as(first.GetSecret()), "")))
		check(t, errorOf(r.poll(r.as(first.GetSecret()), "home")))
		rotated, err := r.RotateToken(r.root(), &sluicev1.RotateTokenRequest{Id: first.GetToken().GetId()})
		check(t, err)
		equal(t, "inherited UID", rotated.GetToken().GetClusterUid(), "home")
		fresh := r.token(agent, "a")
		r.create("a", "n1")
		for _, secret := range []string{first.GetSecret(), rotated.GetSecret(), fresh.GetSecret()} {
			for _, uid := range []string{"elsewhere", ""} {
				fails(t, errorOf(r.poll(r.as(secret), uid)), codes.PermissionDenied, "cluster_uid")
			}
		}
		clusters, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{})
		check(t, err)
		equal(t, "listed UID", clusters.GetClusters()[0].GetUid(), "home")

		// The cluster is rebuilt under its name.
		r.revoke(first)
		r.revoke(&sluicev1.CreateTokenResponse{Token: rotated.GetToken()})
		leases, err := r.poll(r.as(fresh.GetSecret()), "rebuilt")
		check(t, err)
		equal(t, "leases", len(leases), 1)
	})
}

func TestTwoClustersRaceToUseOneToken(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		ctx, admitted := r.with(agent, "a"), make(chan int, 8)
		var polls sync.WaitGroup
		for i := range cap(admitted) {
			polls.Go(func() {
				if errorOf(r.poll(ctx, fmt.Sprint("uid", i))) == nil {
					admitted <- i
				}
			})
		}
		polls.Wait()
		equal(t, "clusters admitted", len(admitted), 1)
	})
}

func (r *rig) tokenIDs(ctx context.Context, request *sluicev1.ListTokensRequest) (ids []string) {
	r.t.Helper()
	for request.PageSize = 2; ; {
		page, err := r.ListTokens(ctx, request)
		check(r.t, err)
		for _, token := range page.GetTokens() {
			ids = append(ids, token.GetId())
		}
		if request.PageToken = page.GetNextPageToken(); request.GetPageToken() == "" {
			return ids
		}
	}
}

func TestLimitedAdminCannotReachFurtherThanItself(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		made := []*sluicev1.CreateTokenResponse{r.token(admin, "b"), r.token(admin), r.token(read, "a", "b"), r.token(agent, "a"), r.token(agent, "b"), r.token(write, "b")}
		r.revoke(made[5])
		listed := func(ctx context.Context, request *sluicev1.ListTokensRequest) string {
			var indexes []int
			for _, id := range r.tokenIDs(ctx, request) {
				indexes = append(indexes, slices.IndexFunc(made, func(m *sluicev1.CreateTokenResponse) bool { return m.GetToken().GetId() == id }))
			}
			return fmt.Sprint(indexes)
		}
		limited := r.as(made[0].GetSecret())
		equal(t, "all", listed(r.root(), &sluicev1.ListTokensRequest{}), "[0 1 2 3 4]")
		equal(t, "for a", listed(r.root(), &sluicev1.ListTokensRequest{Cluster: "a"}), "[2 3]")
		equal(t, "for the limited admin", listed(limited, &sluicev1.ListTokensRequest{IncludeExpired: true}), "[0 4 5]")
		for _, clusters := range [][]string{nil, {"a"}, {"a", "b"}} {
			fails(t, errorOf(r.CreateToken(limited, &sluicev1.CreateTokenRequest{Role: read, Clusters: clusters})), codes.PermissionDenied, "this token")
		}
		for _, wider := range made[1:4] {
			fails(t, errorOf(r.RotateToken(limited, &sluicev1.RotateTokenRequest{Id: wider.GetToken().GetId()})), codes.NotFound, "not found")
		}
	})
}

func TestDeletingAClusterEndsItsTokensActionsAndWatches(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		own, shared := r.token(read, "a"), r.token(read, "a", "b")
		poll, watch := r.hold(r.with(agent, "a"), "acks"), r.hold(r.as(shared.GetSecret()), "watch")
		action := r.create("a", "n1")
		fails(t, errorOf(r.DeleteCluster(r.root(), &sluicev1.DeleteClusterRequest{Name: "a"})), codes.FailedPrecondition, "1 unfinished")
		check(t, errorOf(r.DeleteCluster(r.root(), &sluicev1.DeleteClusterRequest{Name: "a", Force: true})))

		fails(t, receive(t, poll), codes.Unauthenticated, "revoked")
		fails(t, receive(t, watch), codes.NotFound, `cluster "a"`)
		fails(t, errorOf(r.GetAction(r.root(), &sluicev1.GetActionRequest{Id: action.GetId()})), codes.NotFound, "action")
		check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: "a"})))
		equal(t, "own and shared token work", fmt.Sprint(r.works(own.GetSecret()), r.works(shared.GetSecret())), "false true")
	})
}

func TestClusterListShowsEachAgent(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		ctx := r.with(agent, "b")
		r.create("b", "n1")
		for _, version := range []string{"v1.0.0", "v1.1.0"} {
			check(t, errorOf(r.PollActions(ctx, &sluicev1.PollActionsRequest{ClusterUid: "uid", AgentId: "pod-1", AgentVersion: version, Wait: durationpb.New(0)})))
			first, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{PageSize: 1})
			check(t, err)
			equal(t, "last seen of a cluster without an agent", first.GetClusters()[0].GetLastSeenTime(), nil)
			second, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{PageSize: 1, PageToken: first.GetNextPageToken()})
			check(t, err)
			c := second.GetClusters()[0]
			equal(t, "cluster", fmt.Sprintf("%s %s %s %d", c.GetName(), c.GetAgentId(), c.GetAgentVersion(), c.GetUnfinishedActions()), "b pod-1 "+version+" 1")
			equal(t, "seen since its creation", c.GetLastSeenTime().AsTime().After(c.GetCreateTime().AsTime()), true)
			equal(t, "next page", second.GetNextPageToken(), "")
		}

		// As on a replica that has only the agent's ack stream.
		r.server.presence.forget("b")
		before, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{})
		check(t, err)
		r.ack(ctx, &sluicev1.Lease{Token: "b/00000000-0000-4000-8000-000000000000/x"}, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING})
		after, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{})
		check(t, err)
		equal(t, "seen again", after.GetClusters()[1].GetLastSeenTime().AsTime().After(before.GetClusters()[1].GetLastSeenTime().AsTime()), true)
		equal(t, "version", after.GetClusters()[1].GetAgentVersion(), "v1.1.0")
	})
}

func TestAdminTokenFileIsFollowed(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	watch := r.hold(r.root(), "watch")
	check(t, os.WriteFile(r.adminFile, []byte("short"), 0o600))
	eventually(t, "a complaint", func() bool { return strings.Contains(r.log(), "Cannot reload the admin token") })
	equal(t, "old and bad token work", fmt.Sprint(r.works(rootSecret), r.works("short")), "true false")

	check(t, os.WriteFile(r.adminFile, []byte("the-second-admin-token\n"), 0o600))
	fails(t, receive(t, watch), codes.Unauthenticated, "revoked")
	eventually(t, "the new token", func() bool { return r.works("the-second-admin-token") })
	equal(t, "old token works", r.works(rootSecret), false)
}

func TestSecretsReachNeitherTheDatabaseNorTheLog(t *testing.T) {
	t.Parallel()
	database := filepath.Join(t.TempDir(), "sluice.db")
	r := start(t, database, Options{})
	token := r.token(write)
	created, err := r.CreateAction(r.as(token.GetSecret()), drain("a", "n1"))
	check(t, err)
	equal(t, "creator", created.GetAction().GetCreatedBy(), "tester ("+token.GetToken().GetId()+")")
	_, mixedUp := r.RevokeToken(r.root(), &sluicev1.RevokeTokenRequest{Id: token.GetSecret()})
	fails(t, mixedUp, codes.InvalidArgument, "not its name or secret")
	r.stop()

	stored, err := os.ReadFile(database + "-wal")
	check(t, err)
	for place, text := range map[string]string{"database": string(stored), "log": r.log() + mixedUp.Error()} {
		equal(t, place+" has the id", strings.Contains(text, token.GetToken().GetId()), true)
		equal(t, place+" has a secret", strings.Contains(text, token.GetSecret()[len(secretPrefix):]) || strings.Contains(text, rootSecret), false)
	}
}
