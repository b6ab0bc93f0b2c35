-- +goose Up
-- Earlier replicas may still be running, so this takes its locks as the migration before it does.
SET LOCAL lock_timeout = '5s';
LOCK TABLE clusters, actions;

-- 0: it changes the cluster. 1: it only reads. 2: it is a query, which no list or watch shows.
ALTER TABLE actions ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;

CREATE INDEX actions_read_only ON actions ((cluster || ''), priority DESC, position) WHERE state = 1 AND priority > 0 AND lapses < 2;

-- actions.node is the line that an action waits in. This has the nodes of those whose line is not their node's.
CREATE TABLE action_nodes (
    cluster  TEXT   COLLATE "C" NOT NULL,
    node     TEXT   COLLATE "C" NOT NULL,
    position BIGINT NOT NULL,
    id       TEXT   COLLATE "C" NOT NULL REFERENCES actions ON DELETE CASCADE,
    PRIMARY KEY (cluster, node, position)
);

CREATE INDEX action_nodes_by_action ON action_nodes (id);
