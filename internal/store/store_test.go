package store

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/sync/errgroup"
)

func openTemp(t *testing.T, path string) *Gateway {
	t.Helper()
	g, err := OpenGateway(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

func TestFilesArePrivateAndWhereTheyWereAskedFor(t *testing.T) {
	dirs := []string{"plain", "a b#c%41&d=é"}
	if runtime.GOOS != "windows" {
		dirs = append(dirs, "what?mode=memory", `file:back\slash`)
	}
	t.Chdir(t.TempDir())
	for _, dir := range dirs {
		if err := os.Mkdir(dir, 0o750); err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(dir, "x.db")
		openTemp(t, path)
		for _, suffix := range []string{"", "-wal", "-shm"} {
			info, err := os.Stat(path + suffix)
			if err != nil {
				t.Fatal(err)
			}
			if runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
				t.Errorf("%s has mode %v", path+suffix, info.Mode())
			}
		}
	}
}

func TestEveryConnectionIsDurable(t *testing.T) {
	g := openTemp(t, filepath.Join(t.TempDir(), "x.db"))
	for range 2 {
		conn, err := g.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "fullfsync": "1", "foreign_keys": "1"} {
			var got string
			if err := conn.QueryRowContext(t.Context(), "PRAGMA "+pragma).Scan(&got); err != nil || got != want {
				t.Errorf("%s = %q, %v; want %q", pragma, got, err, want)
			}
		}
	}
}

func TestProcessesCreateAndWriteOneDatabaseAtOnce(t *testing.T) {
	const variable, processes, writes = "HOLDFAST_TEST_DATABASE", 4, 10
	if path := os.Getenv(variable); path != "" {
		g := openTemp(t, path)
		for i := range writes {
			if err := g.SetSettings(t.Context(), map[string]string{fmt.Sprint(os.Getpid(), i): "x"}); err != nil {
				t.Fatal(err)
			}
		}
		return
	}
	path := filepath.Join(t.TempDir(), "x.db")
	var group errgroup.Group
	for range processes {
		group.Go(func() error {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			cmd.Env = append(os.Environ(), variable+"="+path)
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	if got, err := openTemp(t, path).Settings(t.Context()); err != nil || len(got) != processes*writes {
		t.Errorf("got %d settings, %v; want %d", len(got), err, processes*writes)
	}
}

func TestAWriterBlocksNeitherOpeningNorReading(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x.db")
	undo := errors.New("undo")
	g := openTemp(t, path)
	err := g.Write(t.Context(), func(tx *sql.Tx) error {
		if _, err := tx.Exec(`INSERT INTO settings VALUES ('a', 'b')`); err != nil {
			return err
		}
		_, err := openTemp(t, path).Settings(t.Context())
		return errors.Join(undo, err)
	})
	if err == nil || err.Error() != undo.Error() {
		t.Fatal(err)
	}
	if got, err := g.Settings(t.Context()); err != nil || len(got) != 0 {
		t.Errorf("the failed write left %v, %v", got, err)
	}
}

func TestMigrations(t *testing.T) {
	db, err := openSQLite(t.Context(), filepath.Join(t.TempDir(), "x.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	const first, second = `CREATE TABLE a (n INTEGER); INSERT INTO a VALUES (1);`, `INSERT INTO a VALUES (2);`
	for _, step := range []struct {
		name    string
		schema  Schema
		scripts []string
		err     string
		sum     int
	}{
		{"a new database gets them all", AgentSchema, []string{first}, "", 1},
		{"none runs twice", AgentSchema, []string{first}, "", 1},
		{"a failure undoes the whole upgrade", AgentSchema, []string{first, second, "nonsense"}, "migration 0003_x.sql", 1},
		{"an upgrade runs the rest", AgentSchema, []string{first, second}, "", 3},
		{"a newer database is refused", AgentSchema, []string{first}, "schema version 2; this one knows up to 1", 3},
		{"the other schema is refused", GatewaySchema, []string{first, second}, "it has the agent schema", 3},
		{"a gap is refused", AgentSchema, []string{first, second, "", second}, "should be number 3", 3},
	} {
		files := fstest.MapFS{}
		for i, script := range step.scripts {
			if script != "" {
				files[fmt.Sprintf("migrations/%s/%04d_x.sql", step.schema, i+1)] = &fstest.MapFile{Data: []byte(script)}
			}
		}
		err := db.migrate(t.Context(), files, step.schema)
		if (err == nil) != (step.err == "") || err != nil && !strings.Contains(err.Error(), step.err) {
			t.Errorf("%s: got %v, want %q", step.name, err, step.err)
		}
		var sum int
		if err := db.QueryRow(`SELECT SUM(n) FROM a`).Scan(&sum); err != nil || sum != step.sum {
			t.Errorf("%s: sum = %d, %v; want %d", step.name, sum, err, step.sum)
		}
	}
}

func TestAForeignFileIsNamedAndLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "x.db")
	content := strings.Repeat("not a database\n", 100)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenGateway(t.Context(), path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want an error that names the file", err)
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != content {
		t.Errorf("the file changed: %v", err)
	}
}

func TestOnlyUnusedTokensAreForgotten(t *testing.T) {
	g := openTemp(t, filepath.Join(t.TempDir(), "x.db"))
	now := time.Now()
	add := func(hash string, at time.Time) error {
		return g.AddToken(t.Context(), Token{Hash: hash, Agent: hash, Created: at, Expires: at.Add(time.Hour)})
	}
	err := errors.Join(
		add("used", now), g.UseToken(t.Context(), "used", Agent{Key: "key", Enrolled: now}), add("stale", now),
		add("recent", now.Add(keepExpired)), add("new", now.Add(keepExpired+2*time.Hour)))
	if err != nil {
		t.Fatal(err)
	}
	for hash, want := range map[string]error{"used": nil, "stale": ErrNotFound, "recent": nil} {
		if _, err := g.Token(t.Context(), hash); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", hash, err, want)
		}
	}
}
