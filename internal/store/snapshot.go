package store

import (
	"context"
	"errors"
	"fmt"
)

// Snapshot writes all that the database holds at one moment to a new SQLite file
// at path. Writers go on meanwhile.
func (g *Gateway) Snapshot(ctx context.Context, path string) error {
	if !g.Shared() {
		if err := createPrivate(path); err != nil {
			return err
		}
		_, err := g.ExecContext(ctx, `VACUUM INTO $1`, path)
		return failed("copy the database", err)
	}
	to, err := OpenGateway(ctx, path)
	if err != nil {
		return err
	}
	return errors.Join(Copy(ctx, to, g), to.Close())
}

// CheckIntegrity reads all of an SQLite database, and reports the first damage.
func (db *DB) CheckIntegrity(ctx context.Context) error {
	var verdict string
	if err := db.QueryRowContext(ctx, `PRAGMA integrity_check(1)`).Scan(&verdict); err != nil || verdict == "ok" {
		return failed("check the database", err)
	}
	return fmt.Errorf("the database is damaged: %s", verdict)
}
