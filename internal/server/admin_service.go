package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	tokenIDBytes        = 8
	maxTokenNameBytes   = 128
	maxClustersPerToken = 1000
	maxTokenLife        = 10 * 365 * 24 * time.Hour
	defaultOverlap      = 24 * time.Hour
)

type adminService struct {
	sluicev1.UnimplementedAdminServiceServer
	*Server
}

func (s adminService) CreateCluster(ctx context.Context, request *sluicev1.CreateClusterRequest) (*sluicev1.CreateClusterResponse, error) {
	if err := callerOf(ctx).mayName("name", request.GetName()); err != nil {
		return nil, err
	}
	if err := spec.ValidateLabels("labels", request.GetLabels()); err != nil {
		return nil, queue.Refuse(queue.Invalid, "%v", err)
	}
	cluster, err := s.store.CreateCluster(ctx, request.GetName(), request.GetLabels())
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "Cluster created", logrus.Fields{"cluster": cluster.GetName()})
	return &sluicev1.CreateClusterResponse{Cluster: cluster}, nil
}

func (s adminService) ListClusters(ctx context.Context, request *sluicev1.ListClustersRequest) (*sluicev1.ListClustersResponse, error) {
	selector, err := parseSelector("label_selector", request.GetLabelSelector())
	if err := cmp.Or(err, queue.CheckText("name_prefix", request.GetNamePrefix(), maxCursorText)); err != nil {
		return nil, err
	}
	pages := newPager("clusters").narrowed(request.GetLabelSelector(), request.GetNamePrefix())
	from, limit, err := pages.open(request)
	if err != nil {
		return nil, err
	}
	s.showPresence(ctx)
	clusters, err := s.store.Clusters(ctx, sqlstore.ClusterFilter{
		Within: callerOf(ctx).token.GetClusters(), NamePrefix: request.GetNamePrefix(), Labels: selector, After: from.text, Limit: limit + 1,
	})
	if err != nil {
		return nil, err
	}
	clusters, more := fitPage(clusters, limit)
	response := &sluicev1.ListClustersResponse{Clusters: clusters}
	if more {
		response.NextPageToken = pages.token(cursor{text: clusters[len(clusters)-1].GetName()})
	}
	return response, nil
}

// showPresence stores which agents have been seen, so that one that has just connected shows in the read that
// follows. It ignores a failure, because a database that cannot be written can still be read.
func (s *Server) showPresence(ctx context.Context) { _ = s.presence.flush(context.WithoutCancel(ctx)) }

func (s adminService) DeleteCluster(ctx context.Context, request *sluicev1.DeleteClusterRequest) (*sluicev1.DeleteClusterResponse, error) {
	name := request.GetName()
	if err := callerOf(ctx).mayName("name", name); err != nil {
		return nil, err
	}
	if err := s.store.DeleteCluster(ctx, name, request.GetForce()); err != nil {
		return nil, err
	}
	s.audit(ctx, "Cluster deleted", logrus.Fields{"cluster": name})
	s.devClusters.Delete(name)
	s.presence.forget(name)
	s.endTokensNow(ctx)
	s.queue.Refresh()
	return &sluicev1.DeleteClusterResponse{}, nil
}

func (s adminService) CreateToken(ctx context.Context, request *sluicev1.CreateTokenRequest) (*sluicev1.CreateTokenResponse, error) {
	token := &sluicev1.Token{
		Id:        randomHex(tokenIDBytes),
		Name:      request.GetName(),
		Role:      request.GetRole(),
		Clusters:  slices.Compact(slices.Sorted(slices.Values(request.GetClusters()))),
		CreatedBy: callerOf(ctx).String(),
	}
	if err := cmp.Or(
		queue.CheckText("name", token.GetName(), maxTokenNameBytes),
		queue.CheckDuration("ttl", request.GetTtl(), time.Second, maxTokenLife),
		checkRights(callerOf(ctx), token),
	); err != nil {
		return nil, err
	}
	secret, hash := newSecret()
	if err := s.store.CreateToken(ctx, token, hash, request.GetTtl().AsDuration()); err != nil {
		return nil, err
	}
	s.audit(ctx, "Token created", logrus.Fields{"token": token.GetId(), "role": spec.EnumName(token.GetRole())})
	return &sluicev1.CreateTokenResponse{Token: token, Secret: secret}, nil
}

