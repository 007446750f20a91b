package postgres

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const secret = "hunter2"

func TestAPasswordIsNeverPrinted(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://u:hunter2@db.test/fleet":                   `"fleet" at db.test:5432`,
		"postgresql://u@db.test:6000/fleet?password=hunter2":   `"fleet" at db.test:6000`,
		"postgres://u:a@hunter2@db.test/fleet":                 "percent-encoded",
		"postgres://u:hunter2@db.test/fleet?sslmode=sometimes": "sslmode",
		"postgres://u:hunter2@db.test:port/fleet":              "malformed",
		"postgres://u:12/hunter2@db.test/fleet":                "percent-encoded",
		"postgres://u:12?hunter2@db.test/fleet":                "percent-encoded",
		"postgres://u:12#hunter2@db.test/fleet":                "percent-encoded",
		"postgres://u:%hunter2@db.test/fleet":                  "percent-encoded",
		"postgres://db.test/fleet\npassword=hunter2":           "malformed",
		"host=db.test password=hunter2":                        "must have the form",
		"mysql://u:hunter2@db.test/fleet":                      "must have the form",
	} {
		if got := outcome(text); strings.Contains(got, secret) || !strings.Contains(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func outcome(text string) string {
	database, err := Parse(text)
	if err != nil {
		return err.Error()
	}
	return database.String()
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "@", "/", "1/", "?", "1?a=", "#", "%", ":", " ", "@a/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, start string) {
		if got := outcome("postgres://u:" + start + secret + "@db.test/fleet"); strings.Contains(got, secret) {
			t.Errorf("a password that starts with %q gave %q", start, got)
		}
	})
}

func TestOnlyAnUnansweredRequestEndsAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, server := net.Pipe()
		conn := watch(near)
		go func() {
			_, _ = io.CopyN(server, server, 1)
			_, _ = io.Copy(io.Discard, server)
		}()
		ask := func() error {
			_, _ = conn.Write([]byte("?"))
			_, err := conn.Read(make([]byte, 1))
			return err
		}
		if err := ask(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		start := time.Now()
		if err := ask(); err == nil || time.Since(start) != stallTimeout {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}
