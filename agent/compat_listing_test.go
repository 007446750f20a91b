package agent

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/holdfast/holdfast/internal/probe"
	"github.com/holdfast/holdfast/internal/rig/listing"
)

// This covers what a transcript cannot see the real side act on.
func TestTheProtocolsFieldsKeepToTheirListing(t *testing.T) {
	lines := []string{"a probe's ALPN is " + probe.ALPN}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		if !strings.HasPrefix(string(file.Package()), "holdfast.") {
			continue
		}
		for i := range file.Messages().Len() {
			lines = append(lines, fieldsOf(file.Messages().Get(i))...)
		}
	}
	listing.Check(t, "testdata/wire/fields.txt", lines)
}

func fieldsOf(message protoreflect.MessageDescriptor) (lines []string) {
	for i := range message.Fields().Len() {
		f := message.Fields().Get(i)
		lines = append(lines, fmt.Sprintf("%s = %d, %v %v", f.FullName(), f.Number(), f.Cardinality(), f.Kind()))
	}
	for i := range message.Messages().Len() {
		lines = append(lines, fieldsOf(message.Messages().Get(i))...)
	}
	return lines
}
