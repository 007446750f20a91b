package installation

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/identity/pin"
	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/store"
)

// gatewayKeyLife is how long the gateway uses one key for TLS.
const gatewayKeyLife = 24 * time.Hour

// An authority is the CAs in service, as last read, and what the gateway shows
// by them. It does not change.
type authority struct {
	lineage pki.Lineage
	stored  []store.CA // in step with lineage
	pins    pin.Set
	cert    tls.Certificate
	issued  time.Time
}

// Pin returns the pin of the newest CA.
func (in *Installation) Pin() pin.Pin { return in.Pins()[0] }

// Pins returns those of all CAs in service, newest first. Do not change it.
func (in *Installation) Pins() pin.Set { return in.authority.Load().pins }

// Certificate returns the gateway's present TLS certificate, followed by the
// CAs'. Its key never leaves memory.
func (in *Installation) Certificate() tls.Certificate { return in.authority.Load().cert }

// Reload reads the CAs again, and gives the gateway a new key and certificate if
// they have changed or the key has served its time.
func (in *Installation) Reload(ctx context.Context) error {
	_, err := in.reload(ctx)
	return err
}

func (in *Installation) reload(ctx context.Context) (*authority, error) {
	for {
		old := in.authority.Load()
		stored, err := in.storedCAs(ctx)
		if err != nil {
			return nil, err
		}
		// A database that has lost changes may give a serial to another CA.
		same := func(a, b store.CA) bool { return bytes.Equal(a.Certificate, b.Certificate) }
		if old != nil && slices.EqualFunc(old.stored, stored, same) && time.Since(old.issued) < gatewayKeyLife {
			return old, nil
		}
		a, err := in.newAuthority(stored)
		// Losing the swap means that this reading may be the older one.
		if err != nil || in.authority.CompareAndSwap(old, a) {
			return a, err
		}
	}
}

func (in *Installation) storedCAs(ctx context.Context) ([]store.CA, error) {
	stored, err := in.db.CAs(ctx)
	if err != nil || len(stored) > 0 {
		return stored, err
	}
	first := store.CA{Serial: store.FirstCA, Created: in.ca.Created()}
	first.Certificate, first.SealedKey, err = in.ca.Seal(in.ca)
	return []store.CA{first}, err
}

func (in *Installation) newAuthority(stored []store.CA) (a *authority, err error) {
	a = &authority{stored: stored, lineage: make(pki.Lineage, len(stored)), issued: time.Now()}
	for i, ca := range stored {
		if a.lineage[i], err = in.ca.Unseal(ca.Certificate, ca.SealedKey); err != nil {
			return nil, fmt.Errorf("%s cannot open CA %d in the database: %w", caKeyFile, ca.Serial, err)
		}
	}
	a.pins = a.lineage.Pins()
	a.cert, err = a.lineage.IssueGateway(in.host, pki.NewStamp(in.ca.Pin(), stored[0].Serial))
	return a, err
}

// RotateCA puts a new CA in service, certified by the present one, and returns
// its pin. All older pins stay good until they are retired.
func (in *Installation) RotateCA(ctx context.Context) (pin.Pin, error) {
	a, err := in.reload(ctx)
	if err != nil {
		return pin.Pin{}, err
	}
	if len(a.lineage) >= pki.MaxCAs {
		return pin.Pin{}, fault.New(holdfast.Quota, "%d CAs are in service, which is the limit", len(a.lineage))
	}
	ca, err := a.lineage[0].Succeed()
	if err != nil {
		return pin.Pin{}, err
	}
	next := store.CA{Serial: a.stored[0].Serial + 1, Created: time.Now()}
	if next.Certificate, next.SealedKey, err = in.ca.Seal(ca); err != nil {
		return pin.Pin{}, err
	}
	if err := in.db.RotateCA(ctx, a.stored[0], next, ca.Pin().String()); err != nil {
		return pin.Pin{}, err
	}
	_ = in.Reload(ctx) // it is stored, and whoever next needs the CAs reads them
	return ca.Pin(), nil
}

// CA describes a CA that is in service.
type CA struct {
	Serial  int64     `json:"serial"`
	Pin     pin.Pin   `json:"pin"`
	Created time.Time `json:"created"`
	// Dependants know no newer CA.
	Dependants
}

// Dependants would no longer recognise the gateway if a CA were retired.
type Dependants struct {
	Agents []string `json:"agents"`
	Edges  []string `json:"edges"`
	Tokens []string `json:"tokens"` // the IDs of usable ones
}

// CAs returns the CAs in service, newest first. An edge whose pin is unknown is
// counted with the oldest.
func (in *Installation) CAs(ctx context.Context) ([]CA, error) {
	a, err := in.reload(ctx)
	if err != nil {
		return nil, err
	}
	cas := make([]CA, len(a.stored))
	bySerial, byPin := map[int64]*CA{}, map[string]*CA{"": &cas[len(cas)-1]}
	for i, ca := range a.stored {
		cas[i] = CA{ca.Serial, a.pins[i], ca.Created, Dependants{[]string{}, []string{}, []string{}}}
		bySerial[ca.Serial], byPin[a.pins[i].String()] = &cas[i], &cas[i]
	}

	agents, err := in.db.Agents(ctx)
	if err != nil {
		return nil, err
	}
	for _, agent := range agents {
		if ca := bySerial[agent.CA]; ca != nil && agent.Revoked.IsZero() {
			ca.Agents = append(ca.Agents, agent.Name)
		}
	}
	tokens, err := in.db.Tokens(ctx)
	if err != nil {
		return nil, err
	}
	for _, token := range tokens {
		if ca := bySerial[token.CA]; ca != nil && token.Usable(time.Now()) {
			ca.Tokens = append(ca.Tokens, token.ID)
		}
	}
	edges, err := in.db.EdgePins(ctx)
	if err != nil {
		return nil, err
	}
	for _, edge := range slices.Sorted(maps.Keys(edges)) {
		if ca := byPin[edges[edge]]; ca != nil {
			ca.Edges = append(ca.Edges, edge)
		}
	}
	return cas, nil
}
