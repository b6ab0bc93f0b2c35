-- +goose Up
-- Replicas of schema 1 may still be running. While this waits for its locks, they wait behind it,
-- so it gives up well within a lease. It takes the locks in the same order as they do.
SET LOCAL lock_timeout = '5s';
LOCK TABLE clusters, actions;

ALTER TABLE clusters ADD COLUMN held_back_at BIGINT;
ALTER TABLE actions ADD COLUMN lasted BIGINT NOT NULL DEFAULT 0;
ALTER TABLE actions ADD COLUMN work_done BIGINT NOT NULL DEFAULT 0;
-- An action is blocked while an earlier one on its node is unfinished.
ALTER TABLE actions ADD COLUMN blocked BOOLEAN NOT NULL DEFAULT FALSE;

-- Each of these indexes starts with an expression, so that a query which uses that expression can use no other index.
DROP INDEX actions_unfinished;
CREATE INDEX actions_in_line ON actions ((cluster || '/' || node), position) WHERE state <= 2;

UPDATE actions SET blocked = TRUE WHERE id IN (
    SELECT id FROM (
        SELECT id, row_number() OVER (PARTITION BY cluster || '/' || node ORDER BY position) AS place FROM actions WHERE state <= 2
    ) AS line WHERE place > 1);

CREATE INDEX actions_claimable ON actions ((cluster || ''), position) WHERE state = 1 AND NOT blocked AND lapses < 2;
CREATE INDEX actions_suspect ON actions ((cluster || ''), state DESC, lapses DESC, position) WHERE state <= 2 AND lapses >= 2;

-- Triggers keep the column, so that it stays right when a replica of schema 1 writes. Every writer holds the cluster's lock.
-- +goose StatementBegin
CREATE FUNCTION join_line() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- From the end of the line, because finished actions leave dead index entries at its start.
    PERFORM FROM actions WHERE cluster || '/' || node = new.cluster || '/' || new.node AND state <= 2 ORDER BY position DESC LIMIT 1;
    new.blocked = FOUND;
    RETURN new;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER join_line BEFORE INSERT ON actions
    FOR EACH ROW WHEN (new.state <= 2) EXECUTE FUNCTION join_line();

-- +goose StatementBegin
CREATE FUNCTION leave_line() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    next_id TEXT;
BEGIN
    SELECT id INTO next_id FROM actions
    WHERE cluster || '/' || node = old.cluster || '/' || old.node AND state <= 2 AND position > old.position ORDER BY position LIMIT 1;
    IF FOUND THEN
        UPDATE actions SET blocked = FALSE WHERE id = next_id;
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER leave_line AFTER UPDATE OF state ON actions
    FOR EACH ROW WHEN (new.state > 2 AND NOT old.blocked) EXECUTE FUNCTION leave_line();

-- Each replica writes this row to learn whether writes go through.
CREATE TABLE write_probe (
    id         INTEGER NOT NULL PRIMARY KEY,
    written_at BIGINT  NOT NULL
);

INSERT INTO write_probe VALUES (1, 0);
