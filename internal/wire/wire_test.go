package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast"
)

// These are the examples in docs/reference/protocol.md.
func TestFramesHaveTheSpecifiedBytes(t *testing.T) {
	for _, c := range []struct {
		t    Type
		m    proto.Message
		want string
	}{
		{TypeHello, &Hello{Version: 1}, "010000020801"},
		{TypeAttach, &Attach{Generation: 2, Received: 300}, "02000005080210ac02"},
		{TypeGoAway, &Failure{Reason: "busy", RetryAfterMs: 500}, "060000090a046275737918f403"},
	} {
		var b bytes.Buffer
		if err := Write(&b, c.t, c.m); err != nil || hex.EncodeToString(b.Bytes()) != c.want {
			t.Errorf("%v: got %x, %v; want %s", c.t, b.Bytes(), err, c.want)
		}
	}
}

func TestFrameTypesKeepTheirNumbers(t *testing.T) {
	var got []string
	for _, kind := range slices.Sorted(maps.Keys(typeNames)) {
		got = append(got, fmt.Sprintf("%02x %v", byte(kind), kind))
	}
	want := []string{
		"01 HELLO", "02 ATTACH", "03 ACK", "04 PING", "05 PONG", "06 GOAWAY", "07 ENROL", "08 ENROLLED",
		"09 ADVICE", "0a SIGHTINGS", "0b RENEW", "0c RENEWED",
		"81 OPEN", "82 DATA", "83 CREDIT", "84 FIN", "85 RESET", "86 RECLAIM", "87 REFUND", "88 PAUSE",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestAFailureTravelsWithoutItsCause(t *testing.T) {
	sent := &holdfast.Error{
		Reason: holdfast.Busy, Detail: "two\nlines" + strings.Repeat("é", maxDetail), RetryAfter: 48 * time.Hour,
		Err: errors.New("dial 10.0.0.5"),
	}
	var b bytes.Buffer
	_ = Write(&b, TypeGoAway, FailureOf(sent))
	got, ok := errors.AsType[Refusal](Read(&b, TypeHello, new(Hello)))
	if !ok || got.Err.Reason != holdfast.Busy || got.Err.RetryAfter != MaxRetryAfter {
		t.Fatalf("got %+v", got.Err)
	}
	if text := got.Error(); strings.ContainsAny(text, "\n5") || len(text) > maxDetail || !utf8.ValidString(text) {
		t.Errorf("got the text %q", text)
	}
}

func TestFieldsFromLaterVersionsAreIgnored(t *testing.T) {
	frame, _ := hex.DecodeString("010000050801f80701") // version 1, and field 127
	var hello Hello
	if err := Read(bytes.NewReader(frame), TypeHello, &hello); err != nil || hello.Version != 1 {
		t.Errorf("got %v, %v", &hello, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"010000020801", "060000090a046275737918f403", "01ffffff", "02000000"} {
		b, _ := hex.DecodeString(seed)
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		r := bytes.NewReader(input)
		err := Read(r, TypeHello, new(Hello))
		if read := len(input) - r.Len(); read > MaxFrame {
			t.Errorf("it read %d bytes", read)
		}
		if err != nil && strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("unprintable error %q", err)
		}
	})
}
