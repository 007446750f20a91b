package store

import (
	"hash/crc32"
	"slices"

	"github.com/holdfast/holdfast/internal/base/pipeline"
)

// A transaction on a server spends its time on round trips, so a process has several
// under way at once, each for a part of the agents. More would have fewer changes
// each to share a commit.
const agentCommitters = 4

// Holdfast's advisory locks have lockSpace, "hold" in ASCII, as their first key.
// The triggers know it and writeLock too.
const (
	lockSpace = 1752132708

	writeLock = 1
	// noticeLock is held from adding notices until the commit, by those that only
	// share writeLock.
	noticeLock = 2
	// A gateway of the first release locks an agent's mail by its shard, so a shard's
	// lock is shared by whoever locks one of its agents.
	firstShardLock = 100
	shards         = 16
)

// lockOf returns the key of an agent's lock, on which all processes must agree. Its
// remainder is the agent's shard.
func lockOf(agent string) int64 { return lockSpace<<32 | int64(crc32.ChecksumIEEE([]byte(agent))) }

// committerOf returns the committer of one agent's changes, or of those that may touch any.
func (m *Mail) committerOf(agent string) *committer {
	if agent == "" || m.byAgent == nil {
		return m.committer
	}
	return m.byAgent[lockOf(agent)%agentCommitters]
}

// locks returns the statements that make the writers of all processes take turns, as
// they do in SQLite, so that a transaction means the same in both. Only those overlap
// that are confined to the mail of different agents.
func (db *DB) locks(agents []string) []pipeline.Statement {
	if !db.Shared() {
		return nil
	}
	args := []any{db.process, lockSpace, writeLock}
	if agents == nil {
		return []pipeline.Statement{{Query: transactionSettings + `, pg_advisory_xact_lock($2, $3)`, Args: args}}
	}
	keys := make([]int64, len(agents))
	for i, agent := range agents {
		keys[i] = lockOf(agent)
	}
	slices.Sort(keys) // all take them in one order, so there is no deadlock
	slices.SortStableFunc(keys, func(a, b int64) int { return int(a%shards - b%shards) })
	return []pipeline.Statement{
		{Query: transactionSettings + `, pg_advisory_xact_lock_shared($2, $3)`, Args: args},
		{
			Query: `SELECT pg_advisory_xact_lock_shared($1, $2 + (key % $3)::int), pg_advisory_xact_lock(key) FROM unnest($4::bigint[]) AS key`,
			Args:  []any{lockSpace, firstShardLock, shards, slices.Compact(keys)},
		},
	}
}
