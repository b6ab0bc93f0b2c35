-- +goose Up
-- Earlier replicas may still be running, so this gives up on its locks as the migrations before it do, and takes them in their order.
SET LOCAL lock_timeout = '5s';
LOCK TABLE rollouts, clusters, actions, agents;

-- Labels are stored as ",key=value,key=value,", or as '' if there are none.
ALTER TABLE clusters ADD COLUMN labels TEXT NOT NULL DEFAULT '';
ALTER TABLE actions ADD COLUMN labels TEXT NOT NULL DEFAULT '';
-- An encoded Action that has only its timeline.
ALTER TABLE actions ADD COLUMN timeline BYTEA;
-- Since when it has waited for something in the cluster, and the same again once that has lasted long enough to call it stuck.
ALTER TABLE actions ADD COLUMN waiting_since BIGINT;
ALTER TABLE actions ADD COLUMN stuck_at BIGINT;

-- The expressions keep queries of one cluster from using these.
CREATE INDEX actions_by_age ON actions ((state * 1), created_at, id) WHERE priority < 2;
CREATE INDEX actions_stuck ON actions ((created_at * 1), id) WHERE stuck_at IS NOT NULL AND state + 0 <= 2;
CREATE INDEX actions_passing_pause ON actions ((cluster || '!'), position)
    WHERE state + 0 = 1 AND (started_at IS NOT NULL OR kind = 'uncordon' OR priority = 1);
CREATE INDEX agents_by_last_seen ON agents (seen_at);
CREATE INDEX rollouts_by_state ON rollouts (state, created_at, id);

-- One row for each "key=value" of an action, to find it by.
CREATE TABLE action_labels (
    label      TEXT   COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    action     TEXT   COLLATE "C" NOT NULL REFERENCES actions ON DELETE CASCADE,
    PRIMARY KEY (label, created_at, action)
);

CREATE INDEX action_labels_by_action ON action_labels (action);

-- The cluster '' is the whole fleet. A cluster's own row comes first, and one that is not paused exempts it from the fleet's.
CREATE TABLE pauses (
    cluster    TEXT    COLLATE "C" NOT NULL PRIMARY KEY,
    paused     BOOLEAN NOT NULL,
    created_by TEXT    NOT NULL,
    created_at BIGINT  NOT NULL,
    reason     TEXT    NOT NULL
);

-- A cluster's pause or exemption does not pass to a later cluster of that name, even if a replica of an earlier release removes it.
-- +goose StatementBegin
CREATE FUNCTION end_pause() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pauses WHERE cluster = old.name;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER end_pause AFTER DELETE ON clusters FOR EACH ROW EXECUTE FUNCTION end_pause();

-- During a pause an uncordon may go ahead of its line, so the next action may be an earlier one.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION leave_line() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    behind  BIGINT = CASE WHEN old.kind = 'uncordon' THEN 0 ELSE old.position END;
    next_id TEXT;
BEGIN
    SELECT id INTO next_id FROM actions
    WHERE cluster || '/' || node = old.cluster || '/' || old.node AND state <= 2 AND position > behind ORDER BY position LIMIT 1;
    IF FOUND THEN
        UPDATE actions SET blocked = FALSE WHERE id = next_id;
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- The journal puts all clusters' revisions in one order. Each entry is a span of one cluster's revisions.
CREATE TABLE journal (
    entry          BIGINT NOT NULL PRIMARY KEY,
    cluster        TEXT   COLLATE "C" NOT NULL,
    after_revision BIGINT NOT NULL,
    up_to_revision BIGINT NOT NULL,
    written_at     BIGINT NOT NULL
);

-- Its one row is locked to write to the journal.
CREATE TABLE journal_bounds (
    id     INTEGER NOT NULL PRIMARY KEY,
    pruned BIGINT  NOT NULL,
    latest BIGINT  NOT NULL
);

INSERT INTO journal_bounds VALUES (1, 0, 0);

-- How far the journal has got with each cluster. The time tells a cluster from an earlier one of the same name.
CREATE TABLE journal_heads (
    cluster            TEXT   COLLATE "C" NOT NULL PRIMARY KEY,
    cluster_created_at BIGINT NOT NULL,
    up_to_revision     BIGINT NOT NULL
);

INSERT INTO journal_heads SELECT name, created_at, revision FROM clusters;
