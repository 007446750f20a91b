package program

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link/handover"
)

// outputGrace is time to read what a program has left in its pipe. It is waited for
// only if a child of the program keeps the pipe open.
const outputGrace = time.Second

// A pipe is this end of one of a program's standard streams.
type pipe struct {
	file *os.File
	done chan struct{} // closed when no more is written or read

	mu   sync.Mutex
	data []byte // what is yet to be written, or has been kept
}

// feed writes data to file, which is nil if it has had it all, and closes it.
func feed(file *os.File, data []byte) *pipe {
	p := &pipe{file: file, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		if n, err := file.Write(data); errors.Is(err, os.ErrDeadlineExceeded) {
			p.data = data[n:]
			return
		}
		file.Close() // a program need not read its input
	}()
	return p
}

// drain reads for as long as anybody writes, so that neither the program nor a child that
// it leaves running is ever stopped by its output. Keep says how much of that stays.
func drain(file *os.File, kept []byte, keep func(kept, more []byte) []byte) *pipe {
	p := &pipe{file: file, done: make(chan struct{}), data: kept}
	go func() {
		defer close(p.done)
		_, _ = io.Copy(keeper{p, keep}, file) // a pipe fails only by ending
	}()
	return p
}

type keeper struct {
	*pipe
	keep func(kept, more []byte) []byte
}

func (k keeper) Write(more []byte) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.data = k.keep(k.data, more)
	return len(more), nil
}

// keepReply keeps one byte more than a reply may have, so that the mailbox sees the excess.
func keepReply(kept, more []byte) []byte {
	return append(kept, more[:min(len(more), max(holdfast.MaxReply+1-len(kept), 0))]...)
}

func keepComplaint(kept, more []byte) []byte {
	kept = append(kept, more...)
	return slices.Delete(kept, 0, max(len(kept)-maxComplaint, 0))
}

func keepNothing(_, _ []byte) []byte { return nil }

// kept is for after the program has exited.
func (p *pipe) kept() []byte {
	select {
	case <-p.done:
	case <-time.After(outputGrace):
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return bytes.Clone(p.data)
}

// halt stops the writing or the reading, and returns the pipe's data.
func (p *pipe) halt() []byte {
	_ = p.file.SetDeadline(time.Now()) // a closed pipe has stopped
	<-p.done
	return p.data
}

// release closes a drained pipe when its last writer has, in this process or in a successor.
func (p *pipe) release(process *handover.Process) {
	detach := handover.Attach(process, outputKind, struct{}{}, p.file)
	go func() {
		<-p.done
		detach()
		p.file.Close()
	}()
}
