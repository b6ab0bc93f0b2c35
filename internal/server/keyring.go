package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// secretPrefix lets people and secret scanners recognise a token.
	secretPrefix       = "sluice_"
	secretBytes        = 32
	minAdminTokenBytes = 16
	// maxLookups keeps a flood of wrong tokens from taking the database from known ones.
	maxLookups = 2
	// sweepOverlap covers a revocation that commits, or a look-up that returns, later than its time stamp.
	sweepOverlap = 2 * time.Minute
)

var (
	errNoToken  = status.Error(codes.Unauthenticated, `no token: send the header "authorization: Bearer TOKEN"`)
	errBadToken = status.Error(codes.Unauthenticated, "the token is unknown, expired or revoked")
	errStopping = status.Error(codes.Unavailable, "the server is stopping")
)

// keyring knows the tokens in use on this replica, so that only a token's first
// call reads the database. Once a second it asks which tokens have ended.
type keyring struct {
	store       *sqlstore.Store
	log         logrus.FieldLogger
	lookups     *semaphore.Weighted
	requestRate rate.Limit
	maxOpen     int
	// dev, if set, is who everyone is.
	dev *caller

	adminFile    string
	adminProblem string

	mu       sync.RWMutex
	callers  map[sqlstore.Hash]*caller
	hashes   map[string]sqlstore.Hash // By token id; the admin file's is "".
	sweptTo  time.Time
	stopping bool
}

func newKeyring(ctx context.Context, store *sqlstore.Store, o Options) (*keyring, error) {
	k := &keyring{
		store:       store,
		log:         o.Log,
		lookups:     semaphore.NewWeighted(maxLookups),
		requestRate: rate.Limit(cmp.Or(o.MaxRequestRate, DefaultMaxRequestRate)),
		maxOpen:     cmp.Or(o.MaxOpenCalls, DefaultMaxOpenCalls),
		adminFile:   o.AdminTokenFile,
		callers:     map[sqlstore.Hash]*caller{},
		hashes:      map[string]sqlstore.Hash{},
	}
	var err error
	if k.sweptTo, err = store.Now(ctx); err != nil {
		return nil, err
	}
	switch {
	case o.Dev:
		k.dev = newCaller(&sluicev1.Token{Name: "dev", Role: sluicev1.Role_ROLE_ADMIN}, rate.Inf, math.MaxInt)
		k.callers[sqlstore.Hash{}] = k.dev
		return k, nil
	case o.AdminTokenFile != "":
		return k, k.readAdminFile()
	}
	admins, err := store.Tokens(ctx, sqlstore.TokenFilter{Role: sluicev1.Role_ROLE_ADMIN, Limit: 1})
	if err == nil && len(admins) == 0 {
		err = errors.New("the database has no valid admin token: give one with --admin-token-file")
	}
	return k, err
}

func newSecret() (string, sqlstore.Hash) {
	secret := secretPrefix + randomHex(secretBytes)
	return secret, sha256.Sum256([]byte(secret))
}

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	_, _ = rand.Read(random) // It never fails.
	return hex.EncodeToString(random)
}

func (k *keyring) identify(ctx context.Context) (*caller, error) {
	if k.dev != nil {
		return k.dev, nil
	}
	headers := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(headers) != 1 {
		return nil, errNoToken
	}
	scheme, secret, _ := strings.Cut(headers[0], " ")
	secret = strings.TrimSpace(secret)
	if !strings.EqualFold(scheme, "Bearer") || secret == "" {
		return nil, errNoToken
	}
	// Only hashes are ever compared, so the time taken says nothing about a secret.
	hash := sha256.Sum256([]byte(secret))
	k.mu.RLock()
	known := k.callers[hash]
	k.mu.RUnlock()
	switch {
	case known != nil:
		return known, nil
	case len(secret) != len(secretPrefix)+2*secretBytes || !strings.HasPrefix(secret, secretPrefix):
		return nil, errBadToken
	}
	return k.lookUp(ctx, hash)
}

func (k *keyring) lookUp(ctx context.Context, hash sqlstore.Hash) (*caller, error) {
	if err := k.lookups.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer k.lookups.Release(1)
	token, err := k.store.TokenByHash(ctx, hash)
	if queue.Refused(err, queue.NotFound) {
		return nil, errBadToken
	} else if err != nil {
		return nil, err
	}
	return k.add(hash, token), nil
}

func (k *keyring) add(hash sqlstore.Hash, token *sluicev1.Token) *caller {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.callers[hash] == nil {
		k.callers[hash], k.hashes[token.GetId()] = newCaller(token, k.requestRate, k.maxOpen), hash
	}
	if k.stopping {
		k.callers[hash].end(errStopping)
	}
	return k.callers[hash]
}

// remove forgets tokens, and ends their calls.
func (k *keyring) remove(ids ...string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range ids {
		if hash, known := k.hashes[id]; known {
			k.callers[hash].end(errBadToken)
			delete(k.callers, hash)
			delete(k.hashes, id)
		}
	}
}

// sweep removes the tokens that have expired or were revoked, on any replica.
func (k *keyring) sweep(ctx context.Context) error {
	k.mu.RLock()
	from := k.sweptTo.Add(-sweepOverlap)
	k.mu.RUnlock()
	now, err := k.store.Now(ctx)
	if err != nil {
		return err
	}
	ended, err := k.store.TokensEnded(ctx, from, now)
	if err != nil {
		return err
	}
	k.remove(ended...)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sweptTo = now
	return nil
}

func (k *keyring) readAdminFile() error {
	content, err := os.ReadFile(k.adminFile)
	if err != nil {
		return fmt.Errorf("admin token: %w", err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	if len(secret) < minAdminTokenBytes || strings.ContainsFunc(secret, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("admin token: %s must hold one word of at least %d printable ASCII characters, as from `openssl rand -hex 32`",
			k.adminFile, minAdminTokenBytes)
	}
	hash := sha256.Sum256([]byte(secret))
	k.mu.RLock()
	same := k.hashes[""] == hash
	k.mu.RUnlock()
	if !same {
		k.remove("")
		k.add(hash, &sluicev1.Token{Name: "admin-token-file", Role: sluicev1.Role_ROLE_ADMIN})
	}
	return nil
}

// rereadAdminFile keeps the last good token if the file has gone bad, and says so once.
func (k *keyring) rereadAdminFile() {
	if k.adminFile == "" {
		return
	}
	err := k.readAdminFile()
	if err != nil && err.Error() != k.adminProblem {
		k.log.WithError(err).Error("Cannot reload the admin token; keeping the last good one")
	}
	k.adminProblem = fmt.Sprint(err)
}

// close ends every call, present and future.
func (k *keyring) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopping = true
	for _, c := range k.callers {
		c.end(errStopping)
	}
}

func (k *keyring) closed() bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.stopping
}
