package proxy

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/holdfast/holdfast"
)

// Far above the few hundred bytes of a real proxy's answer.
const maxHeader = 16 << 10

var errNotHTTP = errors.New("the answer is not that of an HTTP proxy")

func httpConnect(conn io.ReadWriter, user *url.Userinfo, target string) error {
	req := &http.Request{
		Method: http.MethodConnect,
		URL:    &url.URL{Opaque: target},
		Host:   target,
		Header: http.Header{"User-Agent": {"holdfast"}},
	}
	if user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	header, err := readHeader(conn)
	if err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(header)), req)
	if err != nil {
		return errNotHTTP
	}
	resp.Body.Close()

	status := strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", http.StatusText(resp.StatusCode)))
	switch code := resp.StatusCode; {
	case code/100 == 2:
		return nil
	case code == http.StatusProxyAuthRequired, code == http.StatusUnauthorized: // tinyproxy's word for a wrong password
		return credentialsRefusal(user, " ("+status+")"+unlessBasic(resp.Header.Values("Proxy-Authenticate")))
	case code/100 == 5 && code != http.StatusNotImplemented:
		return refusal{holdfast.Network, "cannot reach " + target + " (" + status + ")"}
	}
	return refusal{holdfast.Proxy, "refuses to connect to " + target + " (" + status + ")"}
}

// unlessBasic explains why no password will do, if that is so.
func unlessBasic(challenges []string) string {
	basic := func(challenge string) bool { return strings.Contains(strings.ToLower(challenge), "basic") }
	if len(challenges) == 0 || slices.ContainsFunc(challenges, basic) {
		return ""
	}
	return "; it does not offer Basic authentication, the only kind supported"
}

// readHeader takes a byte at a time, since what follows belongs to the tunnel.
func readHeader(r io.Reader) ([]byte, error) {
	const start = "HTTP/"
	var header []byte
	var b [1]byte
	for !bytes.HasSuffix(header, []byte("\n\r\n")) && !bytes.HasSuffix(header, []byte("\n\n")) {
		if len(header) == maxHeader || len(header) == len(start) && string(header) != start {
			return nil, errNotHTTP
		}
		if _, err := io.ReadFull(r, b[:]); err != nil {
			return nil, fmt.Errorf("read the answer to CONNECT: %w", err)
		}
		header = append(header, b[0])
	}
	return header, nil
}
