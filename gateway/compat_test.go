package gateway

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/identity/pin"
	"github.com/holdfast/holdfast/internal/monitor/witness"
	"github.com/holdfast/holdfast/internal/test/rig/listing"
)

func TestTheAdminAPIAndTheAccessLogKeepToTheirListing(t *testing.T) {
	_, api := openWithAdmin(t)
	listing.Check(t, "testdata/json.txt", slices.Concat(api.Promises(), listing.JSON[accessLine]("the access log")))
}

func exchange[Request, Reply any](op control.Op) []string {
	return slices.Concat([]string{string(op)}, listing.JSON[Request](string(op)+" request"), listing.JSON[Reply](string(op)+" reply"))
}

func TestGatewaysAndWitnessesKeepToTheirListing(t *testing.T) {
	listing.Check(t, "testdata/wire/fields.txt", slices.Concat(
		exchange[relayRequest, bool](opRelay),
		exchange[string, bool](opPoll),
		exchange[dialRequest, holdfast.Peer](opDial),
		exchange[string, []AgentStatus](opAgents),
		exchange[control.None, control.None](opCertificates),
		exchange[[]string, []AgentStatus](opAgentsNamed),
		exchange[control.None, []admin.Carrier](opCarriers),
		exchange[string, serviceList](opServices),
		exchange[control.None, admin.Health](opHealth),
		exchange[witness.Request, witness.Reply]("witness"),
	))
}

// said returns the JSON of one line of the transcript.
func said[Name ~string](t *testing.T, alpn string, name Name) []byte {
	t.Helper()
	text, err := os.ReadFile("testdata/wire/1.txt")
	succeed(t, err)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, alpn+" "+string(name)+" "); ok {
			return []byte(strings.TrimSpace(rest))
		}
	}
	t.Fatalf("no release has said %q in %s", name, alpn)
	return nil
}

// covers reports whether one decoded JSON value says all that another does.
func covers(got, old any) bool {
	switch old := old.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for key, value := range old {
			ok = ok && covers(object[key], value)
		}
		return ok
	case []any:
		list, _ := got.([]any)
		return slices.EqualFunc(list, old, covers)
	}
	return got == old
}

// agree requires that an old line was read as want, and that what is written for
// want would tell an old reader the same.
func agree[T any](t *testing.T, old, written []byte, read, want T) {
	t.Helper()
	if !reflect.DeepEqual(read, want) {
		t.Errorf("%s\nwas read as %+v\nwant        %+v", old, read, want)
	}
	var before, now any
	succeed(t, errors.Join(json.Unmarshal(old, &before), json.Unmarshal(written, &now)))
	if !covers(now, before) {
		t.Errorf("%s\nis now written as\n%s", old, written)
	}
}

func witnessSays[M witness.Request | witness.Reply](t *testing.T, name string, want M) {
	t.Helper()
	old := said(t, witness.ALPN, name)
	read, err := witness.Read[M](strings.NewReader(string(old) + "\n"))
	var written bytes.Buffer
	succeed(t, errors.Join(err, witness.Write(&written, want)))
	line, _ := written.ReadBytes('\n') // a missing newline fails below
	agree(t, old, line[:len(line)-1], read, want)
}

func TestWitnessesOfEveryVersionAreUnderstood(t *testing.T) {
	east, west := netip.MustParseAddrPort("192.0.2.1:443"), netip.MustParseAddrPort("[2001:db8::2]:443")
	witnessSays(t, "report", witness.Request{Report: &witness.Report{
		Listen: east, Version: "v1.0.0", Pin: pin.Pin{0xff}, Age: time.Second,
		Self: witness.Result{Addr: east, Connect: time.Millisecond, Handshake: 2 * time.Millisecond},
		Mesh: []witness.Result{{Addr: west, Failure: "timed out"}},
		Load: witness.Load{Connections: 3, BytesPerSecond: 1.5, CPU: 0.25, MemoryUsed: 4, MemoryTotal: 5},
	}})
	witnessSays(t, "assignment", witness.Reply{Refusal: "not yet", Assignment: witness.Assignment{
		Interval: 10 * time.Second, Timeout: 5 * time.Second, ServerName: "edges.test",
		Targets: []witness.Target{{Addr: west, ServerName: "other.test"}},
	}})
	witnessSays(t, "trace", witness.Request{Trace: "east"})
	witnessSays(t, "arrival", witness.Reply{Arrival: witness.Arrival{Header: true, Source: true}})
}

func framed(value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(value))), value...)
}

func peerSays[T any](t *testing.T, name control.Op, want T) {
	t.Helper()
	old := said(t, cluster.ALPN, name)
	read, err := control.Receive[T](bytes.NewReader(framed(old)))
	var written bytes.Buffer
	succeed(t, errors.Join(err, control.Send(&written, want)))
	value := written.Bytes()[4:]
	if !bytes.Equal(written.Bytes(), framed(value)) {
		t.Errorf("%s is framed as %q", name, written.Bytes())
	}
	agree(t, old, value, read, want)
}

func TestGatewaysOfEveryVersionAreUnderstood(t *testing.T) {
	peer := holdfast.Peer{
		Agent: "acme", Tenant: "big", Claimed: netip.MustParseAddrPort("203.0.113.9:4000"), Measured: netip.MustParseAddrPort("192.0.2.1:5000"),
		SNI: "edges.test", ALPN: "holdfast/1", JA3: "three", JA4: "four", Handshake: 2 * time.Millisecond,
	}
	peerSays(t, opRelay, relayRequest{Chain: [][]byte{{1, 2}}, Peer: peer, Hello: []byte{8, 1}})
	peerSays(t, "relay-reply", true)
	peerSays(t, "relay-denial", false)
	peerSays(t, opDial, dialRequest{Target: control.Target{Agent: "acme", Service: "ssh"}, Key: "once"})
	peerSays(t, "dial-reply", peer)
	peerSays(t, opAgents, "acme")
	peerSays(t, "agents-reply", []AgentStatus{{Name: "acme", Online: true, Since: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), Gateway: "10.0.0.1:7444"}})

	_, err := control.Receive[control.None](bytes.NewReader(framed(said(t, cluster.ALPN, "failure"))))
	want := holdfast.Error{Reason: holdfast.Busy, Detail: "not now", RetryAfter: time.Second}
	if got, ok := errors.AsType[*holdfast.Error](err); !ok || *got != want {
		t.Errorf("a failure was read as %#v", err)
	}
}
