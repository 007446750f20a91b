package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/store"
)

// A Client makes requests of a service, in this process or in another.
type Client struct {
	caller  Caller
	service *Service

	dir    string
	absent func(why error)

	remote *remote
	outage func(why error)

	streams *sharedConn // nil in this process
}

// As returns a client of s.
func (s *Service) As(by Caller) Client { return Client{service: s, caller: by} }

// Self returns a client of s that is this process.
func (s *Service) Self() Client { return s.As(Caller{}) }

// At returns a client of the gateway that owns a state directory. If that is not
// running or does not answer, the client runs the service in this process, and
// tells absent why, unless that is nil.
func At(dir string, absent func(why error)) Client {
	return Client{dir: dir, absent: absent, streams: socketAt(dir)}
}

// A call is a request on the control socket. Whoever can reach that can change the
// database too, and so is taken at their word.
type call[Req any] struct {
	Caller  Caller `json:"caller"`
	Request Req    `json:"request"`
}

// ServeSocket adds every operation to a gateway's control socket.
func (s *Service) ServeSocket(socket *control.Server) {
	for _, op := range table() {
		op.serveSocket(s, socket)
	}
	join := socket.Joiner(control.Connect, nil)
	connect := func(ctx context.Context, to control.Target, call *link.Stream) error {
		return s.connect(ctx, Caller{}, to, call, join)
	}
	control.HandleMovable(socket, control.Connect, connect, connect)
}

// Do makes a request. A refusal is a [holdfast.Error].
func Do[Reply any](ctx context.Context, c Client, req Request[Reply]) (Reply, error) {
	op := operationOf(req)
	req = withDefaults(op, req)
	switch {
	case c.service != nil:
		return run(ctx, c.service, c.caller, op, req)
	case c.remote != nil:
		return askRemote(ctx, c.remote, op, req)
	}
	reply, err := control.Call[Reply](ctx, c.dir, control.Op(op.Name), call[Request[Reply]]{Caller{Name: store.ActorOf(ctx)}, req})
	switch reason := holdfast.ReasonOf(err); {
	case errors.Is(err, control.ErrNotTaken) && ctx.Err() == nil:
		return runHere(ctx, c, op, req, err)
	case err == nil || errors.Is(err, control.ErrNotTaken):
	case ctx.Err() != nil, reason == holdfast.LinkLost, reason == holdfast.Shutdown, reason == holdfast.Network:
		return reply, op.unanswered(err)
	}
	return reply, err
}

// unanswered describes the failure of a request that the gateway may have carried out.
func (op Operation) unanswered(err error) error {
	switch op.Effect {
	case Changes:
		return fmt.Errorf("the gateway's answer did not arrive, so only the audit log can say whether this was done: %w", err)
	case Queues:
		return fmt.Errorf("the gateway's answer did not arrive, so this may or may not have been queued: %w", err)
	}
	return err
}

// withDefaults fills in the fields of a request that are zero.
func withDefaults[Reply any](op Operation, req Request[Reply]) Request[Reply] {
	filled := copyOf(req)
	for field, value := range filled.Fields() {
		if value.IsZero() && field.IsExported() {
			value.Set(op.defaults.FieldByIndex(field.Index))
		}
	}
	return filled.Interface().(Request[Reply])
}

// copyOf returns a copy of a request whose fields can be set.
func copyOf[Reply any](req Request[Reply]) reflect.Value {
	v := reflect.New(reflect.TypeOf(req)).Elem()
	v.Set(reflect.ValueOf(req))
	return v
}

// runHere migrates a database only for a request that writes to it. A GET may have to,
// as the first for the webhook's secret does, but seldom.
func runHere[Reply any](ctx context.Context, c Client, op Operation, req Request[Reply], absence error) (Reply, error) {
	runOn := func(open func(context.Context, string) (*installation.Installation, error)) (reply Reply, err error) {
		in, err := open(ctx, c.dir)
		if err != nil {
			return reply, err
		}
		defer in.Close()
		if c.absent != nil {
			c.absent(absence)
		}
		return run(ctx, New(in, Absent(in, absence), nil), c.caller, op, req)
	}
	if op.Effect == Reads || strings.HasPrefix(op.Route, http.MethodGet) {
		if reply, err := runOn(installation.Read); op.Effect == Reads || !errors.Is(err, store.ErrReadOnly) {
			return reply, err
		}
	}
	return runOn(installation.Open)
}