func checkRights(maker *caller, token *sluicev1.Token) error {
	clusters := token.GetClusters()
	switch {
	case !slices.Contains(tokens.roles, token.GetRole()):
		return queue.Refuse(queue.Invalid, "role: must be ROLE_AGENT, ROLE_READ, ROLE_WRITE or ROLE_ADMIN")
	case token.GetRole() == sluicev1.Role_ROLE_AGENT && len(clusters) != 1:
		return queue.Refuse(queue.Invalid, "clusters: an agent token is for exactly one cluster")
	case len(clusters) > maxClustersPerToken:
		return queue.Refuse(queue.Invalid, "clusters: may have at most %d entries", maxClustersPerToken)
	}
	for _, cluster := range clusters {
		if err := maker.mayName("clusters", cluster); err != nil {
			return err
		}
	}
	if !maker.manages(clusters) {
		return queue.Refuse(queue.Denied, "this token is for some clusters only, and cannot make one for all")
	}
	return nil
}

func (s adminService) ListTokens(ctx context.Context, request *sluicev1.ListTokensRequest) (*sluicev1.ListTokensResponse, error) {
	if request.GetCluster() != "" {
		if err := callerOf(ctx).mayName("cluster", request.GetCluster()); err != nil {
			return nil, err
		}
	}
	pages := newPager("tokens", request.GetCluster(), request.GetIncludeExpired())
	from, limit, err := pages.open(request)
	if err != nil {
		return nil, err
	}
	found, err := s.store.Tokens(ctx, sqlstore.TokenFilter{
		Within:         callerOf(ctx).token.GetClusters(),
		Cluster:        request.GetCluster(),
		IncludeExpired: request.GetIncludeExpired(),
		AfterTime:      time.UnixMicro(from.number),
		AfterID:        from.text,
		Limit:          limit + 1,
	})
	if err != nil {
		return nil, err
	}
	found, more := fitPage(found, limit)
	response := &sluicev1.ListTokensResponse{Tokens: found}
	if more {
		last := found[len(found)-1]
		response.NextPageToken = pages.token(cursor{last.GetCreateTime().AsTime().UnixMicro(), last.GetId()})
	}
	return response, nil
}

func (s adminService) RotateToken(ctx context.Context, request *sluicev1.RotateTokenRequest) (*sluicev1.RotateTokenResponse, error) {
	if err := queue.CheckDuration("overlap", request.GetOverlap(), 0, maxTokenLife); err != nil {
		return nil, err
	}
	if err := s.mayManage(ctx, request.GetId()); err != nil {
		return nil, err
	}
	successor := &sluicev1.Token{Id: randomHex(tokenIDBytes), CreatedBy: callerOf(ctx).String()}
	secret, hash := newSecret()
	previous, err := s.store.RotateToken(ctx, request.GetId(), successor, hash, spec.DurationOr(request.GetOverlap(), defaultOverlap))
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "Token rotated", logrus.Fields{"token": previous.GetId(), "successor": successor.GetId()})
	s.endTokensNow(ctx)
	return &sluicev1.RotateTokenResponse{Token: successor, Secret: secret, Previous: previous}, nil
}

func (s adminService) RevokeToken(ctx context.Context, request *sluicev1.RevokeTokenRequest) (*sluicev1.RevokeTokenResponse, error) {
	if err := s.mayManage(ctx, request.GetId()); err != nil {
		return nil, err
	}
	token, err := s.store.RevokeToken(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "Token revoked", logrus.Fields{"token": token.GetId()})
	s.keyring.remove(token.GetId())
	return &sluicev1.RevokeTokenResponse{Token: token}, nil
}

// mayManage answers for a token beyond the caller's clusters exactly as for one that does not exist.
func (s adminService) mayManage(ctx context.Context, id string) error {
	// The text is not repeated, in case it is a secret pasted in place of the id.
	if len(id) != 2*tokenIDBytes || queue.CheckText("id", id, len(id)) != nil {
		return queue.Refuse(queue.Invalid, "id: must be a token's id of %d characters, not its name or secret", 2*tokenIDBytes)
	}
	token, err := s.store.Token(ctx, id)
	if err == nil && !callerOf(ctx).manages(token.GetClusters()) {
		return sqlstore.NoToken(id)
	}
	return err
}

// endTokensNow closes the calls of ended tokens without waiting for the next sweep. If it fails, that sweep does it.
func (s adminService) endTokensNow(ctx context.Context) {
	_ = s.keyring.sweep(context.WithoutCancel(ctx))
}
