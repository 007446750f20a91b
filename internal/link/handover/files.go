package handover

import (
	"encoding/json"
	"io"
	"os"

	"github.com/holdfast/holdfast/internal/base/statedir"
)

// An Attachment is some open files, of which any may be nil, and what is known of them.
type Attachment[T any] struct {
	About T
	Files []*os.File
}

type attachment struct {
	kind  string
	about []byte
	files []*os.File
}

// Attach gives the files to any successor, unless detach is called first. They must stay
// open until then. About must encode as JSON.
func Attach[T any](p *Process, kind string, about T, files ...*os.File) (detach func()) {
	if p == nil {
		return func() {}
	}
	a := &attachment{kind: kind, files: files}
	a.about, _ = json.Marshal(about)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attached[a] = struct{}{}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.attached, a)
	}
}

// saveAttachments needs the mutex.
func (p *Process) saveAttachments() {
	for a := range p.attached {
		saved := savedAttachment{Kind: a.kind, About: a.about}
		for _, file := range a.files {
			index := noFile
			if file != nil {
				index = p.keep(file)
			}
			saved.Files = append(saved.Files, index)
		}
		p.next.Attachments = append(p.next.Attachments, saved)
	}
}

// Attachments takes what the predecessor has attached under kind. Call it at most once,
// before [Process.Settle].
func Attachments[T any](p *Process, kind string) (all []Attachment[T]) {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, saved := range p.past.Attachments {
		a := Attachment[T]{Files: make([]*os.File, len(saved.Files))}
		if saved.Kind != kind || json.Unmarshal(saved.About, &a.About) != nil {
			continue
		}
		for i, index := range saved.Files {
			if index != noFile {
				a.Files[i], p.files[index] = p.files[index].(*os.File), nil
			}
		}
		all = append(all, a)
	}
	return all
}

const lockKind = "lock"

// Lock is [statedir.Lock]. A daemon that can be reloaded has the lock until its last
// successor exits, so no other can start between two of them.
func (p *Process) Lock(dir string) (io.Closer, error) {
	if p == nil || p.dial != nil || ErrUnsupported != nil {
		return statedir.Lock(dir)
	}
	if inherited := Attachments[struct{}](p, lockKind); len(inherited) > 0 {
		Attach(p, lockKind, struct{}{}, inherited[0].Files...)
		return io.NopCloser(nil), statedir.Protect(dir)
	}
	lock, err := statedir.Lock(dir)
	if err != nil {
		return nil, err
	}
	Attach(p, lockKind, struct{}{}, lock.(interface{ File() *os.File }).File())
	return io.NopCloser(nil), nil
}
