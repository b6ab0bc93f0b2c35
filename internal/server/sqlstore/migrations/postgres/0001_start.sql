-- +goose Up
-- Times are microseconds since 1970. States and roles are the API's enum numbers.
-- Names sort by their bytes, as in SQLite, whatever the database's locale.

CREATE FUNCTION now_micros() RETURNS BIGINT LANGUAGE sql
    AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

CREATE TABLE clusters (
    name            TEXT    COLLATE "C" NOT NULL PRIMARY KEY,
    created_at      BIGINT  NOT NULL,
    revision        BIGINT  NOT NULL DEFAULT 1,
    pruned_revision BIGINT  NOT NULL DEFAULT 0 CHECK (pruned_revision <= revision),
    unfinished      INTEGER NOT NULL DEFAULT 0 CHECK (unfinished >= 0)
);

CREATE TABLE agents (
    cluster     TEXT    COLLATE "C" NOT NULL PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    cluster_uid TEXT    NOT NULL,
    id          TEXT    COLLATE "C" NOT NULL,
    version     TEXT    NOT NULL,
    seen_at     BIGINT  NOT NULL
);

CREATE TABLE actions (
    id                TEXT    COLLATE "C" NOT NULL PRIMARY KEY,
    cluster           TEXT    COLLATE "C" NOT NULL REFERENCES clusters ON DELETE CASCADE,
    position          BIGINT  NOT NULL,
    request_id        TEXT    COLLATE "C" NOT NULL,
    node              TEXT    COLLATE "C" NOT NULL,
    kind              TEXT    NOT NULL,
    dry_run           BOOLEAN NOT NULL,
    created_by        TEXT    NOT NULL,
    created_at        BIGINT  NOT NULL,
    expires_at        BIGINT  NOT NULL,
    revision          BIGINT  NOT NULL,
    state             INTEGER NOT NULL CHECK (state BETWEEN 1 AND 7),
    safe_to_power_off BOOLEAN NOT NULL DEFAULT FALSE,
    cancel_requested  BOOLEAN NOT NULL DEFAULT FALSE,
    attempts          INTEGER NOT NULL DEFAULT 0,
    lapses            INTEGER NOT NULL DEFAULT 0,
    lease_token       TEXT    NOT NULL DEFAULT '',
    sequence          INTEGER NOT NULL DEFAULT 0,
    deadline          BIGINT,
    due_at            BIGINT,
    started_at        BIGINT,
    finished_at       BIGINT,
    spec              BYTEA   NOT NULL,
    status            BYTEA   NOT NULL,
    CONSTRAINT final_means_finished CHECK ((state > 2) = (finished_at IS NOT NULL)),
    CONSTRAINT unfinished_comes_due CHECK ((state <= 2) = (due_at IS NOT NULL)),
    CONSTRAINT running_is_leased CHECK (state <> 2 OR (lease_token <> '' AND deadline IS NOT NULL)),
    CONSTRAINT started_never_expires CHECK (state <> 7 OR started_at IS NULL),
    CONSTRAINT safe_only_after_real_success
        CHECK (NOT safe_to_power_off OR (state = 3 AND NOT dry_run AND kind IN ('drain', 'delete')))
);

-- Each heartbeat leaves a dead row. By default they would pile up to a fifth of the whole history.
ALTER TABLE actions SET (autovacuum_vacuum_scale_factor = 0.02, autovacuum_analyze_scale_factor = 0.02);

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
CREATE FUNCTION final_never_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'final_never_changes';
END
$$;
-- +goose StatementEnd

CREATE TRIGGER final_never_changes BEFORE UPDATE ON actions
    FOR EACH ROW WHEN (old.state > 2) EXECUTE FUNCTION final_never_changes();

CREATE TABLE tokens (
    id          TEXT    COLLATE "C" NOT NULL PRIMARY KEY,
    hash        BYTEA   NOT NULL UNIQUE CHECK (length(hash) = 32),
    name        TEXT    COLLATE "C" NOT NULL,
    role        INTEGER NOT NULL CHECK (role BETWEEN 1 AND 4),
    cluster_uid TEXT    NOT NULL,
    created_by  TEXT    NOT NULL,
    created_at  BIGINT  NOT NULL,
    ttl         BIGINT  NOT NULL,
    expires_at  BIGINT,
    revoked     BOOLEAN NOT NULL DEFAULT FALSE,
    CONSTRAINT revoked_has_expired CHECK (NOT revoked OR expires_at IS NOT NULL)
);

CREATE INDEX tokens_by_age ON tokens (created_at, id);
CREATE INDEX tokens_by_expiry ON tokens (expires_at) WHERE expires_at IS NOT NULL;

-- No reference to clusters: a token without rows here covers every cluster, so they must outlive theirs.
CREATE TABLE token_clusters (
    token   TEXT COLLATE "C" NOT NULL REFERENCES tokens ON DELETE CASCADE,
    cluster TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (token, cluster)
);

CREATE INDEX tokens_by_cluster ON token_clusters (cluster);
