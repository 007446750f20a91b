package alert

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/holdfast/holdfast/internal/rig"
	"github.com/holdfast/holdfast/internal/webhook"
)

var blocked = Alert{
	ID: "ID1", At: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Subject: "edge a", State: "unreachable",
	Reason: "presumed blocked", Advice: "give it a new IP address",
}

func TestMailReachesARealServer(t *testing.T) {
	addr := rig.FreeAddr(t)
	cmd := rig.Command(t, "aiosmtpd", "--nosetuid", "--listen", addr)
	cmd.Env = []string{"PYTHONUNBUFFERED=1"}
	server := cmd.Start().WaitPort(addr)
	channel, err := Mail(MailConfig{Server: "smtp://" + addr, To: []string{"ops@example.test", "Pager <pager@example.test>"}})
	if err != nil {
		t.Fatal(err)
	}
	if err := channel.Send(t.Context(), blocked); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "the message", func() bool { return strings.Contains(server.Stdout(), "END MESSAGE") })
	for _, want := range []string{
		"Subject: [holdfast] edge a is unreachable", "From: <ops@example.test>", "pager@example.test",
		"Reason: presumed blocked", "Advice: give it a new IP address",
	} {
		if !strings.Contains(server.Stdout(), want) {
			t.Errorf("no %q in:\n%s", want, server.Stdout())
		}
	}
	server.Kill()
	if channel.Send(t.Context(), blocked) == nil {
		t.Error("sent to a server that is gone")
	}
}

func TestMailRefusesBadSettings(t *testing.T) {
	to := []string{"ops@example.test"}
	for want, cfg := range map[string]MailConfig{
		"no recipient":     {Server: "smtp://localhost"},
		"recipient:":       {Server: "smtp://localhost", To: []string{"ops"}},
		"sender:":          {Server: "smtp://localhost", To: to, From: "me"},
		"a URL like":       {Server: "localhost:25", To: to},
		"put it in a file": {Server: "smtp://me:hunter2@localhost", To: to},
		"go together":      {Server: "smtp://me@localhost", To: to},
		"port":             {Server: "smtp://localhost:70000", To: to},
	} {
		if _, err := Mail(cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v, want %q", cfg, err, want)
		}
	}
}

func TestWebhookIsSignedJSON(t *testing.T) {
	const secret = "whsec_MDEyMzQ1Njc4OWFiY2RlZg=="
	verifier, err := standard.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	bodies := make(chan []byte, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if verifier.Verify(body, r.Header) != nil {
			w.WriteHeader(http.StatusUnauthorized)
		}
		bodies <- body
	}))
	defer server.Close()
	hook, err := webhook.New(server.URL, secret)
	if err != nil {
		t.Fatal(err)
	}
	defer hook.Close()
	if err := Webhook(hook).Send(t.Context(), blocked); err != nil {
		t.Fatal(err)
	}
	var got struct {
		Alert
		Text string
	}
	if err := json.Unmarshal(<-bodies, &got); err != nil || got.Alert != blocked || got.Text != blocked.Text() {
		t.Errorf("got %+v, %v", got, err)
	}
}
