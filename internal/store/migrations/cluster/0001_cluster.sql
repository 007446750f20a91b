-- A row for each running gateway. One whose beats stand still is deleted by
-- another, and what it held goes with it.
CREATE TABLE gateways (
    id        TEXT PRIMARY KEY,
    address   TEXT NOT NULL,
    software  TEXT NOT NULL,
    joined_at BIGINT NOT NULL,
    beats     BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE leases (
    name    TEXT PRIMARY KEY,
    gateway TEXT NOT NULL REFERENCES gateways (id) ON DELETE CASCADE
);

-- Who is handling a lane or, with no agent, reading a whole topic.
CREATE TABLE holds (
    topic   TEXT NOT NULL,
    agent   TEXT NOT NULL,
    gateway TEXT NOT NULL REFERENCES gateways (id) ON DELETE CASCADE,
    PRIMARY KEY (topic, agent)
);

-- Where each agent's latest link began, in microseconds by this server's clock.
-- Only that gateway knows whether the link still lives.
CREATE TABLE placements (
    agent   TEXT PRIMARY KEY,
    gateway TEXT NOT NULL,
    began   BIGINT NOT NULL
);

-- Recent changes that other gateways must hear of. They are added under a
-- lock, so their serials are in commit order. There is always one.
CREATE TABLE notices (
    serial  BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    origin  TEXT NOT NULL DEFAULT coalesce(current_setting('holdfast.process', true), ''),
    kind    TEXT NOT NULL,
    agent   TEXT NOT NULL DEFAULT '',
    topic   TEXT NOT NULL DEFAULT '',
    payload TEXT NOT NULL DEFAULT ''
);
INSERT INTO notices (kind) VALUES ('');

CREATE FUNCTION ring() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NOTIFY holdfast;
    RETURN NULL;
END $$;
CREATE TRIGGER ring AFTER INSERT ON notices FOR EACH ROW EXECUTE FUNCTION ring();

-- Triggers watch the registry, so that no way of changing it can forget to tell.
-- Holdfast has the write lock already; somebody with psql has not.
CREATE FUNCTION notice() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1752132708, 1);
    INSERT INTO notices (kind) VALUES (TG_ARGV[0]);
    RETURN NULL;
END $$;
CREATE TRIGGER notice AFTER UPDATE ON agents
    FOR EACH ROW WHEN (OLD.revoked_at IS NULL AND NEW.revoked_at IS NOT NULL) EXECUTE FUNCTION notice('revoked');
CREATE TRIGGER notice AFTER INSERT OR DELETE OR UPDATE OF site, verifier, proxy_header, drain_from ON edges
    FOR EACH STATEMENT EXECUTE FUNCTION notice('edges');
