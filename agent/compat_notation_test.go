package agent

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// A term is one part of a payload in a transcript. Terms are encoded and matched
// without package wire or the generated code, so no change there can hide itself.
type term struct {
	field protowire.Number // zero for what is not a protobuf field
	text  string           // a literal, a $variable, or "{" with or without a frame's type before it
	inner []term           // between the braces
	loose bool             // the other side may say something else
}

// parseTerms reads words up to a closing brace or their end.
func parseTerms(words []string) (terms []term, rest []string) {
	for len(words) > 0 {
		var t term
		t.text, t.loose = strings.CutSuffix(words[0], "?")
		words = words[1:]
		if t.text == "}" {
			break
		}
		number, text, _ := strings.Cut(t.text, ":")
		if n, err := strconv.Atoi(number); err == nil {
			t.field, t.text = protowire.Number(n), text
		}
		if strings.HasSuffix(t.text, "{") {
			t.inner, words = parseTerms(words)
		}
		terms = append(terms, t)
	}
	return terms, words
}

// frameType returns the type of a frame within a stream, if t is one.
func (t term) frameType() (kind byte, ok bool) {
	_, err := fmt.Sscanf(t.text, "%02x{", &kind)
	return kind, err == nil
}

// A value is a protobuf varint as it is encoded, or else plain bytes.
type value struct {
	varint bool
	data   string
}

func number(n uint64) value { return value{true, string(protowire.AppendVarint(nil, n))} }
func blob(b []byte) value   { return value{false, string(b)} }

// variables holds what differs from one conversation to the next.
type variables map[string]value

func (vars variables) valueOf(t term) value {
	if t.text == "{" {
		return blob(vars.encode(t.inner))
	} else if kind, ok := t.frameType(); ok {
		return blob(frame{kind, vars.encode(t.inner)}.encode())
	} else if v, ok := vars[t.text]; ok {
		return v
	} else if text, err := strconv.Unquote(t.text); err == nil {
		return blob([]byte(text))
	} else if n, err := strconv.ParseUint(t.text, 10, 64); err == nil {
		return number(n)
	} else if b, err := hex.DecodeString(strings.TrimPrefix(t.text, "x")); err == nil {
		return blob(b)
	}
	panic("the transcript's " + t.text + " has no value")
}

func (vars variables) encode(terms []term) (b []byte) {
	for _, t := range terms {
		switch v := vars.valueOf(t); {
		case v.varint:
			b = append(protowire.AppendTag(b, t.field, protowire.VarintType), v.data...)
		case t.field != 0:
			b = protowire.AppendString(protowire.AppendTag(b, t.field, protowire.BytesType), v.data)
		case t.text == "{":
			b = protowire.AppendString(b, v.data)
		default:
			b = append(b, v.data...)
		}
	}
	return b
}

// match checks that payload says all that terms do, and sets the variables that
// were unknown. It may have further protobuf fields.
func (vars variables) match(terms []term, payload []byte) error {
	for i, t := range terms {
		if t.field != 0 {
			return vars.matchFields(terms[i:], payload)
		}
		if kind, ok := t.frameType(); ok {
			f, err := readFrame(bytes.NewReader(payload))
			if err != nil || f.kind != kind {
				return fmt.Errorf("%x is no frame of type %02x", payload, kind)
			}
			return errors.Join(vars.matchFields(t.inner, f.payload), vars.match(terms[i+1:], payload[len(f.encode()):]))
		}
		got, n := protowire.ConsumeBytes(payload)
		if t.text != "{" {
			n = min(len(vars.valueOf(t).data), len(payload))
			got = payload[:n]
		}
		if n < 0 {
			return protowire.ParseError(n)
		}
		if err := vars.matchValue(t, blob(got)); err != nil {
			return err
		}
		payload = payload[n:]
	}
	if len(payload) > 0 {
		return fmt.Errorf("%x is left over", payload)
	}
	return nil
}

func (vars variables) matchFields(terms []term, message []byte) error {
	fields := map[protowire.Number]value{}
	for len(message) > 0 {
		field, kind, n := protowire.ConsumeField(message)
		if n < 0 {
			return protowire.ParseError(n)
		}
		data := message[protowire.SizeTag(field):n]
		if kind == protowire.BytesType {
			data, _ = protowire.ConsumeBytes(data)
		}
		fields[field], message = value{kind == protowire.VarintType, string(data)}, message[n:]
	}
	for _, t := range terms {
		got, ok := fields[t.field]
		if !ok && !t.loose {
			return fmt.Errorf("field %d is missing", t.field)
		}
		if err := vars.matchValue(t, got); err != nil {
			return fmt.Errorf("field %d: %w", t.field, err)
		}
	}
	return nil
}

func (vars variables) matchValue(t term, got value) error {
	switch _, known := vars[t.text]; {
	case t.loose:
	case t.text == "{":
		return vars.matchFields(t.inner, []byte(got.data))
	case t.text[0] == '$' && !known:
		vars[t.text] = got
	case got != vars.valueOf(t):
		return fmt.Errorf("got %q, want %s", got.data, t.text)
	}
	return nil
}
