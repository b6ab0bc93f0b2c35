package sqlstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// In these fragments $1 is the time now.
const (
	valid  = `(NOT revoked AND (expires_at IS NULL OR expires_at > $1))`
	revoke = `UPDATE tokens SET revoked = TRUE, expires_at = $1 WHERE ` + valid
)

//nolint:gosec // A query, not a credential.
const selectTokens = `
	SELECT id, name, role, cluster_uid, created_by, created_at, expires_at, revoked,
		coalesce((SELECT string_agg(cluster, ' ') FROM token_clusters WHERE token = tokens.id), '')
	FROM tokens `

// Hash is all that is stored of a token's secret.
type Hash = [sha256.Size]byte

func scanToken(r row) (*sluicev1.Token, error) {
	t := &sluicev1.Token{}
	var (
		role             int32
		created, expires sql.NullInt64
		clusters         string
	)
	err := r.Scan(&t.Id, &t.Name, &role, &t.ClusterUid, &t.CreatedBy, &created, &expires, &t.Revoked, &clusters)
	t.Role, t.CreateTime, t.ExpireTime, t.Clusters = sluicev1.Role(role), stamp(created), stamp(expires), strings.Fields(clusters)
	slices.Sort(t.GetClusters())
	return t, err
}

// NoToken is the answer for a token that does not exist, and so also for one that is not the caller's to manage.
func NoToken(id string) error { return queue.Refuse(queue.NotFound, "token %q not found", id) }

// tokenWhere returns the token that meets the condition, or missing if there is none.
func tokenWhere(ctx context.Context, db reader, missing error, condition string, args ...any) (*sluicev1.Token, error) {
	tokens, err := all(ctx, db, scanToken, selectTokens+`WHERE `+condition, args...)
	if len(tokens) == 0 {
		return nil, cmp.Or(err, missing)
	}
	return tokens[0], nil
}

func token(ctx context.Context, db reader, id string) (*sluicev1.Token, error) {
	return tokenWhere(ctx, db, NoToken(id), `id = $1`, id)
}

// Token returns a token, valid or not.
func (s *Store) Token(ctx context.Context, id string) (*sluicev1.Token, error) {
	return token(ctx, s.engine, id)
}

// TokenByHash returns the valid token with this hash, or a RefusalError of kind NotFound.
func (s *Store) TokenByHash(ctx context.Context, hash Hash) (*sluicev1.Token, error) {
	return tokenWhere(ctx, s.engine, queue.Refuse(queue.NotFound, "token not found"),
		`hash = $1 AND NOT revoked AND (expires_at IS NULL OR expires_at > now_micros())`, hash[:])
}

// TokensEnded returns the ids of the tokens that expired or were revoked after one time, up to another.
func (s *Store) TokensEnded(ctx context.Context, after, upTo time.Time) ([]string, error) {
	return all(ctx, s.engine, scanText, `SELECT id FROM tokens WHERE expires_at > $1 AND expires_at <= $2`, after.UnixMicro(), upTo.UnixMicro())
}

// TokenFilter selects tokens. Zero values select all that are valid.
type TokenFilter struct {
	// Within selects tokens that are limited to some of these clusters.
	Within         []string
	Cluster        string
	Role           sluicev1.Role
	IncludeExpired bool
	// AfterTime and AfterID are those of the previous page's last token.
	AfterTime time.Time
	AfterID   string
	Limit     int
}

// Tokens returns matching tokens, oldest first.
func (s *Store) Tokens(ctx context.Context, f TokenFilter) ([]*sluicev1.Token, error) {
	now, err := s.Now(ctx)
	if err != nil {
		return nil, err
	}
	args := params{now.UnixMicro(), f.IncludeExpired, f.AfterTime.UnixMicro(), f.AfterID, f.Limit}
	where := `WHERE ($2 OR ` + valid + `) AND (created_at, id) > ($3, $4)`
	if f.Role != sluicev1.Role_ROLE_UNSPECIFIED {
		where += ` AND role = ` + args.add(int32(f.Role))
	}
	if f.Cluster != "" {
		where += ` AND id IN (SELECT token FROM token_clusters WHERE cluster = ` + args.add(f.Cluster) + `)`
	}
	if len(f.Within) > 0 {
		within := s.set(&args, f.Within)
		where += ` AND id IN (SELECT token FROM token_clusters WHERE cluster IN ` + within + `)
			AND NOT EXISTS (SELECT 1 FROM token_clusters WHERE token = tokens.id AND cluster NOT IN ` + within + `)`
	}
	return all(ctx, s.engine, scanToken, selectTokens+where+` ORDER BY created_at, id LIMIT $5`, args...)
}

