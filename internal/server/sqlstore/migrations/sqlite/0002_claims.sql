-- +goose Up
ALTER TABLE clusters ADD COLUMN held_back_at INTEGER;
ALTER TABLE actions ADD COLUMN lasted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE actions ADD COLUMN work_done INTEGER NOT NULL DEFAULT 0;
-- An action is blocked while an earlier one on its node is unfinished. The triggers below keep it so.
ALTER TABLE actions ADD COLUMN blocked INTEGER NOT NULL DEFAULT FALSE;

-- Each of these indexes starts with an expression, so that a query which uses that expression can use no other index.
DROP INDEX actions_unfinished;
CREATE INDEX actions_in_line ON actions (cluster || '/' || node, position) WHERE state <= 2;

UPDATE actions SET blocked = TRUE WHERE id IN (
    SELECT id FROM (
        SELECT id, row_number() OVER (PARTITION BY cluster || '/' || node ORDER BY position) AS place FROM actions WHERE state <= 2
    ) WHERE place > 1);

CREATE INDEX actions_claimable ON actions (cluster || '', position) WHERE state = 1 AND NOT blocked AND lapses < 2;
CREATE INDEX actions_suspect ON actions (cluster || '', state DESC, lapses DESC, position) WHERE state <= 2 AND lapses >= 2;

-- +goose StatementBegin
CREATE TRIGGER join_line AFTER INSERT ON actions WHEN new.state <= 2 AND EXISTS (
    SELECT 1 FROM actions WHERE cluster || '/' || node = new.cluster || '/' || new.node AND state <= 2 AND position < new.position)
BEGIN
    UPDATE actions SET blocked = TRUE WHERE id = new.id;
END;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE TRIGGER leave_line AFTER UPDATE OF state ON actions WHEN new.state > 2 AND NOT old.blocked
BEGIN
    UPDATE actions SET blocked = FALSE WHERE id = (
        SELECT id FROM actions
        WHERE cluster || '/' || node = old.cluster || '/' || old.node AND state <= 2 AND position > old.position ORDER BY position LIMIT 1);
END;
-- +goose StatementEnd

-- The server writes this row to learn whether writes go through.
CREATE TABLE write_probe (
    id         INTEGER NOT NULL PRIMARY KEY,
    written_at INTEGER NOT NULL
) STRICT;

INSERT INTO write_probe VALUES (1, 0);
