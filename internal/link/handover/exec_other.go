//go:build !linux

package handover

import "context"

// Exec is never reached here, since every check fails.
func (*Process) Exec(func()) error { return ErrUnsupported }

// Recover is never reached either.
func (*Process) Recover(_ context.Context, cause error) (*Process, error) { return nil, cause }

func (*Process) inherit() error { return nil }
