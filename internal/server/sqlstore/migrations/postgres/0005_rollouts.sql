-- +goose Up
-- Earlier replicas may still be running. Nothing here refers to their tables, so it takes no lock that they need.

CREATE TABLE rollouts (
    id            TEXT    COLLATE "C" NOT NULL PRIMARY KEY,
    first_cluster TEXT    COLLATE "C" NOT NULL,
    request_id    TEXT    COLLATE "C" NOT NULL,
    created_at    BIGINT  NOT NULL,
    revision      BIGINT  NOT NULL,
    state         INTEGER NOT NULL CHECK (state BETWEEN 1 AND 6),
    failed_nodes  INTEGER NOT NULL,
    finished_at   BIGINT,
    -- An encoded Rollout, without its nodes.
    header        BYTEA   NOT NULL,
    CONSTRAINT final_means_finished CHECK ((state > 3) = (finished_at IS NOT NULL))
);

CREATE UNIQUE INDEX rollouts_by_request ON rollouts (first_cluster, request_id) WHERE request_id <> '';
CREATE INDEX rollouts_by_age ON rollouts (created_at, id);
CREATE INDEX rollouts_unfinished ON rollouts (id) WHERE finished_at IS NULL;
CREATE INDEX rollouts_finished ON rollouts (finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE rollout_nodes (
    rollout  TEXT    COLLATE "C" NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    position INTEGER NOT NULL,
    -- The rollout's revision that last changed this node.
    revision BIGINT  NOT NULL,
    -- An encoded RolloutNode.
    node     BYTEA   NOT NULL,
    PRIMARY KEY (rollout, position)
);

-- The expression keeps a planner from using this index to find one position, or the primary key to find revisions.
CREATE INDEX rollout_nodes_by_revision ON rollout_nodes ((rollout || ''), revision);

CREATE TABLE rollout_clusters (
    rollout TEXT COLLATE "C" NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    cluster TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (rollout, cluster)
);

CREATE INDEX rollouts_by_cluster ON rollout_clusters (cluster);

-- The nodes and replacements of unfinished rollouts. The primary key keeps two rollouts from sharing one.
CREATE TABLE rollout_claims (
    cluster TEXT COLLATE "C" NOT NULL,
    uid     TEXT COLLATE "C" NOT NULL,
    rollout TEXT COLLATE "C" NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    PRIMARY KEY (cluster, uid)
);

CREATE INDEX claims_by_rollout ON rollout_claims (rollout);
