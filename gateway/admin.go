package gateway

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/atomicfile"
	"github.com/holdfast/holdfast/internal/textfile"
)

const (
	adminTokenFile = "admin.token"
	minAdminToken  = 16
)

func (g *Gateway) startAdmin() error {
	if g.cfg.Admin == "" {
		return nil
	}
	token, err := loadAdminToken(filepath.Join(g.cfg.Dir, adminTokenFile))
	if err != nil {
		return err
	}
	server, err := admin.Listen(g.ctx, g.cfg.Admin, admin.Config{
		Collectors: g.metrics.collectors, Ready: g.ready, Token: token, Logger: g.cfg.Logger,
	})
	if err != nil {
		return err
	}
	server.Handle("GET /api/v1/connections/{source}", http.HandlerFunc(g.serveConnection))
	g.mountMessages(server)
	g.mountDashboard(server)
	g.admin = server
	g.log.Info("admin server listening", "addr", server.Addr())
	g.run(server.Serve)
	return nil
}

// AdminAddr returns the address that Config.Admin led to, or nil without one.
func (g *Gateway) AdminAddr() net.Addr {
	if g.admin == nil {
		return nil
	}
	return g.admin.Addr()
}

func loadAdminToken(path string) (string, error) {
	text, err := textfile.Read(path, 1024)
	if errors.Is(err, fs.ErrNotExist) {
		token := rand.Text()
		return token, atomicfile.Write(path, []byte(token+"\n"))
	} else if err != nil {
		return "", err
	}
	token := strings.TrimSpace(text)
	if len(token) < minAdminToken {
		return "", fmt.Errorf("the token in %s has fewer than %d characters; delete the file to get a new one", path, minAdminToken)
	}
	return token, nil
}

func (g *Gateway) ready() error {
	if g.roster.isStopping() {
		return errors.New(stoppingText)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.gates) == 0 {
		return errors.New("the gateway is not listening yet")
	}
	return nil
}

// serveConnection tells a back end whose connection it has from an address.
func (g *Gateway) serveConnection(w http.ResponseWriter, r *http.Request) {
	source, err := netip.ParseAddrPort(r.PathValue("source"))
	if err != nil {
		http.Error(w, "the path must end in the connection's source, as IP:PORT", http.StatusBadRequest)
		return
	}
	found := g.inner.find(netip.AddrPortFrom(source.Addr().Unmap(), source.Port()), r.URL.Query().Get("service"))
	if len(found) == 0 {
		http.Error(w, "no open connection has that source", http.StatusNotFound)
		return
	}
	if len(found) > 1 {
		http.Error(w, "connections to several services have that source; add ?service=NAME", http.StatusConflict)
		return
	}
	peer := found[0].peer
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(struct { // the client may be gone
		Agent    string         `json:"agent"`
		Tenant   string         `json:"tenant"`
		Service  string         `json:"service"`
		Claimed  netip.AddrPort `json:"claimed"`
		Measured netip.AddrPort `json:"measured"`
		JA4      string         `json:"ja4"`
	}{peer.Agent, peer.Tenant, found[0].service, peer.Claimed, peer.Measured, peer.JA4})
}
