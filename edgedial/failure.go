package edgedial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/holdfast/holdfast"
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
	proofTimedOut
	proofFailed
	wrongServer // one stray address may be the only cause
	serverRefused
)

func connectFailure(trial context.Context, edge netip.AddrPort, err error) failure {
	if timedOut(trial, err) {
		return failure{edgeError(holdfast.Silent, edge, err), connectTimedOut}
	}
	return failure{edgeError(holdfast.Network, edge, err), connectFailed}
}

func proofFailure(trial context.Context, edge netip.AddrPort, err error) failure {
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
	}
	return failure{fmt.Errorf("edge %v: %w", edge, err), w}
}

func timedOut(trial context.Context, err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return trial.Err() != nil || ok && netErr.Timeout()
}

func edgeError(reason holdfast.Reason, edge netip.AddrPort, err error) error {
	detail := "edge " + edge.String()
	if reason == holdfast.Silent {
		detail += " does not answer"
	}
	return &holdfast.Error{Reason: reason, Detail: detail, Err: err}
}
