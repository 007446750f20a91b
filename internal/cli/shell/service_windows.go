package shell

import (
	"context"
	"strings"

	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/eventlog"
)

// asService calls run. If the service control manager started the process, its
// request to stop ends the context, and standard error goes to the event log.
func asService(ctx context.Context, env *Env, run func(context.Context) int) int {
	if is, err := svc.IsWindowsService(); err != nil || !is {
		return run(ctx)
	}
	if log, err := eventlog.Open(ServiceName); err == nil {
		defer log.Close()
		env.Stderr = eventWriter{log}
	}
	s := &service{ctx: ctx, run: run}
	if err := svc.Run(ServiceName, s); err != nil {
		report(env.Stderr, ServiceName, err)
		return exitFailed
	}
	return s.status
}

type service struct {
	ctx    context.Context
	run    func(context.Context) int
	status int
}

func (s *service) Execute(_ []string, requests <-chan svc.ChangeRequest, states chan<- svc.Status) (ownCode bool, code uint32) {
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	ended := make(chan int)
	go func() { ended <- s.run(ctx) }()
	states <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptShutdown}
	for {
		select {
		case s.status = <-ended:
			return s.status != exitDone, uint32(s.status)
		case request := <-requests:
			switch request.Cmd {
			case svc.Interrogate:
				states <- request.CurrentStatus
			case svc.Stop, svc.Shutdown:
				states <- svc.Status{State: svc.StopPending}
				stop()
			}
		}
	}
}

// An eventWriter makes an event of each write, which is one line of the log.
type eventWriter struct{ log *eventlog.Log }

func (w eventWriter) Write(p []byte) (int, error) {
	const id = 1
	return len(p), w.log.Info(id, strings.TrimSpace(string(p)))
}
