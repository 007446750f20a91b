-- How many of a lane's messages and bytes are dead letters.
ALTER TABLE inbox_lanes ADD COLUMN dead_messages BIGINT NOT NULL DEFAULT 0;
ALTER TABLE inbox_lanes ADD COLUMN dead_bytes BIGINT NOT NULL DEFAULT 0;
UPDATE inbox_lanes SET (dead_messages, dead_bytes) = (
    SELECT count(*), coalesce(sum(size + 256), 0) FROM inbox
    WHERE agent = inbox_lanes.agent AND topic = inbox_lanes.topic AND dead > '');
