-- +goose Up
-- 0: it changes the cluster. 1: it only reads. 2: it is a query, which no list or watch shows.
ALTER TABLE actions ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;

CREATE INDEX actions_read_only ON actions (cluster || '', priority DESC, position) WHERE state = 1 AND priority > 0 AND lapses < 2;

-- actions.node is the line that an action waits in. This has the nodes of those whose line is not their node's.
CREATE TABLE action_nodes (
    cluster  TEXT    NOT NULL,
    node     TEXT    NOT NULL,
    position INTEGER NOT NULL,
    id       TEXT    NOT NULL REFERENCES actions ON DELETE CASCADE,
    PRIMARY KEY (cluster, node, position)
) STRICT, WITHOUT ROWID;

CREATE INDEX action_nodes_by_action ON action_nodes (id);
