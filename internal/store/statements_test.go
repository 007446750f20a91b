package store

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
)

func TestAQueryCanRunInsideItselfAndOutliveAnEviction(t *testing.T) {
	g := openTemp(t, filepath.Join(t.TempDir(), "x.db"))
	var got []int
	var walk func(tx *sql.Tx, from int) error
	walk = func(tx *sql.Tx, from int) error {
		rows, err := tx.Query(`SELECT $1 + 1 UNION ALL SELECT $1 + 2`, from)
		if err != nil {
			return err
		}
		return visitRows(rows, func(row scanner) error {
			var n int
			if err := row.Scan(&n); err != nil {
				return err
			}
			if got = append(got, n); n < 10 {
				return walk(tx, 10*n)
			}
			for i := range keptStatements + 1 {
				if _, err := tx.Exec(fmt.Sprintf(`SELECT $1 + %d`, i), n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	for range 2 {
		got = nil
		err := g.Write(t.Context(), func(tx *sql.Tx) error { return walk(tx, 0) })
		if want := []int{1, 11, 12, 2, 21, 22}; err != nil || !slices.Equal(got, want) {
			t.Errorf("the rows are %v (%v), want %v", got, err, want)
		}
	}
}
