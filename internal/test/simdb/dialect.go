package simdb

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"strings"
	"time"
)

// interpret runs a statement in either dialect. Those that only PostgreSQL has are
// known by a phrase. One that is not known fails the test, so package store cannot
// gain one unnoticed.
func (s *Server) interpret(wantRows bool, query string, args []driver.Value) table {
	has := func(phrase string) bool { return strings.Contains(query, phrase) }
	switch {
	case s.statements[query] != nil:
	case has("CREATE FUNCTION identify"): // it serves only gateways of an earlier release
		return table{}
	case has("CREATE TABLE"), has("ALTER TABLE"):
		query = migration(query)
	case has("SELECT set_config('holdfast.process'"):
		s.process, _ = args[0].(string)
		return table{}
	case has("WITH suspects AS"): // a transaction here is never left open
		return table{columns: []string{"mark"}}
	case has("SELECT pg_advisory_xact_lock($1, $2)"), has("SELECT pg_advisory_xact_lock_shared("): // transactions here take turns anyway
		return table{}
	case has("clock_timestamp()"):
		query, args = `SELECT $1`, []driver.Value{time.Now().Add(time.Duration(s.skew.Load())).UnixMilli()}
	case has("to_regclass"):
		query = `SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = $1)`
	case has("WITH beat AS"):
		return s.beat(args[0], args[1], args[2], args[3], args[4], args[5])
	case has("INSERT INTO placements"):
		return s.place(args[0], args[1].([]string), args[2].([]int64))
	case has("INSERT INTO notices (kind, payload)"):
		return s.notice(args[0], "", "", args[1])
	case has("INSERT INTO notices (kind, agent, topic)"):
		for i, kind := range args[0].([]string) {
			s.notice(kind, args[1].([]string)[i], args[2].([]string)[i], "")
		}
		return table{}
	}
	if wantRows {
		return s.query(query, args...)
	}
	return s.exec(query, args...)
}

const triggers = `
	CREATE TRIGGER revoked AFTER UPDATE ON agents WHEN OLD.revoked_at IS NULL AND NEW.revoked_at IS NOT NULL
		BEGIN INSERT INTO notices (kind) VALUES ('revoked'); END;
	CREATE TRIGGER added AFTER INSERT ON edges BEGIN INSERT INTO notices (kind) VALUES ('edges'); END;
	CREATE TRIGGER removed AFTER DELETE ON edges BEGIN INSERT INTO notices (kind) VALUES ('edges'); END;
	CREATE TRIGGER changed AFTER UPDATE OF site, verifier, proxy_header, drain_from ON edges
		BEGIN INSERT INTO notices (kind) VALUES ('edges'); END;`

func migration(script string) string {
	script = strings.ReplaceAll(script, ` COLLATE "C"`, "")
	tables, _, shared := strings.Cut(script, "CREATE FUNCTION")
	if !shared {
		return script
	}
	return strings.NewReplacer(
		"BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT",
		"coalesce(current_setting('holdfast.process', true), '')", "''",
	).Replace(tables) + triggers
}

func (s *Server) beat(id, address, software, joined, candidate, first driver.Value) table {
	beats := s.query(`
		INSERT INTO gateways (id, address, software, joined_at, beats, format) VALUES ($1, $2, $3, $4, $5, 2)
		ON CONFLICT (id) DO UPDATE SET beats = beats + 1 RETURNING beats, NULL`, id, address, software, joined, first)
	if candidate == true {
		s.exec(`INSERT INTO leases (name, gateway) VALUES ('lead', $1) ON CONFLICT DO NOTHING`, id)
	}
	return beats
}

func (s *Server) place(gateway driver.Value, agents []string, ages []int64) table {
	lost := table{columns: []string{"agent"}}
	now := time.Now().Add(time.Duration(s.skew.Load())).UnixMicro()
	for i, agent := range agents {
		moved := s.query(`SELECT 1 FROM placements WHERE agent = $1 AND gateway <> $2`, agent, gateway)
		won := s.exec(`
			INSERT INTO placements (agent, gateway, began) VALUES ($1, $2, $3)
			ON CONFLICT (agent) DO UPDATE SET gateway = excluded.gateway, began = excluded.began
			WHERE placements.gateway = excluded.gateway OR placements.began NOT BETWEEN excluded.began AND $4`,
			agent, gateway, now-ages[i], now)
		if won.affected == 0 {
			lost.rows = append(lost.rows, []driver.Value{agent})
		} else if len(moved.rows) > 0 {
			s.notice("placed", agent, "", "")
		}
	}
	return lost
}

func (s *Server) notice(kind, agent, topic, payload driver.Value) table {
	return s.exec(`INSERT INTO notices (origin, kind, agent, topic, payload) VALUES ($1, $2, $3, $4, $5)`, s.process, kind, agent, topic, payload)
}

// ring follows a commit.
func (s *Server) ring() {
	if s.statements[`SELECT max(serial) FROM notices`] == nil {
		return // no gateway has joined
	}
	if last, _ := s.query(`SELECT max(serial) FROM notices`).rows[0][0].(int64); last != s.lastNotice {
		s.lastNotice = last
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.rung)
		s.rung = make(chan struct{})
	}
}

// A statement is one that SQLite has prepared.
type statement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// prepare returns nil if it has failed the test.
func (s *Server) prepare(query string, args []driver.Value) (statement, []driver.NamedValue) {
	if s.statements[query] == nil {
		prepared, err := s.sqlite.Prepare(query)
		if s.failed(query, err) {
			return nil, nil
		}
		s.statements[query] = prepared.(statement)
	}
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	return s.statements[query], named
}

func (s *Server) failed(query string, err error) bool {
	if err != nil {
		s.t.Errorf("simdb: %v in:\n%s", err, query)
	}
	return err != nil
}

func (s *Server) exec(query string, args ...driver.Value) (result table) {
	if prepared, named := s.prepare(query, args); prepared != nil {
		if done, err := prepared.ExecContext(context.Background(), named); !s.failed(query, err) {
			result.affected, _ = done.RowsAffected() // SQLite always knows
		}
	}
	return result
}

func (s *Server) query(query string, args ...driver.Value) (result table) {
	prepared, named := s.prepare(query, args)
	if prepared == nil {
		return result
	}
	rows, err := prepared.QueryContext(context.Background(), named)
	if s.failed(query, err) {
		return result
	}
	defer rows.Close()
	for result.columns = rows.Columns(); ; {
		row := make([]driver.Value, len(result.columns))
		if err := rows.Next(row); errors.Is(err, io.EOF) || s.failed(query, err) {
			return result
		}
		result.rows = append(result.rows, row)
	}
}
