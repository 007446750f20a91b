package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/holdfast/holdfast/internal/store/pipeline"
)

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
	for i, s := range statements {
		if err := readResult(results, s); err != nil {
			_ = results.Close() // the first error matters more
			// The server skips all that follows a statement which it has refused.
			if _, refused := errors.AsType[*pgconn.PgError](err); refused && i < len(statements)-1 {
				return pipeline.Stopped{Err: err}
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
