// Package bridge joins two connections so that each end learns how the other
// ended: a half-close stays a half-close, and a failure never becomes EOF.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link"
)

const (
	// A direction starts with a buffer that suits keystrokes, and takes the
	// large one when it first fills that.
	smallBuffer = 2 << 10
	largeBuffer = 64 << 10

	// drainTime is how long the last words of a failed end may take to reach
	// the other, whose reader may be stalled for good.
	drainTime = 2 * time.Second
)

// An End is one side of a bridge. [Of] makes one.
type End interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Abort closes the end so that its peer sees a failure.
	Abort(why error)
	// Context ends when the end is known to take no more data. If its peer
	// closed in good order, the cause has the Reason Closed, as do the errors
	// of writes.
	Context() context.Context
}

// Join copies between a and b until both directions have ended, and closes
// both. It returns nil unless one of them failed.
func Join(a, b End) error { return JoinContext(context.Background(), a, b) }

// JoinContext is like Join, but aborts both ends soon after ctx has ended. Losing
// an end is not enough for that: what it sent in good order waits for the other
// end's reader, however long that stalls.
func JoinContext(ctx context.Context, a, b End) error {
	return (&Bridge{Ends: [2]End{a, b}}).Run(ctx, nil)
}

// A Bridge is two ends, and the bytes that were read from each and are yet to be written
// to the other. It needs no more to be carried on by another process, since an end
// that has given EOF gives it again, and a second CloseWrite does nothing.
type Bridge struct {
	Ends [2]End
	Held [2][]byte
	// Notes are for that process to read.
	Notes map[string]string
}

// ErrHalted says that a bridge has stopped copying, and has left its ends open.
var ErrHalted = errors.New("the bridge was halted")

// Abort aborts the ends that there are.
func (br *Bridge) Abort(why error) {
	for _, end := range br.Ends {
		if end != nil {
			end.Abort(why)
		}
	}
}

// Run is [JoinContext]. If halt is closed while neither end has failed, it returns
// [ErrHalted]. Halt must be closed soon after a link of the ends is frozen, or be nil.
func (br *Bridge) Run(ctx context.Context, halt <-chan struct{}) error {
	a, b := br.Ends[0], br.Ends[1]
	ab, ba := make(chan error, 1), make(chan error, 1)
	var pumps sync.WaitGroup
	defer pumps.Wait()
	pumps.Go(func() { ab <- pump(b, a, &br.Held[0]) })
	pumps.Go(func() { ba <- pump(a, b, &br.Held[1]) })

	err := supervise(ctx.Done(), halt, newDirection(b, ab), newDirection(a, ba))
	if halt != nil && errors.Is(err, link.ErrHandedOver) {
		<-halt
		for _, end := range br.Ends {
			_ = ConnOf(end).SetDeadline(time.Now()) // a closed end needs no waking
		}
		pumps.Wait()
		if err = cmp.Or(lateFailure(ab), lateFailure(ba), probeFailure(a), probeFailure(b)); err == nil {
			return ErrHalted
		}
	}
	for _, end := range []End{a, b} {
		if err != nil {
			end.Abort(err)
		} else {
			end.Close()
		}
	}
	return err
}

// lateFailure returns a pump's result if that is a failure which nobody has seen. The
// kernel reports a reset only once, so a successor would take it for EOF.
func lateFailure(result <-chan error) (err error) {
	if len(result) > 0 {
		err = <-result
	}
	if errors.Is(err, link.ErrHandedOver) || errors.Is(err, os.ErrDeadlineExceeded) || holdfast.ReasonOf(err) == holdfast.Closed {
		return nil
	}
	return err
}

type direction struct {
	to      End
	result  <-chan error    // nil once the direction is over
	refused <-chan struct{} // watched even then, since to may yet fail
}

func newDirection(to End, result <-chan error) *direction {
	return &direction{to: to, result: result, refused: to.Context().Done()}
}

// supervise waits for both directions to be over. When one end stops taking
// data, what it sent before is still passed on.
func supervise(stop, halt <-chan struct{}, ab, ba *direction) (failure error) {
	var giveUp <-chan time.Time
	for ab.result != nil || ba.result != nil {
		var err error
		select {
		case err = <-ab.result:
			ab.result = nil
		case err = <-ba.result:
			ba.result = nil
		case <-ab.refused:
			ab.result, ab.refused, err = nil, nil, context.Cause(ab.to.Context())
		case <-ba.refused:
			ba.result, ba.refused, err = nil, nil, context.Cause(ba.to.Context())
		case <-halt:
			return cmp.Or(failure, link.ErrHandedOver)
		case <-stop:
			if stop = nil; giveUp == nil {
				giveUp = time.After(drainTime)
			}
		case <-giveUp:
			return cmp.Or[error](failure, &holdfast.Error{Reason: holdfast.Shutdown, Detail: "the process that carried the stream has stopped"})
		}
		if halt != nil && errors.Is(err, link.ErrHandedOver) {
			return cmp.Or(failure, err)
		}
		if read, ok := errors.AsType[readError](err); ok {
			return read.error
		}
		if err != nil && failure == nil && holdfast.ReasonOf(err) != holdfast.Closed {
			failure, giveUp = err, time.After(drainTime)
		}
	}
	return failure
}

// A readError comes after all that its end sent, so nothing is left to drain.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// pump starts with what is held, and leaves there what it could not write.
func pump(dst, src End, held *[]byte) error {
	if len(*held) > 0 {
		n, err := dst.Write(*held)
		if *held = (*held)[n:]; err != nil {
			return err
		}
		*held = nil
	}
	buf := make([]byte, smallBuffer)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			if written, err := dst.Write(buf[:n]); err != nil {
				*held = buf[written:n]
				return err
			}
		}
		switch {
		case err == io.EOF: //nolint:errorlint // an error that wraps it is no clean end
			return dst.CloseWrite()
		case err != nil:
			return readError{err}
		case n == smallBuffer && len(buf) == smallBuffer:
			buf = make([]byte, largeBuffer)
		}
	}
}
