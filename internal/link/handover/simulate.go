package handover

import (
	"context"
	"io"
	"net"
	"syscall"
)

// A Dial connects to a back end on a simulated network.
type Dial func(ctx context.Context, addr string) (net.Conn, error)

// Simulate is [Start] for a daemon in a simulation. It checks no successor, and
// [Process.Export] and the successor's [Process.Import] take the place of the exec.
func Simulate(ctx context.Context, dial Dial) *Process {
	p := newProcess(ctx, "", nil)
	p.dial, p.next.Executable = dial, "simulated"
	return p
}

// SimulatedDial is nil in a real process.
func (p *Process) SimulatedDial() Dial {
	if p == nil {
		return nil
	}
	return p.dial
}

// Export writes the snapshot of a daemon that has stopped, and returns the sockets that
// must stay open.
func (p *Process) Export(w io.Writer) ([]syscall.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sockets, p.next.write(w)
}

// Import takes what the predecessor has exported, before the daemon starts.
func (p *Process) Import(r io.Reader, sockets []syscall.Conn) error {
	for _, socket := range sockets {
		p.files = append(p.files, socket.(io.Closer))
	}
	return p.past.read(r)
}
