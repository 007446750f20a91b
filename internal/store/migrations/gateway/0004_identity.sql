CREATE TABLE audit (
    serial    BIGINT PRIMARY KEY,
    at        BIGINT NOT NULL,
    actor     TEXT NOT NULL,
    action    TEXT NOT NULL,
    subject   TEXT NOT NULL,
    detail    TEXT NOT NULL,
    enrolment TEXT NOT NULL
);

-- The CAs in service. While there is no row, the one in the state directory's
-- files is the only one, and has the serial 1.
CREATE TABLE cas (
    serial      BIGINT PRIMARY KEY,
    certificate TEXT NOT NULL,
    sealed_key  TEXT NOT NULL,
    created_at  BIGINT NOT NULL
);

-- The pin that an edge was given, or last said that it has.
CREATE TABLE edge_pins (
    edge TEXT PRIMARY KEY REFERENCES edges (name) ON DELETE CASCADE,
    pin  TEXT NOT NULL
);

-- ca is the newest CA that the agent is known to trust.
ALTER TABLE agents ADD COLUMN ca BIGINT NOT NULL DEFAULT 1;
ALTER TABLE agents ADD COLUMN renew_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE agents ADD COLUMN renewed_at BIGINT;
ALTER TABLE agents ADD COLUMN copied_at BIGINT;
CREATE INDEX agents_by_renewal ON agents (renew_at) WHERE revoked_at IS NULL;

-- A fleet's token has no agent and no used_key.
ALTER TABLE tokens ADD COLUMN ca BIGINT NOT NULL DEFAULT 1;
ALTER TABLE tokens ADD COLUMN uses BIGINT NOT NULL DEFAULT 1;
ALTER TABLE tokens ADD COLUMN used BIGINT NOT NULL DEFAULT 0;
UPDATE tokens SET used = 1 WHERE used_key IS NOT NULL;
