package gateway

import (
	"testing"

	"github.com/holdfast/holdfast/internal/test/records"
)

func TestTheRecordsOfASavedSnapshotAreRead(t *testing.T) {
	records.Check[savedLink](t, linkKind)
	records.Check[savedSocket](t, idleKind)
	records.Check[savedObserver](t, observerKey)
	records.Check[string](t, idKey)
	records.Check[int64](t, feedKey)
}
