package store

import (
	"context"
	"database/sql"
)

// Settings returns all settings by name.
func (g *Gateway) Settings(ctx context.Context) (map[string]string, error) {
	settings := make(map[string]string)
	err := g.eachRow(ctx, `SELECT name, value FROM settings`, func(row scanner) error {
		var name, value string
		err := row.Scan(&name, &value)
		settings[name] = value
		return err
	})
	return settings, failed("read settings", err)
}

// SetSettings stores the given settings, all or none, and keeps the others.
func (g *Gateway) SetSettings(ctx context.Context, settings map[string]string) error {
	return failed("store settings", g.Write(ctx, func(tx *sql.Tx) error {
		for name, value := range settings {
			_, err := tx.ExecContext(ctx, `
				INSERT INTO settings (name, value) VALUES ($1, $2)
				ON CONFLICT (name) DO UPDATE SET value = excluded.value`, name, value)
			if err != nil {
				return err
			}
		}
		return nil
	}))
}
