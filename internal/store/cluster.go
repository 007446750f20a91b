package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
)

// The queries in this file are for a shared database only.

// A Member is a running gateway.
type Member struct {
	ID string `json:"id"`
	// Address is where other gateways reach it, if they can.
	Address  string    `json:"address"`
	Software string    `json:"version"`
	Joined   time.Time `json:"joined"`
	// Leads says that it holds the lease.
	Leads bool `json:"leads"`
	// Beats grows with each sign of life, from where [firstBeat] put it.
	Beats int64 `json:"-"`
}

// memberFormat is the state format of this release.
const memberFormat = "2"

// checkUpgraded refuses a change, with the Reason Unavailable, while a gateway of an
// earlier release shares the database and would get it wrong.
func checkUpgraded(ctx context.Context, from rowReader, shared bool) error {
	if !shared {
		return nil
	}
	address, err := scanText(from.QueryRowContext(ctx, `SELECT address FROM gateways WHERE format < `+memberFormat+` ORDER BY address LIMIT 1`))
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return cmp.Or[error](err, fault.New(holdfast.Unavailable,
		"the gateway at %q runs an older release, which cannot take part in this; upgrade or stop it first", address))
}

// CheckUpgraded returns a refusal while a gateway of an earlier release shares the database.
func (tx *MailTx) CheckUpgraded() (refusal error) {
	if refusal = checkUpgraded(context.Background(), tx.conn, tx.mail.shared()); holdfast.ReasonOf(refusal) == "" {
		tx.err = cmp.Or(tx.err, refusal)
	}
	return refusal
}

// Process returns the random ID by which this process is a member.
func (db *DB) Process() string { return db.process }

// Succeed makes this the process with that ID, which it has replaced in a reload. Call it
// before the database is in use.
func (db *DB) Succeed(process string) {
	if db.Shared() && process != "" {
		db.process = process
	}
}

const selectMembers = `
	SELECT id, address, software, joined_at, beats, EXISTS (SELECT 1 FROM leases WHERE gateway = id)
	FROM gateways ORDER BY joined_at, id`

func readMembers(rows *sql.Rows, err error) (members []Member, _ error) {
	if err == nil {
		err = visitRows(rows, func(row scanner) error {
			var m Member
			var joined sql.NullInt64
			err := row.Scan(&m.ID, &m.Address, &m.Software, &joined, &m.Beats, &m.Leads)
			m.Joined = timeOf(joined)
			members = append(members, m)
			return err
		})
	}
	return members, failed("list gateways", err)
}

// Members returns the gateways, oldest first.
func (g *Gateway) Members(ctx context.Context) ([]Member, error) {
	return readMembers(g.QueryContext(ctx, selectMembers))
}

// A Heart keeps this process a member. It has a connection to itself and never
// waits for the write lock, so that a busy gateway is not taken for a dead one.
// It is not for concurrent use.
type Heart struct {
	db   *DB
	self Member
	conn *sql.Conn
}

// Heart returns the means to be a member at that address.
func (g *Gateway) Heart(address, software string) *Heart {
	return &Heart{db: g.DB, self: Member{ID: g.process, Address: address, Software: software, Joined: time.Now()}}
}

// firstBeat is where a membership begins to count. It is random, so that a process which
// has rejoined is not taken for its silent self and expelled again. A float64 holds it exactly.
func firstBeat() int64 { return 1<<48 + rand.Int64N(1<<48) }

// maxUnanswered is the most beats of one membership whose answers are taken to be lost.
const maxUnanswered = 1 << 16

