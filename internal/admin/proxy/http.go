package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/logs"
)

// reasonHeader tells a refusal from a service's own answer with the same status.
const reasonHeader = "Holdfast-Reason"

// maxResponseHeader bounds what a service can make the proxy hold.
const maxResponseHeader = 256 << 10

// Password returns the secret that a request shows to the proxy, or "". The
// Authorization header counts only in a CONNECT, since any other is the service's.
func Password(r *http.Request) string {
	credentials := r.Header.Get("Proxy-Authorization")
	if r.Method == http.MethodConnect {
		credentials = cmp.Or(credentials, r.Header.Get("Authorization"))
	}
	switch scheme, text, _ := strings.Cut(credentials, " "); strings.ToLower(scheme) {
	case "bearer":
		return strings.TrimSpace(text)
	case "basic":
		pair, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(text)) // what is left is a wrong password
		user, password, _ := strings.Cut(string(pair), ":")
		return cmp.Or(password, user)
	}
	return ""
}

// Challenge asks the client for a password.
func Challenge(w http.ResponseWriter, why error) {
	w.Header()["Proxy-Authenticate"] = []string{`Basic realm="holdfast"`, `Bearer realm="holdfast"`}
	refuse(w, http.StatusProxyAuthRequired, why)
}

// Refuse answers a request with an error that has a Reason.
func (p Proxy) Refuse(w http.ResponseWriter, why error) { refuse(w, p.status(why), why) }

func (p Proxy) status(err error) int {
	switch status := p.Status(err); {
	case holdfast.ReasonOf(err) == holdfast.NotExposed:
		return http.StatusNotFound
	case holdfast.ReasonOf(err) == holdfast.Unavailable, status == http.StatusUnauthorized: // the key is the proxy's own
		return http.StatusBadGateway
	default:
		return status
	}
}

func refuse(w http.ResponseWriter, status int, why error) {
	body := describe(w.Header(), why)
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client may be gone
}

// describe returns the body of a refusal, which is like the API's, and sets its headers.
func describe(h http.Header, why error) []byte {
	reason := string(holdfast.ReasonOf(why))
	var body bytes.Buffer
	_ = json.NewEncoder(logs.Escaping(&body)).Encode(map[string]string{"reason": reason, "error": why.Error()}) // strings always encode
	h.Set(reasonHeader, printable(reason))
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(body.Len()))
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	return body.Bytes()
}

// printable makes a peer's words fit for a status line.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text[:min(len(text), 400)])
}

// ServeHTTP takes a CONNECT, or a request for an http:// URL. The end of the request's
// context resets its stream.
func (p Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodConnect:
		p.connect(w, r)
	case r.URL.Scheme == "http":
		p.forward(w, r)
	default:
		p.Refuse(w, fault.Invalid("this proxy takes CONNECT SERVICE.AGENT:PORT, and requests for http://SERVICE.AGENT/"))
	}
}

func (p Proxy) connect(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		p.Refuse(w, fault.Invalid("CONNECT needs HTTP/1.1, and a server that lets go of the connection: %v", err))
		return
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered()) // they are there
	p.answerConnect(r.Context(), &clientConn{Conn: conn, early: bytes.Clone(early)}, r.URL.Hostname())
}

func (p Proxy) answerConnect(ctx context.Context, client *clientConn, host string) {
	stream, err := p.open(ctx, host)
	if err == nil {
		p.join(ctx, client, []byte("HTTP/1.1 200 Connection established\r\n\r\n"), stream)
		return
	}
	if p.park(client, host) {
		return
	}
	// Most clients show nothing of a refused CONNECT but its status line.
	refusal := http.Response{ProtoMajor: 1, ProtoMinor: 1, StatusCode: p.status(err), Header: http.Header{}, Close: true}
	refusal.Status = printable(fmt.Sprintf("%s: %v", holdfast.ReasonOf(err), err))
	body := describe(refusal.Header, err)
	refusal.Body, refusal.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	var answer bytes.Buffer
	_ = refusal.Write(&answer) // to memory
	client.refuse(answer.Bytes())
}

// forward gives each request a stream of its own, so none is sent on another's key.
func (p Proxy) forward(w http.ResponseWriter, r *http.Request) {
	stream, err := p.open(r.Context(), r.URL.Hostname())
	if err != nil {
		p.Refuse(w, err)
		return
	}
	defer stream.Close()
	// A client that does not read must not outlast its key.
	cut := make(chan struct{})
	stop := context.AfterFunc(r.Context(), func() {
		defer close(cut)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now()) // a writer may have none
	})
	defer func() {
		if !stop() {
			<-cut
		}
	}()
	w.Header()["Content-Type"] = nil // or the server would guess one
	(&httputil.ReverseProxy{
		// Proxy-Authorization is dropped with the other headers that are for one hop.
		Rewrite: func(to *httputil.ProxyRequest) {
			to.Out.URL.RawQuery = to.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, sent := to.In.Header[name]; sent {
					to.Out.Header[name] = values
				}
			}
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return stream, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxResponseHeader,
		},
		FlushInterval: -1,
		ModifyResponse: func(response *http.Response) error {
			response.Header.Del(reasonHeader)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			p.Refuse(w, fault.New(holdfast.Unavailable, "the service gave no HTTP response: %.300v", err))
		},
		ErrorLog: slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug),
	}).ServeHTTP(w, r)
}
