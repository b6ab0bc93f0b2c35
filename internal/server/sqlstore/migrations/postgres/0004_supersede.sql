-- +goose Up
-- Earlier replicas may still be running, so this takes its locks as the migrations before it do.
SET LOCAL lock_timeout = '5s';
LOCK TABLE clusters, actions, agents;

-- An action that supersedes keeps its place in its node's line, so that later ones wait for it. But it is
-- delivered even while it is blocked, and so runs beside the head of that line.
ALTER TABLE actions ADD COLUMN supersedes BOOLEAN NOT NULL DEFAULT FALSE;

DROP INDEX one_lease_per_node;
CREATE UNIQUE INDEX one_lease_per_node ON actions (cluster, node) WHERE state = 2 AND NOT supersedes;
CREATE INDEX actions_superseding ON actions ((cluster || ''), position) WHERE state = 1 AND supersedes AND lapses < 2;

-- An encoded PolicyState. NULL if the agent reported none.
ALTER TABLE agents ADD COLUMN policy_state BYTEA;
