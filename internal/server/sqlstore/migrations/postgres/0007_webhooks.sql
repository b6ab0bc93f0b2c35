-- +goose Up
-- Earlier replicas may still be running, so this gives up on its locks as the migrations before it do. They create a
-- rollout before they lock its clusters. This mode lets them go on reading.
SET LOCAL lock_timeout = '5s';
LOCK TABLE rollouts, clusters, actions IN EXCLUSIVE MODE;

CREATE TABLE webhooks (
    id           TEXT    COLLATE "C" NOT NULL PRIMARY KEY,
    position     BIGINT  NOT NULL UNIQUE,
    url          TEXT    NOT NULL,
    secret       TEXT    NOT NULL,
    -- These two are lists with spaces in between. No clusters means all.
    event_types  TEXT    NOT NULL,
    clusters     TEXT    NOT NULL,
    created_by   TEXT    NOT NULL,
    created_at   BIGINT  NOT NULL,
    lease_token  TEXT    NOT NULL DEFAULT '',
    -- When its lease ends, or its pause after a failure.
    free_at      BIGINT  NOT NULL DEFAULT 0,
    failures     INTEGER NOT NULL DEFAULT 0,
    succeeded_at BIGINT,
    last_error   TEXT    NOT NULL DEFAULT '',
    dropped      BIGINT  NOT NULL DEFAULT 0
);

-- Where the triggers find a cluster's webhooks. The cluster '' stands for all, and a webhook without rows here gets nothing.
CREATE TABLE webhook_clusters (
    cluster TEXT COLLATE "C" NOT NULL,
    webhook TEXT COLLATE "C" NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    PRIMARY KEY (cluster, webhook)
);

CREATE INDEX clusters_by_webhook ON webhook_clusters (webhook);

-- The outbox. It refers to no other table, so that writing an event waits for no lock and cannot fail,
-- even while its webhook is being removed. Each event has a copy of its subject, which may change or go before it is sent.
CREATE TABLE webhook_events (
    webhook          TEXT    COLLATE "C" NOT NULL,
    happened_at      BIGINT  NOT NULL,
    event_id         TEXT    COLLATE "C" NOT NULL DEFAULT replace(gen_random_uuid()::text, '-', ''),
    type             TEXT    NOT NULL,
    refusals         INTEGER NOT NULL DEFAULT 0,
    -- 0 until it has been tried.
    retry_at         BIGINT  NOT NULL DEFAULT 0,
    -- As in rollouts.
    header           BYTEA,
    -- As in actions.
    id               TEXT    NOT NULL DEFAULT '',
    cluster          TEXT    NOT NULL DEFAULT '',
    revision         BIGINT  NOT NULL DEFAULT 0,
    created_by       TEXT    NOT NULL DEFAULT '',
    cancel_requested BOOLEAN NOT NULL DEFAULT FALSE,
    attempts         INTEGER NOT NULL DEFAULT 0,
    labels           TEXT    NOT NULL DEFAULT '',
    created_at       BIGINT,
    expires_at       BIGINT,
    started_at       BIGINT,
    finished_at      BIGINT,
    stuck_at         BIGINT,
    spec             BYTEA,
    status           BYTEA,
    timeline         BYTEA,
    PRIMARY KEY (webhook, happened_at, event_id)
);

-- The expression keeps a planner from mistaking this index for the primary key, or the reverse.
CREATE INDEX webhook_events_due ON webhook_events ((webhook || ''), retry_at, happened_at);

-- Triggers write the events, so that no way to end an action is missed, not even on a replica of an earlier release.
-- +goose StatementBegin
CREATE FUNCTION announce_action() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    event_type TEXT = CASE WHEN new.state > 2 THEN 'action.finished' ELSE 'action.stuck' END;
BEGIN
    -- This costs much less than an INSERT that finds nothing to insert.
    IF EXISTS (SELECT FROM webhook_clusters WHERE cluster IN ('', new.cluster)) THEN
        INSERT INTO webhook_events (webhook, happened_at, type, id, cluster, revision, created_by, cancel_requested, attempts, labels,
            created_at, expires_at, started_at, finished_at, stuck_at, spec, status, timeline)
        SELECT webhook, coalesce(new.finished_at, now_micros()), event_type, new.id, new.cluster, new.revision, new.created_by, new.cancel_requested,
            new.attempts, new.labels, new.created_at, new.expires_at, new.started_at, new.finished_at, new.stuck_at, new.spec, new.status, new.timeline
        FROM webhook_clusters JOIN webhooks ON id = webhook
        WHERE cluster IN ('', new.cluster) AND event_types LIKE '%' || event_type || '%';
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER announce_action AFTER UPDATE OF state, stuck_at ON actions
    FOR EACH ROW WHEN (new.priority < 2 AND (new.state > 2 OR old.stuck_at IS NULL AND new.stuck_at IS NOT NULL))
    EXECUTE FUNCTION announce_action();

-- +goose StatementBegin
CREATE FUNCTION announce_rollout() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    event_type TEXT = CASE WHEN new.state > 3 THEN 'rollout.finished' ELSE 'rollout.paused' END;
BEGIN
    INSERT INTO webhook_events (webhook, happened_at, type, header)
    SELECT webhook, coalesce(new.finished_at, now_micros()), event_type, new.header
    FROM webhook_clusters AS covered JOIN webhooks ON id = webhook
    WHERE cluster IN ('', new.first_cluster) AND event_types LIKE '%' || event_type || '%' AND (cluster = '' OR NOT EXISTS (
        SELECT FROM rollout_clusters WHERE rollout = new.id AND cluster NOT IN (SELECT cluster FROM webhook_clusters WHERE webhook = covered.webhook)));
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER announce_rollout AFTER UPDATE OF state ON rollouts
    FOR EACH ROW WHEN (new.state <> old.state AND (new.state = 2 OR new.state > 3)) EXECUTE FUNCTION announce_rollout();

-- Like a token, a webhook ends with the only cluster that it names, and does not pass to a later cluster of that name.
-- +goose StatementBegin
CREATE FUNCTION end_webhooks() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM webhook_clusters WHERE cluster = old.name AND (SELECT clusters FROM webhooks WHERE id = webhook) = old.name;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER end_webhooks AFTER DELETE ON clusters FOR EACH ROW EXECUTE FUNCTION end_webhooks();
