-- Finds one agent's lanes among those of a fleet.
CREATE INDEX inbox_lanes_by_agent ON inbox_lanes (agent);
