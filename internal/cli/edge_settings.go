package cli

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"

	"github.com/holdfast/holdfast/internal/cli/shell"
	"github.com/holdfast/holdfast/internal/edge"
	"github.com/holdfast/holdfast/internal/pin"
	"github.com/holdfast/holdfast/internal/textfile"
)

// maxEdgeFile is several times what the longest list of origins takes.
const maxEdgeFile = 64 << 10

// edgeSettings are the edge's flags, and so the keys of its file.
type edgeSettings struct {
	Listen  string       `placeholder:"ADDR" help:"Where clients connect, such as :443."`
	Origins []string     `name:"origin" aliases:"origins" placeholder:"HOST:PORT" help:"Where to forward. Repeat it for several."`
	Binds   []netip.Addr `name:"bind" placeholder:"IP" help:"Local address to dial origins from. Each brings its own source ports."`
	Pin     pin.Pin      `placeholder:"PIN" help:"The gateway's public pin, as \"holdfast pin\" prints it."`
	Admin   string       `placeholder:"ADDR" help:"Serve /metrics, /healthz and /readyz here."`

	Check         edge.Check    `default:"tls" help:"How to check origins: tls, tcp or none."`
	CheckInterval time.Duration `default:"2s" help:"Time between checks, and allowed for each."`

	ResetUnhealthy  bool          `negatable:"" default:"true" help:"Reset the connections to an origin that keeps failing its checks."`
	ResetRemoved    bool          `negatable:"" default:"true" help:"Reset the connections to a removed origin after --drain-timeout."`
	ResetIdle       bool          `negatable:"" default:"true" help:"Reset a connection that is silent for --idle-timeout."`
	DrainTimeout    time.Duration `default:"300s" help:"How long a removed origin keeps its connections."`
	IdleTimeout     time.Duration `default:"350s" help:"How long a connection may be silent."`
	ShutdownTimeout time.Duration `default:"30s" help:"How long connections may go on after SIGTERM."`

	MaxConnections   int        `default:"100000" help:"Most connections in all."`
	MaxPerSource     int        `default:"8192" help:"Most connections from one IPv4 address or IPv6 /64."`
	MaxStalledMemory shell.Size `default:"256MiB" help:"Most memory held for peers that have stopped reading."`

	shell.LogFlags
}

func (s edgeSettings) config() edge.Config {
	cfg := edge.Config{
		Listen: s.Listen, Origins: s.Origins, Binds: s.Binds,
		Check: s.Check, CheckInterval: s.CheckInterval,
		ResetUnhealthy: s.ResetUnhealthy, ResetRemoved: s.ResetRemoved, ResetIdle: s.ResetIdle,
		DrainTimeout: s.DrainTimeout, IdleTimeout: s.IdleTimeout, ShutdownTimeout: s.ShutdownTimeout,
		MaxConnections: s.MaxConnections, MaxPerSource: s.MaxPerSource, MaxStalledBytes: int64(s.MaxStalledMemory),
	}
	if s.Pin != (pin.Pin{}) {
		cfg.CheckTLS = s.Pin.TLSConfig("")
	}
	return cfg
}

func (s edgeSettings) sameButForOrigins(other edgeSettings) bool {
	other.Origins = s.Origins
	return reflect.DeepEqual(s, other)
}

// readEdgeFile returns the valid settings in the file at path, except that the
// flags given on line win.
func readEdgeFile(path string, line *kong.Context) (edgeSettings, error) {
	text, err := textfile.Read(path, maxEdgeFile)
	if err != nil {
		return edgeSettings{}, err
	}
	var given []*kong.Flag
	for _, step := range line.Path {
		if step.Flag != nil {
			given = append(given, step.Flag)
		}
	}
	settings, err := parseEdgeFile(text, given)
	if err != nil {
		return edgeSettings{}, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

// parseEdgeFile puts the file through the parser of flags, so that the two
// cannot differ in what they accept.
func parseEdgeFile(text string, given []*kong.Flag) (s edgeSettings, err error) {
	text = strings.ReplaceAll(text, "\u00a0", " ") // as pasted from a web page; no value holds one
	var file map[string]any
	if err := toml.Unmarshal([]byte(text), &file); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			row, _ := syntax.Position()
			err = fmt.Errorf("line %d: %w", row, err)
		}
		return s, err
	}
	parser := kong.Must(&s, kong.NoDefaultHelp())
	args, err := flagsOf(file, parser.Model.Flags)
	if err != nil {
		return s, err
	}
	if _, err := parser.Parse(args); err != nil {
		return s, errors.New(strings.TrimPrefix(err.Error(), "--"))
	}
	for _, winner := range given {
		if flag := findFlag(parser.Model.Flags, winner.Name); flag != nil {
			flag.Target.Set(winner.Target)
		}
	}
	return s, s.config().Validate()
}

// flagsOf spells a TOML table as a command line.
func flagsOf(file map[string]any, flags []*kong.Flag) (args []string, err error) {
	keyOf := make(map[*kong.Flag]string)
	for _, key := range slices.Sorted(maps.Keys(file)) {
		flag := findFlag(flags, strings.ToLower(strings.ReplaceAll(key, "_", "-")))
		values, isList := file[key].([]any)
		switch {
		case flag == nil:
			return nil, fmt.Errorf("unknown key %q: the keys are the flags in \"holdfast edge --help\"", key)
		case keyOf[flag] != "":
			return nil, fmt.Errorf("%s and %s are the same setting", keyOf[flag], key)
		case !isList:
			values = []any{file[key]}
		case !flag.IsSlice():
			return nil, fmt.Errorf("%s takes one value, not a list", key)
		}
		keyOf[flag] = key
		for _, value := range values {
			switch value.(type) {
			case string, int64, float64, bool:
				args = append(args, "--"+flag.Name+"="+strings.TrimSpace(fmt.Sprint(value)))
			default:
				return nil, fmt.Errorf("%s: want a string, a number, true or false", key)
			}
		}
	}
	return args, nil
}

func findFlag(flags []*kong.Flag, name string) *kong.Flag {
	for _, flag := range flags {
		if flag.Name == name || slices.Contains(flag.Aliases, name) {
			return flag
		}
	}
	return nil
}
