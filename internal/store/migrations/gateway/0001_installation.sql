CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE agents (
    name        TEXT PRIMARY KEY,
    tenant      TEXT NOT NULL,
    enrolment   TEXT NOT NULL,
    generation  BIGINT NOT NULL,
    pinned_key  TEXT NOT NULL,
    enrolled_at BIGINT NOT NULL,
    revoked_at  BIGINT
);

CREATE TABLE tokens (
    hash         TEXT PRIMARY KEY,
    agent        TEXT NOT NULL,
    -- Orders the tokens of one agent, which a clock cannot be trusted to do.
    serial       BIGINT NOT NULL,
    tenant       TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    cancelled_at BIGINT,
    used_key     TEXT
);
CREATE INDEX tokens_by_agent ON tokens (agent, serial);
CREATE INDEX tokens_unused ON tokens (expires_at) WHERE used_key IS NULL;

CREATE TABLE edges (
    name         TEXT PRIMARY KEY,
    site         TEXT NOT NULL,
    verifier     BOOLEAN NOT NULL,
    proxy_header TEXT NOT NULL CHECK (proxy_header IN ('optional', 'required', 'off'))
);

CREATE TABLE edge_addresses (
    address TEXT PRIMARY KEY,
    edge    TEXT NOT NULL REFERENCES edges (name) ON DELETE CASCADE
);

-- Edges behind one NAT share a source.
CREATE TABLE edge_sources (
    edge   TEXT NOT NULL REFERENCES edges (name) ON DELETE CASCADE,
    source TEXT NOT NULL,
    PRIMARY KEY (edge, source)
);

CREATE TABLE edge_routes (
    edge  TEXT NOT NULL REFERENCES edges (name) ON DELETE CASCADE,
    route TEXT NOT NULL,
    PRIMARY KEY (edge, route)
);
