package bench

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/internal/test/rig"
)

// A tunnel is dialled from the agent's host, through an edge. It authenticates both
// of its ends, and encrypts with AES-128-GCM unless its name says otherwise.
type tunnel struct {
	name    string
	outward direction // from its entrance to the server
	// start returns once connections to entrance lead to server.
	start func(t *turn, h hosts, entrance, server string)
}

// Neither sshd nor stunnel reads the PROXY header that Holdfast's edge always sends.
// So the edge that all three can stand behind is HAProxy, at its fastest.
var (
	holdfastTunnel        = tunnel{"Holdfast", up, holdfastBehind(startEdge)}
	holdfastBehindHAProxy = tunnel{"Holdfast behind HAProxy", up, holdfastBehind(func(t *turn, h hosts, listen, origin string) {
		startHAProxy(t, h, listen, origin+" send-proxy-v2")
	})}
	openSSH = tunnel{"OpenSSH -R", down, openSSHWith("aes128-gcm@openssh.com")}
	// This is the cipher that ssh chooses by itself.
	openSSHChaCha = tunnel{"OpenSSH -R, ChaCha20", down, openSSHWith("chacha20-poly1305@openssh.com")}
	stunnel       = tunnel{"stunnel", up, startStunnel}
)

func startEdge(t *turn, h hosts, listen, origin string) {
	rig.Holdfast(t, "edge", "--listen", listen, "--origin", origin).On(h.gateway).Start().WaitLog("edge listening")
}

func startHAProxy(t *turn, h hosts, listen, origin string) {
	rig.Command(t, "haproxy", "-db", "-f", rig.File(t, "haproxy.cfg", fmt.Sprintf(`global
	nbthread 1
	maxconn 1000
	tune.pipesize 1048576
defaults
	mode tcp
	timeout connect 4s
	timeout client 350s
	timeout server 350s
	option splice-request
	option splice-response
listen edge
	bind %s
	server origin %s
`, listen, origin))).On(h.gateway).Start().WaitPort(listen)
}

func holdfastBehind(edge func(t *turn, h hosts, listen, origin string)) func(*turn, hosts, string, string) {
	return func(t *turn, h hosts, entrance, server string) {
		dir, front, origin := filepath.Join(t.TempDir(), "gateway"), h.edgeAddr(t), rig.FreeAddr(t)
		rig.Holdfast(t, "init", "--dir", dir, "--name", front).Output()
		rig.Holdfast(t, "edges", "add", "--dir", dir, "edge", front, "--source", "127.0.0.1").Output()
		token := rig.File(t, "token", rig.Holdfast(t, "token", "--dir", dir, "acme").Output())
		rig.Holdfast(t, "gateway", "--dir", dir, "--listen", origin, "--expose", "bulk="+server).On(h.gateway).Start().WaitLog("gateway listening")
		edge(t, h, front, origin)
		rig.Holdfast(t, "agent", "--dir", filepath.Join(t.TempDir(), "agent"), "--token-file", token,
			"--forward", entrance+"=bulk").On(h.agent).Start().WaitLog("connected")
	}
}

func openSSHWith(cipher string) func(*turn, hosts, string, string) {
	return func(t *turn, h hosts, entrance, server string) { startOpenSSH(t, h, entrance, server, cipher) }
}

func startOpenSSH(t *turn, h hosts, entrance, server, cipher string) {
	key := filepath.Join(t.TempDir(), "key") // for the host and the user alike
	rig.Command(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Output()
	must(t, os.MkdirAll("/run/sshd", 0o755)) // which its service would have made
	front, origin := h.edgeAddr(t), rig.FreeAddr(t)
	rig.Command(t, "sshd", "-D", "-e", "-f", rig.File(t, "sshd_config", fmt.Sprintf(`ListenAddress %s
HostKey %s
AuthorizedKeysFile %[2]s.pub
StrictModes no
PidFile none
UsePAM yes
`, origin, key))).On(h.gateway).Start().WaitLog("Server listening")
	startHAProxy(t, h, front, origin)
	host, port, err := net.SplitHostPort(front)
	must(t, err)
	// A session with a terminal turns Nagle's algorithm off at both ends.
	ssh := rig.Command(t, "ssh", "-F", "none", "-i", key, "-c", cipher, "-o", "BatchMode=yes",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "ExitOnForwardFailure=yes",
		"-R", entrance+":"+server, "-p", port, "-tt", host, "echo forwarding; exec sleep 60").On(h.agent).Start()
	rig.Eventually(t, "ssh to log in", func() bool { return ssh.Stdout() != "" })
}

func startStunnel(t *turn, h hosts, entrance, server string) {
	own := rig.NewCertificate(t, "tunnel.test") // for both ends alike
	start := func(on *rig.Host, client, accept, connect string) {
		rig.Command(t, "stunnel", rig.File(t, "stunnel.conf", fmt.Sprintf(`foreground = yes
syslog = no
debug = warning
[bulk]
client = %s
accept = %s
connect = %s
cert = %s
key = %s
CAfile = %[4]s
verifyPeer = yes
sslVersionMin = TLSv1.3
ciphersuites = TLS_AES_128_GCM_SHA256
`, client, accept, connect, own.Cert, own.Key))).On(on).Start().WaitPort(accept)
	}
	front, origin := h.edgeAddr(t), rig.FreeAddr(t)
	start(h.agent, "yes", entrance, front) // first, so that WaitPort's connection gets nowhere
	start(h.gateway, "no", origin, server)
	startHAProxy(t, h, front, origin)
}
