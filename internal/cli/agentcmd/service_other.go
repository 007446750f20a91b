//go:build !windows

package agentcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/holdfast/holdfast/internal/cli/shell"
)

var errNoLaunchd = shell.Hint(errors.New("that is for Windows and macOS"),
	"on Linux, install the deb or the rpm, or copy deploy/systemd/holdfast-agent.service")

// thisLaunchd manages the system's own jobs.
var thisLaunchd = launchd{plist: "/Library/LaunchDaemons/" + shell.ServiceName + ".plist", run: runTool}

func installService(ctx context.Context, s service) error {
	if runtime.GOOS != "darwin" {
		return errNoLaunchd
	}
	s.user = cmp.Or(s.user, os.Getenv("SUDO_USER"))
	return thisLaunchd.install(ctx, s)
}

func uninstallService(ctx context.Context) error {
	if runtime.GOOS != "darwin" {
		return errNoLaunchd
	}
	return thisLaunchd.uninstall(ctx)
}

// A launchd is macOS's service manager.
type launchd struct {
	plist string
	run   func(ctx context.Context, command ...string) error
}

func (l launchd) install(ctx context.Context, s service) error {
	if s.user == "" {
		return shell.Usage(errors.New("run this with sudo, or name the agent's user with --user"))
	}
	if _, err := os.Stat(l.plist); err == nil {
		return shell.Hint(fmt.Errorf("%s exists", l.plist), "remove it first with: service uninstall")
	}
	// A directory that exists may hold anything, and so keeps its owner.
	if _, err := os.Stat(s.dir); err != nil {
		if err := l.run(ctx, "install", "-d", "-m", "700", "-o", s.user, s.dir); err != nil {
			return err
		}
	}
	for _, need := range [][2]string{{"-w", s.dir}, {"-r", s.config}, {"-x", s.program}} {
		if err := l.run(ctx, "sudo", "-u", s.user, "test", need[0], need[1]); err != nil {
			return fmt.Errorf("%s may not use %s: %w", s.user, need[1], err)
		}
	}
	if err := os.WriteFile(l.plist, []byte(s.plist()), 0o644); err != nil {
		return err
	}
	if err := l.run(ctx, "launchctl", "bootstrap", "system", l.plist); err != nil {
		return errors.Join(err, os.Remove(l.plist))
	}
	return nil
}

func (l launchd) uninstall(ctx context.Context) error {
	const job = "system/" + shell.ServiceName
	if loaded := l.run(ctx, "launchctl", "print", job) == nil; loaded {
		if err := l.run(ctx, "launchctl", "bootout", job); err != nil {
			return err
		}
	}
	return os.Remove(l.plist)
}

const plistFormat = `<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
	<key>Label</key>%s
	<key>ProgramArguments</key><array>%s</array>
	<key>UserName</key>%s
	<key>StandardErrorPath</key>%s
	<key>KeepAlive</key><true/>
</dict>
</plist>
`

func (s service) plist() string {
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	elements := func(texts ...string) string {
		for i, text := range texts {
			texts[i] = "<string>" + escape.Replace(text) + "</string>"
		}
		return strings.Join(texts, "")
	}
	return fmt.Sprintf(plistFormat, elements(shell.ServiceName), elements(s.program)+elements(s.args()...),
		elements(s.user), elements(filepath.Join(s.dir, "agent.log")))
}
