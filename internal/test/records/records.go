// Package records checks that a daemon still reads what earlier ones have put in snapshots.
package records

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"testing"
	"time"
)

// Check requires a T to keep every value of the record that was saved under its name in a
// snapshot, in testdata/snapshot. If there is none, it saves one, and fails.
func Check[T any](t *testing.T, name string) {
	t.Helper()
	path := filepath.Join("testdata", "snapshot", regexp.MustCompile(`\W+`).ReplaceAllString(name, "-")+".json")
	var record T
	saved, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		fill(reflect.ValueOf(&record).Elem())
		saved, err = json.MarshalIndent(record, "", "\t")
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, append(saved, '\n'), 0o644))
		t.Errorf("%s is new; commit it, unless a released record has lost its name", path)
	}
	var before, after any
	err = errors.Join(err, json.Unmarshal(saved, &before), json.Unmarshal(saved, &record))
	again, failure := json.Marshal(record)
	if err = errors.Join(err, failure, json.Unmarshal(again, &after)); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	if !keeps(after, before) {
		t.Errorf("%s was read as %s", path, again)
	}
}

// keeps reports whether a JSON value is like an earlier one, but for new fields.
func keeps(now, before any) bool {
	switch before := before.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range before {
			if !keeps(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := now.([]any)
		for i, item := range before {
			if i >= len(items) || !keeps(items[i], item) {
				return false
			}
		}
		return true
	}
	return now == before
}

// fill leaves nothing in v zero that JSON would show.
func fill(v reflect.Value) {
	for _, sample := range []any{time.Unix(1e9, 0).UTC(), netip.MustParseAddrPort("192.0.2.1:443"), "text", true} {
		if sample := reflect.ValueOf(sample); v.Type() == sample.Type() || v.Kind() == sample.Kind() && v.Kind() != reflect.Struct {
			v.Set(sample.Convert(v.Type()))
			return
		}
	}
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(7)
	case v.CanUint():
		v.SetUint(7)
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value)
			}
		}
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key)
		fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fallthrough
	case kind == reflect.Array:
		fill(v.Index(0))
	}
}
