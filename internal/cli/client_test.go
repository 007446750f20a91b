package cli

import (
	"bytes"
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/cli/shell"
)

func openedDirectory(t *testing.T) (*installation.Installation, shell.DirFlag) {
	dir := t.TempDir()
	in, err := installation.Init(t.Context(), dir, installation.Settings{Name: "edges.test:443"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { in.Close() })
	return in, shell.DirFlag{Dir: dir}
}

func TestAGatewayThatCannotBeAskedIsNotTakenForStopped(t *testing.T) {
	_, dir := openedDirectory(t)
	socket := control.NewServer("a gateway of another release")
	defer socket.Close()
	if err := socket.Listen(dir.Dir); err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	env, flags := &shell.Env{Stdout: &out, Stderr: &out}, gatewayFlags{Dir: dir.Dir}
	if err := (&edgesRoutesCmd{gatewayFlags: flags}).Run(t.Context(), env); err == nil || out.Len() > 0 {
		t.Errorf("routes gave %v: %s", err, &out)
	}
	if err := (&edgesListCmd{gatewayFlags: flags}).Run(t.Context(), env); err != nil || !strings.Contains(out.String(), "cannot be asked") {
		t.Errorf("list gave %v: %s", err, &out)
	}
}

func TestABackupThatCannotBeLoggedIsStillASuccess(t *testing.T) {
	in, dir := openedDirectory(t)
	const refuse = `CREATE TRIGGER refuse BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'no room'); END`
	err := in.Store().Write(t.Context(), func(tx *sql.Tx) error {
		_, err := tx.ExecContext(t.Context(), refuse)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	backup := backupCmd{DirFlag: dir, File: filepath.Join(t.TempDir(), "backup")}
	err = backup.Run(t.Context(), &shell.Env{Stdout: &out, Stderr: &out})
	if text := out.String(); err != nil || !strings.Contains(text, "Wrote") || !strings.Contains(text, "no room") {
		t.Errorf("got %v: %s", err, text)
	}
}

func TestABackupOnStandardOutputCanBeRestored(t *testing.T) {
	_, dir := openedDirectory(t)
	file, restored, scratch := filepath.Join(t.TempDir(), "backup"), t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", scratch)
	var out, complaints bytes.Buffer
	if err := (&backupCmd{DirFlag: dir, File: "-"}).Run(t.Context(), &shell.Env{Stdout: &out, Stderr: &complaints}); err != nil || complaints.Len() > 0 {
		t.Fatalf("got %v: %s", err, &complaints)
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
	if err := os.WriteFile(file, out.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := installation.Restore(t.Context(), restored, file, nil); err != nil {
		t.Error(err)
	}
}
