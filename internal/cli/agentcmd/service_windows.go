package agentcmd

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/eventlog"
	"golang.org/x/sys/windows/svc/mgr"

	"github.com/holdfast/holdfast/internal/cli/shell"
)

const (
	// A virtual account has no password and no privilege, and exists while its
	// service does.
	serviceAccount = `NT SERVICE\` + shell.ServiceName
	// These go by their IDs, since their names differ between languages.
	systemAccount, administrators = "*S-1-5-18", "*S-1-5-32-544"

	restartDelay = 5 * time.Second
)

func installService(ctx context.Context, s service) (err error) {
	if s.user != "" {
		return shell.Usage(errors.New("--user is for macOS: here the agent runs as " + serviceAccount))
	}
	manager, err := connectManager()
	if err != nil {
		return err
	}
	defer manager.Disconnect() //nolint:errcheck // it only closes a handle
	created, err := manager.CreateService(shell.ServiceName, s.program, mgr.Config{
		DisplayName: "Holdfast agent", Description: "Keeps this host connected to its control plane.",
		StartType: mgr.StartAutomatic, ServiceStartName: serviceAccount,
	}, s.args()...)
	if err != nil {
		return err
	}
	defer created.Close()
	defer func() {
		if err != nil {
			err = errors.Join(err, created.Delete())
		}
	}()

	if err := s.grant(ctx); err != nil {
		return err
	}
	// The last action is repeated, so no count of failures needs resetting.
	if err := created.SetRecoveryActions([]mgr.RecoveryAction{{Type: mgr.ServiceRestart, Delay: restartDelay}}, windows.INFINITE); err != nil {
		return err
	}
	if err := created.SetRecoveryActionsOnNonCrashFailures(true); err != nil {
		return err
	}
	_ = eventlog.Remove(shell.ServiceName) // as left by an earlier attempt
	if err := eventlog.InstallAsEventCreate(shell.ServiceName, eventlog.Info); err != nil {
		return err
	}
	return created.Start()
}

// grant lets the service's account use its files, and shuts other users out of a
// new state directory. One that exists may hold anything, and loses no rights.
func (s service) grant(ctx context.Context) error {
	const inherited = ":(OI)(CI)F"
	grants := [][]string{
		{s.dir, "/grant", serviceAccount + inherited},
		{s.program, "/grant", serviceAccount + ":RX"},
		{s.config, "/grant", serviceAccount + ":R"},
	}
	if _, err := os.Stat(s.dir); err != nil {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return err
		}
		grants[0] = append(grants[0], systemAccount+inherited, administrators+inherited, "/inheritance:r")
	}
	if _, err := os.Stat(s.tokenFile); err == nil {
		grants = append(grants, []string{s.tokenFile, "/grant", serviceAccount + ":R"})
	}
	for _, args := range grants {
		if err := runTool(ctx, append([]string{"icacls"}, args...)...); err != nil {
			return err
		}
	}
	return nil
}

func uninstallService(context.Context) error {
	manager, err := connectManager()
	if err != nil {
		return err
	}
	defer manager.Disconnect() //nolint:errcheck // it only closes a handle
	installed, err := manager.OpenService(shell.ServiceName)
	if err != nil {
		return err
	}
	defer installed.Close()
	if _, err := installed.Control(svc.Stop); err != nil && !errors.Is(err, windows.ERROR_SERVICE_NOT_ACTIVE) {
		return err
	}
	return errors.Join(installed.Delete(), eventlog.Remove(shell.ServiceName))
}

func connectManager() (*mgr.Mgr, error) {
	manager, err := mgr.Connect()
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		err = shell.Hint(err, "run this as an administrator")
	}
	return manager, err
}
