package handover

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/wire"
)

var update = flag.Bool("update", false, "save a snapshot of the present version; a released one must stay as it is")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) *Process {
	p, err := Start(t.Context(), "", nil)
	must(t, err)
	return p
}

// connect gives two links a carrier, until one of them ends.
func connect(t *testing.T, agent, gateway *link.Link) {
	near, far := net.Pipe()
	c, err := agent.Attach(link.Path{Conn: near})
	must(t, err)
	go c.Run() //nolint:errcheck // the streams learn why it ended
	var attach wire.Attach
	must(t, wire.Read(far, wire.TypeAttach, &attach))
	c, err = gateway.Answer(link.Path{Conn: far}, &attach)
	must(t, err)
	go c.Run() //nolint:errcheck // as above
}

// record saves both ends of a link. One stream is parked at both, with bytes in each place
// where they can wait. The other two were never used, and one of them not even accepted.
func record(t *testing.T) []byte {
	p, incoming := start(t), make(chan *link.Stream, 1)
	agent := link.New(link.Config{Side: link.AgentSide, Grace: time.Minute})
	gateway := link.New(link.Config{Side: link.GatewaySide, Grace: time.Minute, Incoming: func(s *link.Stream) {
		if s.Service() != "new" {
			s.Accept()
			incoming <- s
		}
	}})
	connect(t, agent, gateway)
	open := func(service string) (near, far *link.Stream) {
		near, err := agent.Open(t.Context(), service)
		must(t, err)
		return near, <-incoming
	}
	near, far := open("parked")
	unused, _ := open("unused")
	_ = unused.CloseWrite()
	go agent.Open(t.Context(), "new") //nolint:errcheck // it is frozen
	_, _ = io.WriteString(near, "held, unread, ")
	held := make([]byte, len("held, "))
	_, _ = io.ReadFull(far, held)
	synctest.Wait()

	p.OnFreeze(func() {
		SaveLink(p, "gateway", "about", gateway, nil)
		synctest.Wait()
		_, _ = io.WriteString(near, "unsent")
		SaveLink(p, "agent", "about", agent, nil)
	})
	p.freeze()
	p.Park("near", &Bridge{Ends: [2]bridge.End{near}})
	p.Park("far", &Bridge{Ends: [2]bridge.End{far}, Held: [2][]byte{held}, Notes: map[string]string{"key": "hash"}})
	Attach(p, "program", "pid", nil)
	p.saveAttachments()
	Put(p, "answer", 42)
	var saved bytes.Buffer
	must(t, p.next.write(&saved))
	return saved.Bytes()
}

func resume(t *testing.T, saved []byte) {
	p := start(t)
	must(t, p.past.read(bytes.NewReader(saved)))
	var routed []string
	agent := Links[string](p, "agent")[0].Restore(link.Config{Side: link.AgentSide})
	gateway := Links[string](p, "gateway")[0].Restore(link.Config{Side: link.GatewaySide, Incoming: func(s *link.Stream) { routed = append(routed, s.Service()) }})
	defer agent.Close(errors.New("the test is over"))
	defer gateway.Close(errors.New("the test is over"))
	var near, far Bridge
	p.Adopt("near", func(b Bridge) error { near = b; return nil })
	p.Adopt("far", func(b Bridge) error { far = b; return nil })
	if attached := Attachments[string](p, "program"); len(attached) != 1 || attached[0].About != "pid" || len(attached[0].Files) != 1 {
		t.Errorf("the attachments are %v", attached)
	}
	answer, _ := Get[int](p, "answer")
	p.Settle(slog.New(slog.DiscardHandler))
	connect(t, agent, gateway)

	must(t, near.Ends[0].CloseWrite())
	rest, err := io.ReadAll(far.Ends[0])
	if got := string(far.Held[0]) + string(rest); got != "held, unread, unsent" || err != nil || far.Notes["key"] != "hash" {
		t.Errorf("read %q, %v, with the notes %v", got, err, far.Notes)
	}
	if answer != 42 || len(routed) != 2 {
		t.Errorf("the value is %d, and the streams %q were routed again; want 42, and the two that were never used", answer, routed)
	}
}

func TestSnapshotsOfEveryVersionAreResumed(t *testing.T) {
	path := func(version int) string { return fmt.Sprintf("testdata/%d.snapshot", version) }
	synctest.Test(t, func(t *testing.T) {
		present := record(t)
		if resume(t, present); *update {
			must(t, os.WriteFile(path(formatVersion), present, 0o644))
		}
		for version := 1; version <= formatVersion; version++ {
			saved, err := os.ReadFile(path(version))
			must(t, err)
			resume(t, saved)
		}
		time.Sleep(time.Minute) // for the carriers to linger
	})
}

func TestABinaryRefusesSnapshotsOfALaterVersion(t *testing.T) {
	t.Setenv(questionVariable, fmt.Sprintf(`{"format": %d, "dir": "."}`, formatVersion+1))
	var answer strings.Builder
	if err := Answer(t.Context(), &answer, ".", nil); err == nil || !strings.Contains(err.Error(), "restart the daemon") || answer.Len() > 0 {
		t.Errorf("the answer is %q, %v", answer.String(), err)
	}
	if err := new(snapshot).read(strings.NewReader(fmt.Sprintf(formatHeader, formatVersion+1))); err == nil || !strings.Contains(err.Error(), "version") {
		t.Errorf("reading one gave %v", err)
	}
}

func TestASnapshotKeepsPathsPeersAndPausesAsTheyAre(t *testing.T) {
	const path = "/opt/caf\xe9 100%/holdfast"
	peer := &holdfast.Peer{
		Agent: "acme", Tenant: "labs", Claimed: netip.MustParseAddrPort("[fe80::1%eth0]:1"), Measured: netip.MustParseAddrPort("[::ffff:192.0.2.1]:2"),
		Local: true, SNI: "sni", ALPN: "alpn", JA3: "ja3", JA4: "ja4", Handshake: time.Millisecond, Transport: "poll",
	}
	saved := snapshot{Executable: path, Listeners: []savedListener{{Addr: "unix:" + path}}, Links: []savedLink{
		{State: &link.Snapshot{Pause: holdfast.Pause{All: true}, PeerPause: holdfast.Pause{Services: []string{"ssh"}, Topics: []string{"job"}}}},
		{State: &link.Snapshot{Received: math.MaxUint64, Partial: []byte(path)}},
	}}
	streams := &saved.Links[0].State.Streams // whose type has no name here
	*streams = slices.Grow(*streams, 2)[:2]
	(*streams)[0].Remote, (*streams)[1].Remote = peer, &holdfast.Peer{}
	var file bytes.Buffer
	var got snapshot
	must(t, saved.write(&file))
	text := file.String()
	if must(t, got.read(&file)); !reflect.DeepEqual(got, saved) {
		t.Errorf("this was read as something else: %s", text)
	}
}
