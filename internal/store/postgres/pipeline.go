package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/holdfast/holdfast/internal/base/pipeline"
)

// inFailedTransaction is a status with which the server ends its answers.
const inFailedTransaction = 'E'

// driverConn is a name under which stdlib.Conn can be embedded without hiding its method Conn.
type driverConn = stdlib.Conn

// A pipeliningConn is a [pipeline.Conn].
type pipeliningConn struct{ *driverConn }

func (c pipeliningConn) Pipeline(ctx context.Context, statements []pipeline.Statement) error {
	var batch pgx.Batch
	for _, s := range statements {
		batch.Queue(s.Query, s.Args...)
	}
	results := c.Conn().SendBatch(ctx, &batch)
	for _, s := range statements {
		if err := readResult(results, s); err != nil {
			_ = results.Close() // the first error matters more
			// An error's place among the answers proves nothing: a pooler that has lost the
			// server gives its own in the place of the first, whatever has run since.
			if c.Conn().PgConn().TxStatus() == inFailedTransaction {
				return pipeline.Aborted{Err: err}
			}
			return err
		}
	}
	return results.Close()
}

func readResult(results pgx.BatchResults, s pipeline.Statement) error {
	if s.Visit == nil {
		tag, err := results.Exec()
		if s.Changed != nil {
			*s.Changed += tag.RowsAffected()
		}
		return err
	}
	rows, err := results.Query()
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := s.Visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