// CreateToken stores t, and sets its times. A ttl of zero never runs out.
func (s *Store) CreateToken(ctx context.Context, t *sluicev1.Token, hash Hash, ttl time.Duration) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		// The locks keep a token from slipping past the deletion of its cluster.
		for _, cluster := range t.GetClusters() {
			if _, err := s.lockCluster(ctx, db, cluster); err != nil {
				return err
			}
		}
		now, err := now(ctx, db)
		if err != nil {
			return err
		}
		return insertToken(ctx, db, t, hash, now, ttl)
	})
}

func insertToken(ctx context.Context, db session, t *sluicev1.Token, hash Hash, now time.Time, ttl time.Duration) error {
	t.CreateTime = timestamppb.New(now)
	if ttl > 0 {
		t.ExpireTime = timestamppb.New(now.Add(ttl).Truncate(time.Microsecond))
	}
	err := db.exec(ctx, `
		INSERT INTO tokens (id, hash, name, role, cluster_uid, created_by, created_at, ttl, expires_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		t.GetId(), hash[:], t.GetName(), int32(t.GetRole()), t.GetClusterUid(), t.GetCreatedBy(), now.UnixMicro(), ttl.Microseconds(), stampMicros(t.GetExpireTime()))
	for _, cluster := range t.GetClusters() {
		if err == nil {
			err = db.exec(ctx, `INSERT INTO token_clusters (token, cluster) VALUES ($1, $2)`, t.GetId(), cluster)
		}
	}
	return err
}

// RotateToken stores successor, which brings its id and creator, with all else taken from
// the old token. It returns the old token, which now ends within the overlap.
func (s *Store) RotateToken(ctx context.Context, id string, successor *sluicev1.Token, hash Hash, overlap time.Duration) (old *sluicev1.Token, err error) {
	err = s.transact(ctx, func(ctx context.Context, db session) error {
		if old, err = token(ctx, db, id); err != nil {
			return err
		}
		if len(old.GetClusters()) == 1 {
			// As in CreateToken. If the cluster is gone, the token has been revoked.
			if _, err := s.lockCluster(ctx, db, old.GetClusters()[0]); err != nil && !queue.Refused(err, queue.NotFound) {
				return err
			}
		}
		now, err := now(ctx, db)
		if err != nil {
			return err
		}
		var ttl int64
		var expires sql.NullInt64
		found, err := one(ctx, db, []any{&ttl, &expires, &old.ClusterUid}, `
			UPDATE tokens SET expires_at = CASE WHEN expires_at < $3 THEN expires_at ELSE $3 END
			WHERE `+valid+` AND id = $2 RETURNING ttl, expires_at, cluster_uid`, now.UnixMicro(), id, now.Add(overlap).UnixMicro())
		if err != nil {
			return err
		}
		if !found {
			return queue.Refuse(queue.Conflict, "token %q has expired or was revoked; create a new one", id)
		}
		old.ExpireTime = stamp(expires)
		successor.Name, successor.Role, successor.Clusters, successor.ClusterUid = old.GetName(), old.GetRole(), old.GetClusters(), old.GetClusterUid()
		return insertToken(ctx, db, successor, hash, now, time.Duration(ttl)*time.Microsecond)
	})
	return old, err
}

// RevokeToken ends a token now, unless it has ended, and returns it.
func (s *Store) RevokeToken(ctx context.Context, id string) (t *sluicev1.Token, err error) {
	err = s.transact(ctx, func(ctx context.Context, db session) error {
		now, err := now(ctx, db)
		if err != nil {
			return err
		}
		if err := db.exec(ctx, revoke+` AND id = $2`, now.UnixMicro(), id); err != nil {
			return err
		}
		t, err = token(ctx, db, id)
		return err
	})
	return t, err
}

// BindToken ties an agent token of the cluster to a cluster UID. It refuses if any of the cluster's
// valid tokens is tied to another, so a fresh token in the wrong cluster is caught too.
func (s *Store) BindToken(ctx context.Context, id, cluster, uid string) error {
	return s.withCluster(ctx, cluster, func(ctx context.Context, tx *clusterTx) error {
		var other string
		taken, err := one(ctx, tx.session, []any{&other}, `
			SELECT id FROM tokens
			WHERE `+valid+` AND id IN (SELECT token FROM token_clusters WHERE cluster = $2) AND cluster_uid NOT IN ('', $3)`,
			tx.now.UnixMicro(), cluster, uid)
		if err != nil {
			return err
		}
		if taken {
			return queue.Refuse(queue.Denied, "cluster_uid: %q is not the Kubernetes cluster that first used a token of %q; "+
				"if that cluster was rebuilt, revoke token %s and use a new one", uid, cluster, other)
		}
		return tx.session.exec(ctx, `UPDATE tokens SET cluster_uid = $2 WHERE id = $1 AND cluster_uid = '' AND $2 <> ''`, id, uid)
	})
}
