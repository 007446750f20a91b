package agentcmd

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/holdfast/holdfast/internal/base/errno"
	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/mailbox"
)

// errReaderLeft is no failure: what the reader did not take stays in the inbox.
var errReaderLeft = errors.New("the reader of the output has stopped")

// A printer writes records as JSON lines, and knows when one has arrived. After
// it is acknowledged, the output has the only copy.
type printer struct {
	encoder *json.Encoder
	file    *os.File // nil if a record has arrived once it is written
	mode    os.FileMode
}

func newPrinter(out io.Writer, peek bool) printer {
	p := printer{encoder: json.NewEncoder(logs.Escaping(out))}
	p.encoder.SetEscapeHTML(false)
	if f, ok := out.(*os.File); ok && !peek {
		if info, err := f.Stat(); err == nil {
			p.file, p.mode = f, info.Mode()
		}
	}
	return p
}

// print sends the IDs of the records that have arrived to shown, which must have
// room for them all.
func (p printer) print(ctx context.Context, records []mailbox.Record, shown chan<- []string) (err error) {
	if p.mode&(os.ModeNamedPipe|os.ModeSocket) != 0 {
		err = p.printInStep(ctx, records, shown)
	} else {
		err = p.printAll(records, shown)
	}
	if errno.Is(err, errno.BrokenPipe) {
		return errReaderLeft
	}
	return err
}

// printInStep never has more than one record in a pipe. A reader such as head
// takes all that is there and discards what it does not want, but it reads again
// only if it wants another line.
func (p printer) printInStep(ctx context.Context, records []mailbox.Record, shown chan<- []string) error {
	for _, r := range records {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := p.encoder.Encode(r); err != nil {
			return err
		}
		if err := awaitRead(ctx, p.file, p.mode); err != nil {
			return err
		}
		shown <- []string{r.ID}
	}
	return nil
}

func (p printer) printAll(records []mailbox.Record, shown chan<- []string) (err error) {
	var ids []string
	for _, r := range records {
		if err = p.encoder.Encode(r); err != nil {
			break
		}
		ids = append(ids, r.ID)
	}
	if p.file != nil && p.mode.IsRegular() {
		if err := p.file.Sync(); err != nil {
			return err
		}
	}
	if len(ids) > 0 {
		shown <- ids
	}
	return err
}
