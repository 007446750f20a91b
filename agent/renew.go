package agent

import (
	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/wire"
)

// serveRenewal replaces the agent's key when the gateway asks. Closing the
// stream in good order tells the gateway that the old key is no longer needed.
func (a *Agent) serveRenewal(s *link.Stream) {
	s.Accept()
	err := a.identity.renew(s)
	if err == nil {
		s.Close()
		a.log.Info("renewed the key")
		return
	}
	if holdfast.ReasonOf(err) == "" {
		err = &holdfast.Error{Reason: holdfast.Unavailable, Detail: "the agent cannot write to its state directory", Err: err}
	}
	s.Abort(err)
	if a.ctx.Err() == nil {
		a.log.Warn("cannot renew the key, so the present one stays", "error", err)
	}
}

func (id *identity) renew(s *link.Stream) error {
	id.renewing <- struct{}{}
	defer func() { <-id.renewing }()
	creds := id.current()
	next, err := loadNextKey(id.dir)
	if err != nil {
		return err
	}
	request := &wire.Renew{Chain: creds.TLS().Certificate}
	if request.Key, request.Signature, err = pki.SignHandover(creds.Key, next); err != nil {
		return err
	}
	if err := wire.Write(s, wire.TypeRenew, request); err != nil {
		return err
	}
	var reply wire.Renewed
	if err := wire.Read(s, wire.TypeRenewed, &reply); err != nil {
		return err
	}
	creds.Key, creds.Certificate, creds.Issuers = next, reply.Certificate, reply.Issuers
	return id.commit(creds)
}
