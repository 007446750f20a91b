package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// A Schema is a series of migrations: the files migrations/SCHEMA/NNNN_*.sql,
// numbered from 0001 without a gap. A released migration never changes. One that
// two schemas share is written once, and the other file is the single line
// "-- same as SCHEMA/FILE".
type Schema string

// The schemas.
const (
	GatewaySchema Schema = "gateway"
	AgentSchema   Schema = "agent"
	// clusterSchema is added to GatewaySchema in PostgreSQL, and is in its dialect.
	clusterSchema Schema = "cluster"
)

func (s Schema) versionTable() string {
	if s == clusterSchema {
		return "cluster_version"
	}
	return "schema_version"
}

//go:embed migrations
var migrations embed.FS

// migrate applies the migrations that db lacks, all or none. It takes no write
// lock if there are none, so that opening works beside a busy writer.
func (db *DB) migrate(ctx context.Context, files fs.FS, schema Schema) error {
	steps, err := schema.steps(files)
	if err != nil {
		return err
	}
	create := `CREATE TABLE IF NOT EXISTS ` + schema.versionTable() + ` (name TEXT PRIMARY KEY, version INTEGER NOT NULL)`
	query := `SELECT name, version FROM ` + schema.versionTable()
	if _, err = db.ExecContext(ctx, create); err != nil && db.Shared() {
		_, err = db.ExecContext(ctx, create) // of two that create it at once, one fails
	}
	if err != nil {
		return err
	}
	if done, err := schema.version(db.QueryRowContext(ctx, query), len(steps)); err != nil || done == len(steps) {
		return err
	}
	return db.Write(ctx, func(tx *sql.Tx) error {
		// Another process may have got here first.
		done, err := schema.version(tx.QueryRowContext(ctx, query), len(steps))
		if err != nil {
			return err
		}
		for _, step := range steps[done:] {
			script, err := readScript(files, step)
			if err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, db.dialect(script)); err != nil {
				return fmt.Errorf("migration %s: %w", path.Base(step), err)
			}
		}
		_, err = tx.ExecContext(ctx, `
			INSERT INTO `+schema.versionTable()+` (name, version) VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET version = excluded.version`, schema, len(steps))
		return err
	})
}

func readScript(files fs.FS, name string) (string, error) {
	script, err := fs.ReadFile(files, name)
	if other, ok := strings.CutPrefix(string(script), "-- same as "); ok {
		return readScript(files, path.Join("migrations", strings.TrimSpace(other)))
	}
	return string(script), err
}

// steps returns the paths of s's migrations in order.
func (s Schema) steps(files fs.FS) ([]string, error) {
	steps, err := fs.Glob(files, path.Join("migrations", string(s), "*.sql"))
	if err != nil {
		return nil, err
	}
	for i, step := range steps {
		if !strings.HasPrefix(path.Base(step), fmt.Sprintf("%04d_", i+1)) {
			return nil, fmt.Errorf("%s should be number %d", step, i+1)
		}
	}
	return steps, nil
}

// version reads from row how many migrations a database has had, and refuses
// one that this program would misread.
func (s Schema) version(row *sql.Row, latest int) (int, error) {
	var name Schema
	var version int
	switch err := row.Scan(&name, &version); {
	case errors.Is(err, sql.ErrNoRows):
		return 0, nil
	case err != nil:
		return 0, err
	case name != s:
		return 0, fmt.Errorf("it has the %s schema, not the %s schema", name, s)
	case version < 0:
		return 0, fmt.Errorf("its schema version %d is impossible", version)
	case version > latest:
		return 0, fmt.Errorf("a newer Holdfast wrote it (schema version %d; this one knows up to %d), so upgrade this program", version, latest)
	}
	return version, nil
}
