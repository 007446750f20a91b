package pki

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/identity/pin"
)

// must stops the test binary at a failure to set a test up.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestKeyIsCreatedOnceAndPrivately(t *testing.T) {
	path := filepath.Join(t.TempDir(), "agent.key")
	if !must(LoadOrCreateKey(path)).Equal(must(LoadOrCreateKey(path))) {
		t.Error("the key changed")
	}
	if mode := must(os.Stat(path)).Mode(); runtime.GOOS != "windows" && mode.Perm() != 0o600 {
		t.Errorf("mode %v", mode)
	}
}

func TestDamagedKeyIsNeverReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "agent.key")
	for _, content := range []string{"", "junk", "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadOrCreateKey(path); err == nil || !strings.Contains(err.Error(), path+" is damaged") {
			t.Errorf("%q: got %v", content, err)
		}
		if string(must(os.ReadFile(path))) != content {
			t.Errorf("%q was replaced", content)
		}
	}
}

func TestLoadCARefusesAnotherKey(t *testing.T) {
	t.Chdir(t.TempDir())
	ca := must(NewCA(must(LoadOrCreateKey("ca.key"))))
	if err := ca.WriteCertificate("ca.crt"); err != nil {
		t.Fatal(err)
	}
	if must(LoadCA("ca.crt", "ca.key")).Pin() != ca.Pin() {
		t.Error("the pin changed")
	}
	must(LoadOrCreateKey("other.key"))
	if _, err := LoadCA("ca.crt", "other.key"); err == nil || !strings.Contains(err.Error(), "is not the key of") {
		t.Errorf("got %v", err)
	}
}

func TestGatewayCertificateSatisfiesAnOrdinaryClient(t *testing.T) {
	ca := must(NewCA(must(NewKey())))
	roots := x509.NewCertPool()
	roots.AddCert(ca.cert)
	for _, host := range []string{"agents.example.com", "192.0.2.1", "2001:db8::1"} {
		if _, err := must(ca.IssueGateway(host)).Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); err != nil {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestRolesCannotBeSwapped(t *testing.T) {
	ca, key := must(NewCA(must(NewKey()))), must(NewKey())
	want := Identity{Agent: "acme-01", Enrolment: "E1", Generation: 7}
	agent := must(x509.ParseCertificate(must(ca.IssueAgent(want, key.Public()))))
	gateway := must(ca.IssueGateway("example.com")).Leaf

	if got, _, err := (Lineage{ca}).VerifyAgent([]*x509.Certificate{agent}); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for name, cert := range map[string]*x509.Certificate{
		"gateway":     gateway,
		"CA":          ca.cert,
		"self-signed": must(SelfSigned(key)).Leaf,
		"foreign":     must(x509.ParseCertificate(must(must(NewCA(key)).IssueAgent(want, key.Public())))),
	} {
		if _, _, err := (Lineage{ca}).VerifyAgent([]*x509.Certificate{cert}); err == nil {
			t.Errorf("the %s certificate passed for an agent's", name)
		}
	}
	asServer := func(leaf *x509.Certificate) error {
		return ca.Pin().TLSConfig("").VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf, ca.cert}})
	}
	if asServer(gateway) != nil || asServer(agent) == nil {
		t.Errorf("as servers, the gateway got %v and the agent %v", asServer(gateway), asServer(agent))
	}
}

func TestEveryPinOfALineageWorksOnAWrongClock(t *testing.T) {
	first := must(NewCA(must(NewKey())))
	second := must(first.Succeed())
	lineage := Lineage{must(second.Succeed()), second, first}
	chain := must(x509.ParseCertificates(slices.Concat(must(lineage.IssueGateway("example.com", NewStamp(first.Pin(), 3))).Certificate...)))
	years := time.Now().Year() - 2000
	synctest.Test(t, func(t *testing.T) { // which starts in 2000
		check := func(want string) {
			for _, p := range lineage.Pins() {
				if err := (pin.Set{p}).Verify(chain); !strings.Contains(fmt.Sprint(err), want) {
					t.Errorf("in %d: got %v, want %q", time.Now().Year(), err, want)
				}
			}
		}
		const year = 365 * 24 * time.Hour
		check("<nil>")
		time.Sleep(time.Duration(years+40) * year)
		check("<nil>")
		time.Sleep(20 * year)
		check("clock is wrong")
	})
}

func TestACAMadeOnASlowClockIsNotExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if expiry := must(NewCA(must(NewKey()))).cert.NotAfter; expiry.Year() < 2070 {
			t.Errorf("it expires on %v", expiry)
		}
	})
}
