package agentcmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
	"github.com/holdfast/holdfast/internal/bridge"
	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/pki"
	"github.com/holdfast/holdfast/internal/proxy"
	"github.com/holdfast/holdfast/internal/sock"
	"github.com/holdfast/holdfast/internal/textfile"
)

type agentCmd struct {
	shell.DirFlag
	TokenFile        string           `placeholder:"FILE" help:"File with a token from \"holdfast token\". Needed only to enrol."`
	Name             string           `help:"The name to propose if the token is a fleet's. The default is the host's."`
	Expose           []shell.Exposure `placeholder:"NAME=HOST:PORT" help:"Let the gateway open streams to this TCP service."`
	Forward          []shell.Forward  `placeholder:"ADDR=NAME" help:"Listen here, and carry each connection to the gateway's service of that name."`
	FailbackInterval time.Duration    `default:"5m" help:"Longest wait between two looks for a better edge."`
	Proxy            string           `placeholder:"URL" help:"HTTP CONNECT or SOCKS5 proxy, or \"off\". By default HTTPS_PROXY, ALL_PROXY and NO_PROXY decide."`
	ProgramFlags
	shell.QuotaFlags
	shell.LogFlags
}

func (c *agentCmd) Run(ctx context.Context, env *shell.Env) error {
	if c.FailbackInterval <= 0 {
		return shell.Usage(errors.New("--failback-interval must be positive, as in 5m"))
	}
	if err := checkProxyFlag(c.Proxy); err != nil {
		return err
	}
	if err := names.Agent(c.Name); c.Name != "" && err != nil {
		return shell.Usage(fmt.Errorf("--name: %w", err))
	}
	if err := shell.CheckExposures(c.Expose); err != nil {
		return err
	}
	programs, err := c.programs()
	if err != nil {
		return err
	}
	log := c.Logger(env)

	// Ports come first, so that a mistake there does not spend the token.
	listeners := make([]net.Listener, len(c.Forward))
	for i, f := range c.Forward {
		ln, err := sock.Listen(ctx, f.Addr)
		if err != nil {
			return fmt.Errorf("--forward %s=%s: %w", f.Addr, f.Name, err)
		}
		defer ln.Close()
		listeners[i] = ln
	}

	a, err := c.open(log)
	if err != nil {
		return err
	}
	var forwards sync.WaitGroup
	defer forwards.Wait()
	defer a.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	if err := programs.register(a); err != nil {
		return err
	}
	for _, e := range c.Expose {
		if err := a.Expose(e.Name, e.Addr); err != nil {
			return err
		}
	}
	for i, f := range c.Forward {
		log.Info("forwarding", "addr", listeners[i].Addr(), "service", f.Name)
		forwards.Go(func() {
			bridge.Forward(ctx, listeners[i], log, func(ctx context.Context) (net.Conn, error) { return a.Dial(ctx, f.Name) })
		})
	}

	err = a.Wait(ctx)
	if holdfast.ReasonOf(err) == holdfast.Revoked {
		// A service manager would only start it again, and status must say why.
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return nil
	}
	return hintToken(err)
}

func (c *agentCmd) open(log *slog.Logger) (*agent.Agent, error) {
	token, unread := readToken(c.TokenFile)
	if unread != nil && !errors.Is(unread, fs.ErrNotExist) {
		return nil, unread
	}
	a, err := agent.Open(agent.Config{
		Dir: c.Dir, Token: token, Name: c.Name, FailbackInterval: c.FailbackInterval, Proxy: c.Proxy, Logger: log,
		OutboxQuota: int64(c.OutboxQuota), InboxQuota: int64(c.InboxQuota),
	})
	if holdfast.ReasonOf(err) != holdfast.BadToken || c.TokenFile == "" {
		return a, hintToken(err)
	}
	// The file may be deleted or emptied once it is used, but not before.
	if unread != nil {
		return nil, unread
	}
	if strings.TrimSpace(token) == "" {
		err = errors.New("the token file is empty")
	}
	return nil, shell.Hint(fmt.Errorf("%s: %w", c.TokenFile, err), tokenAdvice)
}

func checkProxyFlag(setting string) error {
	if _, err := proxy.Choose(setting, "", func(string) string { return "" }); err != nil {
		return shell.Usage(fmt.Errorf("--proxy: %w", err))
	}
	return nil
}

func readToken(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	token, err := textfile.Read(path, 2*pki.MaxTokenText) // UTF-16 takes twice the room
	if err != nil && strings.HasPrefix(path, "hf1_") {
		return "", shell.Usage(errors.New("--token-file takes the name of a file, not the token itself"))
	} else if err != nil {
		return "", fmt.Errorf("read the token: %w", err)
	}
	return token, nil
}

const tokenAdvice = "get one on the gateway's host with: holdfast token --dir DIR AGENT\nand pass it here with --token-file"

func hintToken(err error) error {
	switch holdfast.ReasonOf(err) {
	case holdfast.BadToken, holdfast.TokenUsed, holdfast.TokenExpired:
		return shell.Hint(err, tokenAdvice)
	case holdfast.NameTaken:
		return shell.Hint(err, "propose another with --name, or use a token that is made for this name")
	}
	return err
}
