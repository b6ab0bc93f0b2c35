-- +goose Up
-- Times are microseconds since 1970. States and roles are the API's enum numbers.

CREATE TABLE clusters (
    name            TEXT    NOT NULL PRIMARY KEY,
    created_at      INTEGER NOT NULL,
    revision        INTEGER NOT NULL DEFAULT 1,
    pruned_revision INTEGER NOT NULL DEFAULT 0 CHECK (pruned_revision <= revision),
    unfinished      INTEGER NOT NULL DEFAULT 0 CHECK (unfinished >= 0)
) STRICT, WITHOUT ROWID;

CREATE TABLE agents (
    cluster     TEXT    NOT NULL PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    cluster_uid TEXT    NOT NULL,
    id          TEXT    NOT NULL,
    version     TEXT    NOT NULL,
    seen_at     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE actions (
    id                TEXT    NOT NULL PRIMARY KEY,
    cluster           TEXT    NOT NULL REFERENCES clusters ON DELETE CASCADE,
    position          INTEGER NOT NULL,
    request_id        TEXT    NOT NULL,
    node              TEXT    NOT NULL,
    kind              TEXT    NOT NULL,
    dry_run           INTEGER NOT NULL,
    created_by        TEXT    NOT NULL,
    created_at        INTEGER NOT NULL,
    expires_at        INTEGER NOT NULL,
    revision          INTEGER NOT NULL,
    state             INTEGER NOT NULL CHECK (state BETWEEN 1 AND 7),
    safe_to_power_off INTEGER NOT NULL DEFAULT FALSE,
    cancel_requested  INTEGER NOT NULL DEFAULT FALSE,
    attempts          INTEGER NOT NULL DEFAULT 0,
    lapses            INTEGER NOT NULL DEFAULT 0,
    lease_token       TEXT    NOT NULL DEFAULT '',
    sequence          INTEGER NOT NULL DEFAULT 0,
    deadline          INTEGER,
    due_at            INTEGER,
    started_at        INTEGER,
    finished_at       INTEGER,
    spec              BLOB    NOT NULL,
    status            BLOB    NOT NULL,
    CONSTRAINT final_means_finished CHECK ((state > 2) = (finished_at IS NOT NULL)),
    CONSTRAINT unfinished_comes_due CHECK ((state <= 2) = (due_at IS NOT NULL)),
    CONSTRAINT running_is_leased CHECK (state <> 2 OR (lease_token <> '' AND deadline IS NOT NULL)),
    CONSTRAINT started_never_expires CHECK (state <> 7 OR started_at IS NULL),
    CONSTRAINT safe_only_after_real_success
        CHECK (NOT safe_to_power_off OR (state = 3 AND NOT dry_run AND kind IN ('drain', 'delete')))
) STRICT;

CREATE UNIQUE INDEX one_lease_per_node ON actions (cluster, node) WHERE state = 2;
CREATE UNIQUE INDEX actions_by_request ON actions (cluster, request_id) WHERE request_id <> '';
CREATE UNIQUE INDEX actions_by_position ON actions (cluster, position);
CREATE UNIQUE INDEX actions_by_revision ON actions (cluster, revision);
CREATE INDEX actions_by_node ON actions (cluster, node, position);
CREATE INDEX actions_by_state ON actions (cluster, state, position);
CREATE INDEX actions_unfinished ON actions (cluster, node, position) WHERE state <= 2;
CREATE INDEX actions_due ON actions (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX actions_finished ON actions (finished_at) WHERE finished_at IS NOT NULL;

-- +goose StatementBegin
CREATE TRIGGER final_never_changes BEFORE UPDATE ON actions WHEN old.state > 2
BEGIN
    SELECT RAISE(ABORT, 'final_never_changes');
END;
-- +goose StatementEnd

CREATE TABLE tokens (
    id          TEXT    NOT NULL PRIMARY KEY,
    hash        BLOB    NOT NULL UNIQUE CHECK (length(hash) = 32),
    name        TEXT    NOT NULL,
    role        INTEGER NOT NULL CHECK (role BETWEEN 1 AND 4),
    cluster_uid TEXT    NOT NULL,
    created_by  TEXT    NOT NULL,
    created_at  INTEGER NOT NULL,
    ttl         INTEGER NOT NULL,
    expires_at  INTEGER,
    revoked     INTEGER NOT NULL DEFAULT FALSE,
    CONSTRAINT revoked_has_expired CHECK (NOT revoked OR expires_at IS NOT NULL)
) STRICT;

CREATE INDEX tokens_by_age ON tokens (created_at, id);
CREATE INDEX tokens_by_expiry ON tokens (expires_at) WHERE expires_at IS NOT NULL;

-- No reference to clusters: a token without rows here covers every cluster, so they must outlive theirs.
CREATE TABLE token_clusters (
    token   TEXT NOT NULL REFERENCES tokens ON DELETE CASCADE,
    cluster TEXT NOT NULL,
    PRIMARY KEY (token, cluster)
) STRICT, WITHOUT ROWID;

CREATE INDEX tokens_by_cluster ON token_clusters (cluster);
