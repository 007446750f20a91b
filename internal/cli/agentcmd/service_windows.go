package agentcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/eventlog"
	"golang.org/x/sys/windows/svc/mgr"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/identity/enrolment"
)

const (
	// A virtual account has no password and no privilege, and exists while its
	// service does.
	serviceAccount = `NT SERVICE\` + shell.ServiceName
	// This goes by its ID, since its name differs between languages.
	administrators = "*S-1-5-32-544"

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

// grant lets the service's account use its files.
func (s service) grant(ctx context.Context) error {
	if err := makePrivate(ctx, s.dir); err != nil {
		return fmt.Errorf("shut other users out of %s: %w", s.dir, err)
	}
	grants := [][]string{
		{s.program, "/grant", serviceAccount + ":RX"},
		{s.config, "/grant", serviceAccount + ":R"},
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

// makePrivate leaves dir and all in it to the service, the system and the
// administrators, whoever made it. The owner changes too, since an owner can
// always grant itself access again.
func makePrivate(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	// A slip such as C:\ProgramData must not lock every other program out of its files.
	enrolled := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == enrolment.RecordFile })
	if i := slices.IndexFunc(entries, func(e os.DirEntry) bool { return e.IsDir() && e.Name() != "run" }); i >= 0 && !enrolled {
		return shell.Hint(fmt.Errorf("it holds the folder %s, which is not the agent's", entries[i].Name()), "set dir to a directory of the agent's own")
	}
	if err := setPrivateACL(dir); err != nil {
		return err
	}
	for _, entry := range entries {
		for _, change := range [][]string{{"/setowner", administrators}, {"/reset"}} {
			if err := runTool(ctx, slices.Concat([]string{"icacls", filepath.Join(dir, entry.Name())}, change, []string{"/T", "/L"})...); err != nil {
				return err
			}
		}
	}
	return nil
}

// setPrivateACL replaces dir's access list in one step, which icacls cannot.
func setPrivateACL(dir string) error {
	account, _, _, err := windows.LookupSID("", serviceAccount)
	if err != nil {
		return fmt.Errorf("find the account %s: %w", serviceAccount, err)
	}
	descriptor, err := windows.SecurityDescriptorFromString("O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;" + account.String() + ")")
	if err != nil {
		return err
	}
	owner, _, ownerErr := descriptor.Owner()
	acl, _, aclErr := descriptor.DACL()
	if err := errors.Join(ownerErr, aclErr); err != nil {
		return err
	}
	const parts = windows.OWNER_SECURITY_INFORMATION | windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
	return windows.SetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT, parts, owner, nil, acl, nil)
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
