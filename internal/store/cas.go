package store

import (
	"context"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"time"
)

// FirstCA is the serial of the CA with which an installation began. It has no
// row until it has a successor.
const FirstCA = 1

// CA is a certificate authority that is in service.
type CA struct {
	Serial      int64
	Certificate []byte
	SealedKey   []byte
	Created     time.Time
}

// CAs returns the stored CAs, newest first.
func (g *Gateway) CAs(ctx context.Context) ([]CA, error) {
	return list(ctx, g.DB, "read the CAs", `SELECT serial, certificate, sealed_key, created_at FROM cas ORDER BY serial DESC`, scanCA)
}

func scanCA(row scanner) (ca CA, err error) {
	var cert, key string
	var created sql.NullInt64
	if err := row.Scan(&ca.Serial, &cert, &key, &created); err != nil {
		return ca, err
	}
	ca.Created = timeOf(created)
	if ca.Certificate, err = base64.StdEncoding.DecodeString(cert); err == nil {
		ca.SealedKey, err = base64.StdEncoding.DecodeString(key)
	}
	return ca, err
}

func newestCA(ctx context.Context, tx *sql.Tx) (serial int64, err error) {
	err = tx.QueryRowContext(ctx, `SELECT COALESCE(MAX(serial), 1) FROM cas`).Scan(&serial)
	return serial, err
}

// RotateCA stores next, whose pin is given, as the successor of current, and
// makes every agent due for renewal.
func (g *Gateway) RotateCA(ctx context.Context, current, next CA, pin string) error {
	return failed("rotate the CA", g.Write(ctx, func(tx *sql.Tx) error {
		if newest, err := newestCA(ctx, tx); err != nil {
			return err
		} else if newest != current.Serial {
			return errors.New("another command has just done so")
		}
		for _, ca := range []CA{current, next} {
			_, err := tx.ExecContext(ctx, `
				INSERT INTO cas (serial, certificate, sealed_key, created_at) VALUES ($1, $2, $3, $4)
				ON CONFLICT (serial) DO NOTHING`,
				ca.Serial, base64.StdEncoding.EncodeToString(ca.Certificate), base64.StdEncoding.EncodeToString(ca.SealedKey), ca.Created.UnixMilli())
			if err != nil {
				return err
			}
		}
		// A token that pins the new CA fails at any gateway that has yet to load it.
		if err := g.tellUrgently(ctx, tx); err != nil {
			return err
		}
		return renewAll(ctx, tx, Event{Action: CARotated, Subject: fmt.Sprint("CA ", next.Serial), Detail: pin})
	}))
}

// RetireCAs forgets the CA with that serial and pin, and all older ones. Every
// agent becomes due for renewal, by which it stops trusting them.
func (g *Gateway) RetireCAs(ctx context.Context, serial int64, pin string, stranded int) error {
	return failed("retire the CA", g.Write(ctx, func(tx *sql.Tx) error {
		err := mustAffect(tx.ExecContext(ctx, `DELETE FROM cas WHERE serial <= $1 AND serial < (SELECT MAX(serial) FROM cas)`, serial))
		if err != nil {
			return err
		}
		return renewAll(ctx, tx, Event{Action: CARetired, Subject: fmt.Sprint("CA ", serial), Detail: fmt.Sprintf("%s, dependants left: %d", pin, stranded)})
	}))
}

func renewAll(ctx context.Context, tx *sql.Tx, why Event) error {
	if _, err := tx.ExecContext(ctx, `UPDATE agents SET renew_at = 0 WHERE revoked_at IS NULL AND renew_at <> 0`); err != nil {
		return err
	}
	return audit(ctx, tx, why)
}

// EdgePins returns, by edge, the pin that it is last known to have. That is
// empty if it is unknown.
func (g *Gateway) EdgePins(ctx context.Context) (map[string]string, error) {
	return g.pairs(ctx, "read the edges' pins", `SELECT name, COALESCE(pin, '') FROM edges LEFT JOIN edge_pins ON edge = name`)
}

// SetEdgePin notes the pin by which an edge knows the gateway.
func (g *Gateway) SetEdgePin(ctx context.Context, edge, pin string) error {
	return failed("note the pin of edge "+edge, g.exec(ctx, setEdgePin, edge, pin))
}

const setEdgePin = `INSERT INTO edge_pins (edge, pin) VALUES ($1, $2) ON CONFLICT (edge) DO UPDATE SET pin = excluded.pin`
