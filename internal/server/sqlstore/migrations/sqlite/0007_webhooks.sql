-- +goose Up
CREATE TABLE webhooks (
    id           TEXT    NOT NULL PRIMARY KEY,
    position     INTEGER NOT NULL UNIQUE,
    url          TEXT    NOT NULL,
    secret       TEXT    NOT NULL,
    -- These two are lists with spaces in between. No clusters means all.
    event_types  TEXT    NOT NULL,
    clusters     TEXT    NOT NULL,
    created_by   TEXT    NOT NULL,
    created_at   INTEGER NOT NULL,
    lease_token  TEXT    NOT NULL DEFAULT '',
    -- When its lease ends, or its pause after a failure.
    free_at      INTEGER NOT NULL DEFAULT 0,
    failures     INTEGER NOT NULL DEFAULT 0,
    succeeded_at INTEGER,
    last_error   TEXT    NOT NULL DEFAULT '',
    dropped      INTEGER NOT NULL DEFAULT 0
) STRICT;

-- Where the triggers find a cluster's webhooks. The cluster '' stands for all, and a webhook without rows here gets nothing.
CREATE TABLE webhook_clusters (
    cluster TEXT NOT NULL,
    webhook TEXT NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    PRIMARY KEY (cluster, webhook)
) STRICT, WITHOUT ROWID;

CREATE INDEX clusters_by_webhook ON webhook_clusters (webhook);

-- The outbox. It refers to no other table, so that removing a webhook is quick however many events it has.
-- Each event has a copy of its subject, which may change or go before it is sent.
CREATE TABLE webhook_events (
    webhook          TEXT    NOT NULL,
    happened_at      INTEGER NOT NULL,
    event_id         TEXT    NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    type             TEXT    NOT NULL,
    refusals         INTEGER NOT NULL DEFAULT 0,
    -- 0 until it has been tried.
    retry_at         INTEGER NOT NULL DEFAULT 0,
    -- As in rollouts.
    header           BLOB,
    -- As in actions.
    id               TEXT    NOT NULL DEFAULT '',
    cluster          TEXT    NOT NULL DEFAULT '',
    revision         INTEGER NOT NULL DEFAULT 0,
    created_by       TEXT    NOT NULL DEFAULT '',
    cancel_requested INTEGER NOT NULL DEFAULT FALSE,
    attempts         INTEGER NOT NULL DEFAULT 0,
    labels           TEXT    NOT NULL DEFAULT '',
    created_at       INTEGER,
    expires_at       INTEGER,
    started_at       INTEGER,
    finished_at      INTEGER,
    stuck_at         INTEGER,
    spec             BLOB,
    status           BLOB,
    timeline         BLOB,
    PRIMARY KEY (webhook, happened_at, event_id)
) STRICT;

-- The expression keeps a planner from mistaking this index for the primary key, or the reverse.
CREATE INDEX webhook_events_due ON webhook_events (webhook || '', retry_at, happened_at);

-- Triggers write the events, so that no way to end an action is missed. They use SQLite's
-- own clock, because a program other than the server that opens the file has no now_micros.
-- +goose StatementBegin
CREATE TRIGGER announce_action AFTER UPDATE OF state, stuck_at ON actions
WHEN new.priority < 2 AND (new.state > 2 OR old.stuck_at IS NULL AND new.stuck_at IS NOT NULL) AND EXISTS (SELECT 1 FROM webhook_clusters)
BEGIN
    INSERT INTO webhook_events (webhook, happened_at, type, id, cluster, revision, created_by, cancel_requested, attempts, labels,
        created_at, expires_at, started_at, finished_at, stuck_at, spec, status, timeline)
    SELECT webhook, coalesce(new.finished_at, CAST(unixepoch('subsec') * 1000 AS INTEGER) * 1000),
        iif(new.state > 2, 'action.finished', 'action.stuck') AS event_type, new.id, new.cluster, new.revision, new.created_by, new.cancel_requested,
        new.attempts, new.labels, new.created_at, new.expires_at, new.started_at, new.finished_at, new.stuck_at, new.spec, new.status, new.timeline
    FROM webhook_clusters JOIN webhooks ON id = webhook
    WHERE cluster IN ('', new.cluster) AND instr(event_types, event_type);
END;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE TRIGGER announce_rollout AFTER UPDATE OF state ON rollouts WHEN new.state <> old.state AND (new.state = 2 OR new.state > 3)
BEGIN
    INSERT INTO webhook_events (webhook, happened_at, type, header)
    SELECT webhook, coalesce(new.finished_at, CAST(unixepoch('subsec') * 1000 AS INTEGER) * 1000),
        iif(new.state > 3, 'rollout.finished', 'rollout.paused') AS event_type, new.header
    FROM webhook_clusters AS covered JOIN webhooks ON id = webhook
    WHERE cluster IN ('', new.first_cluster) AND instr(event_types, event_type) AND (cluster = '' OR NOT EXISTS (
        SELECT 1 FROM rollout_clusters WHERE rollout = new.id AND cluster NOT IN (SELECT cluster FROM webhook_clusters WHERE webhook = covered.webhook)));
END;
-- +goose StatementEnd

-- Like a token, a webhook ends with the only cluster that it names, and does not pass to a later cluster of that name.
-- +goose StatementBegin
CREATE TRIGGER end_webhooks AFTER DELETE ON clusters
BEGIN
    DELETE FROM webhook_clusters WHERE cluster = old.name AND (SELECT clusters FROM webhooks WHERE id = webhook) = old.name;
END;
-- +goose StatementEnd
