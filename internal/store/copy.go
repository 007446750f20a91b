package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// One INSERT of [Copy] stays within these.
const (
	copyValues = 4000
	copyBytes  = 4 << 20
)

// Copy puts all that from holds at one moment into to, or nothing. One of the two
// must be SQLite. If to is in use, it fails with [ErrOccupied].
func Copy(ctx context.Context, to, from *Gateway) error {
	catalogue, snapshot := from, sql.TxOptions{ReadOnly: true}
	if from.Shared() {
		catalogue, snapshot.Isolation = to, sql.LevelRepeatableRead
	}
	tables, err := catalogue.tables(ctx)
	if err != nil {
		return err
	}
	source, err := from.BeginTx(ctx, &snapshot)
	if err != nil {
		return err
	}
	defer source.Rollback() //nolint:errcheck // it changed nothing
	return to.Write(ctx, func(target *sql.Tx) error {
		err := checkVacant(ctx, target)
		for _, t := range tables {
			if err == nil {
				err = failed("copy "+t.name, t.copy(ctx, target, source))
			}
		}
		// A gateway of an earlier release may have left the tallies wrong, and on SQLite
		// nothing would mend them.
		if err == nil && slices.ContainsFunc(tables, table.talliesDead) {
			_, err = target.ExecContext(ctx, recountDead, letterOverhead)
		}
		return err
	})
}

type table struct {
	name           string
	columns, types []string
}

func (t table) talliesDead() bool { return slices.Contains(t.columns, `"dead_messages"`) }

// tables describes an SQLite database. The order is that of creation, so a table
// follows those that it refers to.
func (db *DB) tables(ctx context.Context) (tables []table, err error) {
	err = db.eachRow(ctx, `
		SELECT t.name, c.name, c.type FROM sqlite_master AS t, pragma_table_info(t.name) AS c
		WHERE t.type = 'table' AND t.name <> 'schema_version' AND t.name NOT LIKE 'sqlite%'
		ORDER BY t.rowid, c.cid`, func(row scanner) error {
		var name, column, kind string
		err := row.Scan(&name, &column, &kind)
		if len(tables) == 0 || tables[len(tables)-1].name != name {
			tables = append(tables, table{name: name})
		}
		t := &tables[len(tables)-1]
		t.columns, t.types = append(t.columns, `"`+column+`"`), append(t.types, kind)
		return err
	})
	return tables, failed("list tables", err)
}

func (t table) copy(ctx context.Context, target, source *sql.Tx) error {
	if _, err := target.ExecContext(ctx, `DELETE FROM `+t.name); err != nil { // a migration may have put a row there
		return err
	}
	rows, err := source.QueryContext(ctx, fmt.Sprintf(`SELECT %s FROM %s`, strings.Join(t.columns, ", "), t.name))
	if err != nil {
		return err
	}
	var values []any
	size := 0
	err = visitRows(rows, func(row scanner) error {
		cells := t.newRow()
		if err := row.Scan(cells...); err != nil {
			return err
		}
		for _, cell := range cells {
			if blob, ok := cell.(*sql.Null[[]byte]); ok {
				size += len(blob.V)
			}
		}
		if values = append(values, cells...); len(values) < copyValues && size < copyBytes {
			return nil
		}
		batch := values
		values, size = nil, 0
		return t.insert(ctx, target, batch)
	})
	if err != nil || len(values) == 0 {
		return err
	}
	return t.insert(ctx, target, values)
}

// newRow goes by the declared types, since SQLite stores a boolean as a number.
func (t table) newRow() []any {
	cells := make([]any, len(t.types))
	for i, kind := range t.types {
		switch kind {
		case "BOOLEAN":
			cells[i] = new(sql.NullBool)
		case "BIGINT", "INTEGER":
			cells[i] = new(sql.NullInt64)
		case "BYTEA":
			cells[i] = new(sql.Null[[]byte])
		default:
			cells[i] = new(sql.NullString)
		}
	}
	return cells
}

func (t table) insert(ctx context.Context, target *sql.Tx, values []any) error {
	var query strings.Builder
	fmt.Fprintf(&query, `INSERT INTO %s (%s) VALUES ($1`, t.name, strings.Join(t.columns, ", "))
	for i := 1; i < len(values); i++ {
		separator := ", "
		if i%len(t.columns) == 0 {
			separator = "), ("
		}
		fmt.Fprintf(&query, "%s$%d", separator, i+1)
	}
	_, err := target.ExecContext(ctx, query.String()+")", values...)
	return err
}
