package handover

import "os/exec"

// Linux ties a child to the thread that started it, and an exec ends all threads but the
// caller's. So one thread starts every child and calls [Process.Exec]. That must be the
// main thread, which is what it becomes in the successor.

// Run returns what daemon does, and starts its children meanwhile. The caller must be
// locked to the main thread.
func (p *Process) Run(daemon func() error) (err error) {
	go func() {
		defer close(p.stopped)
		err = daemon()
	}()
	for {
		select {
		case start := <-p.starts:
			start()
		case <-p.stopped:
			return err
		}
	}
}

// StartChild starts cmd so that a reload is not the death of its parent.
func (p *Process) StartChild(cmd *exec.Cmd) error {
	if p == nil {
		return cmd.Start()
	}
	started := make(chan error, 1)
	select {
	case p.starts <- func() { started <- cmd.Start() }:
		return <-started
	case <-p.stopped:
		return errStopping
	}
}
