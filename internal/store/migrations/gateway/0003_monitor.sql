-- The monitor's last word on an edge, as JSON. It only bridges a restart.
ALTER TABLE edges ADD COLUMN verdict TEXT NOT NULL DEFAULT '';
ALTER TABLE edges ADD COLUMN drain_from BIGINT;
ALTER TABLE edges ADD COLUMN drain_until BIGINT;

-- Whether a probe through the address has ever succeeded.
ALTER TABLE edge_addresses ADD COLUMN proven BOOLEAN NOT NULL DEFAULT FALSE;

-- The DNS records that are ours to delete. They outlive their edges.
CREATE TABLE own_records (
    route   TEXT NOT NULL,
    address TEXT NOT NULL,
    PRIMARY KEY (route, address)
);

-- Troubles that a channel was told of, and whose end it has yet to be told of.
CREATE TABLE open_alerts (
    channel TEXT NOT NULL,
    subject TEXT NOT NULL,
    state   TEXT NOT NULL,
    PRIMARY KEY (channel, subject)
);
