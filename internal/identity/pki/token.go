package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"encoding/base32"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"strings"
	"unicode"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/base/textfile"
	"github.com/holdfast/holdfast/internal/identity/pin"
)

const (
	// MaxTokenText is the most that [ParseToken] reads, spaces included. The
	// longest token has about 500 characters.
	MaxTokenText = 4096
	// SecretSize is the length of a token's secret in bytes.
	SecretSize = 20
	// markSize is how many of those bytes mark the installation. One more ends the
	// [Stamp], and the rest are random.
	markSize = 4

	tokenFamily    = "hf"
	tokenPrefix    = tokenFamily + "1_"
	checksumDigits = 8
	quotes         = "\"'`‘’“”"
)

// A Token lets an agent enrol. Its text is "hf1_", then the pin, the secret
// and the name in unpadded base32, then the CRC-32 of all the text so far as
// eight hexadecimal digits. It is all lower case, and a double click selects
// the whole of it.
type Token struct {
	Name   string // the public HOST:PORT
	Pin    pin.Pin
	Secret []byte // SecretSize bytes
}

// A Stamp places a CA: it has the mark of the installation, and then the low byte of the
// CA's serial. It begins a token's secret, and is in a gateway's certificate.
type Stamp []byte

// NewStamp returns the stamp of a CA in the installation whose first CA had that pin.
func NewStamp(first pin.Pin, serial int64) Stamp { return append(first[:markSize], byte(serial)) }

// NewSecret returns the secret for a token that pins the CA with that stamp.
func NewSecret(stamp Stamp) []byte {
	secret := make([]byte, SecretSize)
	rand.Read(secret[copy(secret, stamp):])
	return secret
}

// Installation tells the tokens of two installations apart, which their pins
// cannot once a CA has been rotated. It guards against mistakes and proves nothing.
func (t Token) Installation() string { return hex.EncodeToString(t.Secret[:markSize]) }

// Ahead reports whether the token's CA is one that a gateway of the same installation,
// by the word of its certificate, has yet to load.
func (t Token) Ahead(gateway *x509.Certificate) bool {
	stamp, _ := hex.DecodeString(gateway.Subject.SerialNumber)
	if len(stamp) <= markSize || !bytes.HasPrefix(t.Secret, stamp[:markSize]) {
		return false
	}
	rotations := t.Secret[markSize] - stamp[markSize]
	return rotations > 0 && rotations < MaxCAs
}

// String returns the token's text, secret included.
func (t Token) String() string {
	payload := slices.Concat(t.Pin[:], t.Secret, []byte(t.Name))
	text := tokenPrefix + strings.ToLower(tokenEncoding().EncodeToString(payload))
	return text + checksum(text)
}

// LogValue keeps the secret out of logs.
func (t Token) LogValue() slog.Value { return slog.StringValue("token for " + t.Name) }

// ParseToken reads a token as people paste it: spaces and line breaks
// anywhere, quotes around it, a byte-order mark and letter case make no
// difference. Its errors have the Reason BadToken and never quote the text.
func ParseToken(text string) (Token, error) {
	if len(text) > MaxTokenText {
		return Token{}, fault.New(holdfast.BadToken, "this is far too long to be a token")
	}
	text = tidy(text)
	if text == "" {
		return Token{}, fault.New(holdfast.BadToken, "the token is empty")
	}
	if !strings.HasPrefix(text, tokenFamily) {
		return Token{}, fault.New(holdfast.BadToken, "this is not a whole Holdfast token, which starts with %s", tokenPrefix)
	}
	end := len(text) - checksumDigits
	if end < len(tokenPrefix) || text[end:] != checksum(text[:end]) {
		return Token{}, fault.New(holdfast.BadToken, "the token is cut short or mistyped; copy it again")
	}
	body, ok := strings.CutPrefix(text[:end], tokenPrefix)
	if !ok {
		return Token{}, fault.New(holdfast.BadToken, "the token is from a newer Holdfast; upgrade this program")
	}

	const secretAt, nameAt = len(pin.Pin{}), len(pin.Pin{}) + SecretSize
	payload, err := tokenEncoding().DecodeString(strings.ToUpper(body))
	if err != nil || len(payload) < nameAt {
		return Token{}, fault.New(holdfast.BadToken, "the token is malformed")
	}
	name, err := names.HostPort(string(payload[nameAt:]))
	if err != nil {
		return Token{}, fault.New(holdfast.BadToken, "the token holds no valid public name")
	}
	return Token{Name: name, Pin: pin.Pin(payload), Secret: payload[secretAt:nameAt:nameAt]}, nil
}

// tidy removes what editors, terminals and chat programs add to a token.
func tidy(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, textfile.Decode([]byte(text)))
	return strings.Trim(text, quotes)
}

func tokenEncoding() *base32.Encoding { return base32.StdEncoding.WithPadding(base32.NoPadding) }

func checksum(text string) string {
	return fmt.Sprintf("%0*x", checksumDigits, crc32.ChecksumIEEE([]byte(text)))
}
