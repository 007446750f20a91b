package edge

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestValidateNamesTheMistake(t *testing.T) {
	origin := func(s string) func(*Config) { return func(c *Config) { c.Origins = []string{s} } }
	for want, spoil := range map[string]func(*Config){
		"listen is not set":       func(c *Config) { c.Listen = "" },
		`listen "443"`:            func(c *Config) { c.Listen = "443" },
		`listen ":70000"`:         func(c *Config) { c.Listen = ":70000" },
		"origin is not set":       func(c *Config) { c.Origins = nil },
		"65 origins":              func(c *Config) { c.Origins = slices.Repeat(c.Origins, 65) },
		"HOST:PORT":               origin("gateway.example"),
		"not a URL":               origin("https://gateway.example:443"),
		"brackets":                origin("2001:db8::1:443"),
		"neither an IP address":   origin("10.0.0.300:443"),
		"single host":             origin("0.0.0.0:7443"),
		"own listen address":      origin("127.0.0.1:443"),
		"no bind address":         func(c *Config) { c.Binds = []netip.Addr{netip.IPv6Loopback()} },
		"bind":                    func(c *Config) { c.Binds = []netip.Addr{netip.IPv4Unspecified()} },
		"tls, tcp or none":        func(c *Config) { c.Check = "http" },
		"check-interval":          func(c *Config) { c.CheckInterval = 0 },
		"turn reset-idle off":     func(c *Config) { c.IdleTimeout = 0 },
		"drain-timeout":           func(c *Config) { c.DrainTimeout = -1 },
		"shutdown-timeout":        func(c *Config) { c.ShutdownTimeout = -1 },
		"max-connections is 0":    func(c *Config) { c.MaxConnections = 0 },
		"max-per-source is -1":    func(c *Config) { c.MaxPerSource = -1 },
		"max-stalled-memory must": func(c *Config) { c.MaxStalledBytes = 0 },
	} {
		cfg := DefaultConfig()
		cfg.Listen, cfg.Origins = ":443", []string{"10.0.0.1:443"}
		if err := cfg.Validate(); err != nil {
			t.Fatal(err)
		}
		spoil(&cfg)
		if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
