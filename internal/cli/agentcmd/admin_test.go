package agentcmd

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/agent"
)

var adminRequests = map[string]string{
	"GET /healthz HTTP/1.0\n\n":                   "200 OK ok",
	"GET /readyz?x HTTP/1.1\r\nHost: a\r\n\r\n":   "503 Service Unavailable not connected: revoked",
	"GET /metrics HTTP/1.1\r\n\r\n":               `holdfast_agent_last_reason{reason="revoked"} 1`,
	"GET / HTTP/1.1\r\n\r\n":                      "404",
	"POST /metrics HTTP/1.1\r\n\r\n":              "405",
	"GET /healthz HTTP/1.1\r\n":                   "400",
	"\x16\x03\x01\n\n":                            "400",
	"GET /" + strings.Repeat("a", 1<<14) + "\n\n": "400",
}

// getAdmin returns the status and the body, as Go's own client reads them.
func getAdmin(t *testing.T, request string) string {
	raw := adminResponse(strings.NewReader(request), func() agent.Status { return agent.Status{Reason: holdfast.Revoked} })
	method, _, _ := strings.Cut(strings.Split(request, "\n")[0], " ")
	resp, err := http.ReadResponse(bufio.NewReader(strings.NewReader(raw)), &http.Request{Method: strings.TrimSpace(method)})
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.Status + " " + string(body)
}

func TestAdminAnswers(t *testing.T) {
	for request, want := range adminRequests {
		if got := getAdmin(t, request); !strings.Contains(got, want) {
			t.Errorf("%.40q: got %q, want %q", request, got, want)
		}
	}
}

func FuzzAdminAlwaysAnswersInHTTP(f *testing.F) {
	for request := range adminRequests {
		f.Add(request[:min(len(request), 100)])
	}
	f.Fuzz(func(t *testing.T, request string) { getAdmin(t, request) })
}
