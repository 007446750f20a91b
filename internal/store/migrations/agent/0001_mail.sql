-- In every table, agent names the peer. In an agent's own database it is empty.

-- Transactions on one peer's mail take turns, so sequence numbers are given out
-- in commit order. The row is never deleted.
CREATE TABLE mail_peers (
    agent           TEXT PRIMARY KEY,
    last_seq        BIGINT NOT NULL,
    last_fate       BIGINT NOT NULL DEFAULT 0,
    last_report     BIGINT NOT NULL DEFAULT 0,
    outbox_messages BIGINT NOT NULL DEFAULT 0,
    outbox_bytes    BIGINT NOT NULL DEFAULT 0,
    inbox_bytes     BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE outbox (
    agent      TEXT NOT NULL,
    topic      TEXT NOT NULL,
    seq        BIGINT NOT NULL,
    writer     TEXT NOT NULL,
    id         TEXT NOT NULL,
    size       BIGINT NOT NULL,
    expires_at BIGINT,
    headers    BYTEA,
    body       BYTEA,
    PRIMARY KEY (agent, topic, seq)
);
CREATE INDEX outbox_by_id ON outbox (id);
CREATE INDEX outbox_by_expiry ON outbox (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE outbox_keys (
    agent      TEXT NOT NULL,
    topic      TEXT NOT NULL,
    name       TEXT NOT NULL,
    id         TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (agent, topic, name)
);
CREATE INDEX outbox_keys_by_age ON outbox_keys (created_at);

-- What became of messages that have left the outbox.
CREATE TABLE fates (
    id         TEXT PRIMARY KEY,
    agent      TEXT NOT NULL,
    serial     BIGINT NOT NULL,
    fate       TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX fates_by_serial ON fates (agent, serial);
CREATE INDEX fates_by_age ON fates (created_at);

-- The highest sequence number stored from each of a peer's writers.
CREATE TABLE inbox_marks (
    agent  TEXT NOT NULL,
    topic  TEXT NOT NULL,
    writer TEXT NOT NULL,
    seq    BIGINT NOT NULL,
    PRIMARY KEY (agent, topic, writer)
);

-- A lane has a row for as long as it has messages, dead letters included.
CREATE TABLE inbox_lanes (
    topic    TEXT NOT NULL,
    agent    TEXT NOT NULL,
    messages BIGINT NOT NULL DEFAULT 0,
    bytes    BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, agent)
);

CREATE TABLE inbox (
    agent       TEXT NOT NULL,
    topic       TEXT NOT NULL,
    -- The fate of a dead letter, and otherwise empty. It is in the key so that
    -- finding a lane's next message never steps over dead letters.
    dead        TEXT NOT NULL DEFAULT '',
    seq         BIGINT NOT NULL,
    id          TEXT NOT NULL,
    size        BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    expires_at  BIGINT,
    attempts    BIGINT NOT NULL DEFAULT 0,
    failures    BIGINT NOT NULL DEFAULT 0,
    running     BIGINT NOT NULL DEFAULT 0,
    error       TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (agent, topic, dead, seq)
);
CREATE INDEX inbox_by_id ON inbox (id);
CREATE INDEX inbox_by_expiry ON inbox (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX inbox_dead ON inbox (agent, seq) WHERE dead <> '';

-- Bodies are apart, or counting an attempt would write them again.
CREATE TABLE inbox_bodies (
    agent   TEXT NOT NULL,
    seq     BIGINT NOT NULL,
    headers BYTEA,
    body    BYTEA,
    PRIMARY KEY (agent, seq)
);

-- Fates that the peer has yet to hear of.
CREATE TABLE reports (
    agent TEXT NOT NULL,
    seq   BIGINT NOT NULL,
    id    TEXT NOT NULL,
    fate  TEXT NOT NULL,
    PRIMARY KEY (agent, seq)
);
