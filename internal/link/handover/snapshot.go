package handover

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"syscall"

	"github.com/holdfast/holdfast/internal/link"
)

// After its header a snapshot is JSON, which matches fields by name, so a field can be
// added under the same version. Any other change needs a new one, and code that reads the old.
const (
	formatVersion = 1
	formatHeader  = "holdfast snapshot %d\n"
)

// A snapshot names a socket by its index in Descriptors, and a link by its index in Links.
type snapshot struct {
	Executable  rawString
	Descriptors []int
	Listeners   []savedListener
	Links       []savedLink
	Bridges     []savedBridge
	Attachments []savedAttachment
	Values      map[string][]byte
}

// A rawString is a path or an address. It is escaped, since JSON alters what is not UTF-8.
type rawString string

// MarshalText implements [encoding.TextMarshaler].
func (s rawString) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(s))), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *rawString) UnmarshalText(text []byte) error {
	raw, err := url.PathUnescape(string(text))
	*s = rawString(raw)
	return err
}

type savedListener struct {
	Addr    rawString
	Sockets []int
}

type savedLink struct {
	Kind   string
	About  []byte // JSON
	State  *link.Snapshot
	Socket int // only of a local link
}

type savedBridge struct {
	Kind  string
	Ends  []savedEnd
	Notes map[string]string `json:",omitempty"`
}

type savedAttachment struct {
	Kind  string
	About []byte // JSON
	Files []int
}

// noFile stands for a nil file.
const noFile = -1

// A savedEnd is a stream, or a socket if Stream is 0.
type savedEnd struct {
	Link   int
	Stream uint64
	Socket int
	Held   []byte
}

func (s *snapshot) write(w io.Writer) error {
	if _, err := fmt.Fprintf(w, formatHeader, formatVersion); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(s)
}

func (s *snapshot) read(from io.Reader) error {
	r, version := bufio.NewReader(from), 0
	if _, err := fmt.Fscanf(r, formatHeader, &version); err != nil {
		return fmt.Errorf("read the snapshot's version: %w", err)
	}
	if err := checkFormat(version); err != nil {
		return err
	}
	return json.NewDecoder(r).Decode(s)
}

func checkFormat(version int) error {
	if version != formatVersion {
		return fmt.Errorf("the running daemon's snapshots have version %d, and this binary reads version %d; restart the daemon", version, formatVersion)
	}
	return nil
}

// keep returns the index of a socket that must stay open until Exec. The mutex is held.
func (p *Process) keep(socket syscall.Conn) int {
	p.sockets = append(p.sockets, socket)
	return len(p.sockets) - 1
}

// take opens an inherited socket. The mutex is held.
func take[T io.Closer](p *Process, index int, open func(*os.File) (T, error)) (T, error) {
	inherited := p.files[index]
	p.files[index] = nil
	if simulated, ok := inherited.(T); ok {
		return simulated, nil
	}
	file, _ := inherited.(*os.File) // open fails on nil
	defer file.Close()
	return open(file)
}
