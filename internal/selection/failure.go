package selection

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/errno"
)

// A failure is why a trial failed, and how much that tells.
type failure struct {
	err    error
	weight weight
}

// The further a trial got, the more its failure says about what is wrong.
type weight int

const (
	connectFailed weight = iota + 1 // below a timeout: a host without IPv6 always has these
	connectTimedOut
	proxyFailed
	proofTimedOut
	proofFailed
	wrongServer // one stray address may be the only cause
	serverRefused
	final // no other edge would change the answer
)

func connectFailure(trial context.Context, edge string, err error) failure {
	switch holdfast.ReasonOf(err) {
	case holdfast.ProxyCredentials:
		return failure{err, final} // and more tries could lock the account
	case holdfast.Proxy:
		return failure{err, proxyFailed}
	}
	if timedOut(trial, err) {
		return failure{edgeError(holdfast.Silent, edge, err), connectTimedOut}
	}
	return failure{edgeError(holdfast.Network, edge, err), connectFailed}
}

func proofFailure(trial context.Context, edge string, err error) failure {
	w := serverRefused
	switch holdfast.ReasonOf(err) {
	case "":
		if timedOut(trial, err) {
			return failure{edgeError(holdfast.Silent, edge, err), proofTimedOut}
		}
		return failure{edgeError(holdfast.Network, edge, err), proofFailed}
	case holdfast.Silent:
		w = proofTimedOut
	case holdfast.Network:
		w = proofFailed
	case holdfast.Untrusted:
		w = wrongServer
	case holdfast.Busy, holdfast.Revoked, holdfast.WrongKey, holdfast.BadToken, holdfast.TokenUsed, holdfast.TokenExpired:
		w = final
	}
	return failure{fmt.Errorf("edge %s: %w", edge, err), w}
}

func timedOut(trial context.Context, err error) bool {
	return trial.Err() != nil || errno.Timeout(err)
}

func edgeError(reason holdfast.Reason, edge string, err error) error {
	detail := "edge " + edge
	if reason == holdfast.Silent {
		detail += " does not answer"
	}
	return &holdfast.Error{Reason: reason, Detail: detail, Err: err}
}