// Beat shows a sign of life and returns all members. A candidate takes the lease
// if it is free. Fresh says that this process was not a member until now.
func (h *Heart) Beat(ctx context.Context, candidate bool) (members []Member, fresh bool, err error) {
	if h.conn == nil {
		if h.conn, err = h.db.Conn(ctx); err != nil {
			return nil, false, err
		}
	}
	// A beat that a crash loses does no harm, so it does not wait for the disk.
	// Joining and taking the lease do.
	var beats int64
	err = h.conn.QueryRowContext(ctx, `
		WITH beat AS (
			INSERT INTO gateways (id, address, software, joined_at, beats, format) VALUES ($1, $2, $3, $4, $6, `+memberFormat+`)
			ON CONFLICT (id) DO UPDATE SET beats = gateways.beats + 1 RETURNING id, beats
		), lease AS (
			INSERT INTO leases (name, gateway) SELECT 'lead', id FROM beat WHERE $5 ON CONFLICT DO NOTHING RETURNING name
		)
		SELECT beats, CASE WHEN beats <> $6 AND NOT EXISTS (SELECT 1 FROM lease)
			THEN set_config('synchronous_commit', 'off', true) ELSE `+durableCommit+` END FROM beat`,
		h.self.ID, h.self.Address, h.self.Software, h.self.Joined.UnixMilli(), candidate, firstBeat()).Scan(&beats, new(sql.NullString))
	if err == nil {
		members, err = readMembers(h.conn.QueryContext(ctx, selectMembers))
	}
	if err != nil {
		h.Close()
		return nil, false, err
	}
	gained := beats - h.self.Beats
	h.self.Beats = beats
	return members, gained <= 0 || gained > maxUnanswered, nil
}

// Close gives the connection back.
func (h *Heart) Close() {
	if h.conn != nil {
		h.conn.Close()
		h.conn = nil
	}
}

// Expel ends a membership, and frees what it held, unless m has beaten since it
// was read.
func (g *Gateway) Expel(ctx context.Context, m Member) error {
	err := g.disconnect(ctx, m)
	if err == nil {
		_, err = g.ExecContext(ctx, `DELETE FROM gateways WHERE id = $1 AND beats = $2`, m.ID, m.Beats)
	}
	return failed("expel a gateway", err)
}

// Leave ends this process's membership, and frees what it held.
func (g *Gateway) Leave(ctx context.Context) error {
	return failed("leave the other gateways", g.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM gateways WHERE id = $1`, g.process)
		return err
	}))
}

// Place records that the latest links of these agents began here, at these times.
// It returns the agents that have a later link elsewhere. Gateways that had an
// earlier one get a [PlacedNotice].
func (g *Gateway) Place(ctx context.Context, links map[string]time.Time) (lost []string, err error) {
	err = g.Write(ctx, func(tx *sql.Tx) error {
		// Ages, not times, keep the gateways' clocks out of it.
		agents, ages := make([]string, 0, len(links)), make([]int64, 0, len(links))
		for agent, began := range links {
			agents, ages = append(agents, agent), append(ages, time.Since(began).Microseconds())
		}
		rows, err := tx.QueryContext(ctx, `
			WITH clock AS (
				SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now
			), won AS (
				INSERT INTO placements (agent, gateway, began)
				SELECT agent, $1, now - age FROM unnest($2::text[], $3::bigint[]) AS link (agent, age), clock
				ON CONFLICT (agent) DO UPDATE SET gateway = excluded.gateway, began = excluded.began
				WHERE placements.gateway = excluded.gateway
					OR placements.began NOT BETWEEN excluded.began AND (SELECT now FROM clock)
				RETURNING agent
			), told AS (
				INSERT INTO notices (kind, agent)
				SELECT 'placed', agent FROM won JOIN placements AS before USING (agent) WHERE before.gateway <> $1
			)
			SELECT unnest($2::text[]) EXCEPT SELECT agent FROM won`, g.process, agents, ages)
		if err != nil {
			return err
		}
		return visitRows(rows, func(row scanner) error {
			lost = append(lost, "")
			return row.Scan(&lost[len(lost)-1])
		})
	})
	return lost, failed("record where agents are", err)
}

// Placement returns the ID of the gateway at which an agent's latest link began,
// or "" if it has had none.
func (g *Gateway) Placement(ctx context.Context, agent string) (gateway string, err error) {
	done, err := g.queueUp(ctx)
	if err != nil {
		return "", err
	}
	defer done()
	err = g.QueryRowContext(ctx, `SELECT gateway FROM placements WHERE agent = $1`, agent).Scan(&gateway)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return gateway, failed("look up an agent's gateway", err)
}
