package manifest

import (
	"bufio"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/davit/davit/internal/textfile"
)

// batchBytes is how much text is gathered before it is decoded.
const batchBytes = 2 << 20

// reader decodes pieces in batches on every core, and adds the results in the order of the input.
type reader struct {
	input     *Input
	bytesLeft int64

	batch []piece
	size  int
	// untyped are items that wait for the end of their List to learn their kind.
	untyped []piece
}

func (r *reader) readStream(name string, raw io.Reader) error {
	source := &meter{source: raw, left: new(int64(maxInputBytes))}
	text, err := textfile.NewReader(source)
	if err != nil {
		return fileError(name, err)
	}
	metered := &meter{source: text, left: &r.bytesLeft}
	s := splitter{in: bufio.NewReaderSize(metered, 64<<10), at: Place{File: name, Line: 1}, emit: r.take}
	splitErr := s.split()
	// A stream that broke off explains whatever else looks wrong.
	for _, m := range []*meter{source, metered} {
		if err := m.failure(); err != nil {
			return fileError(name, err)
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	if s.at.Document == 0 {
		r.input.notes.mention(emptyFiles, name)
	}
	return splitErr
}

func (r *reader) take(p piece) error {
	r.batch = append(r.batch, p)
	if r.size += len(p.text); r.size < batchBytes {
		return nil
	}
	return r.flush()
}

func (r *reader) flush() error {
	batch := r.batch
	r.batch, r.size = nil, 0
	return r.decodeAll(batch)
}

func (r *reader) decodeAll(pieces []piece) error {
	results := make([]decoded, len(pieces))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(pieces)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(pieces)); i = next.Add(1) - 1 {
				if results[i] = decode(pieces[i]); results[i].err != nil {
					next.Store(int64(len(pieces))) // Only the first fault is reported.
				}
			}
		})
	}
	workers.Wait()
	for i := range results {
		if err := r.keep(pieces[i], &results[i]); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) keep(p piece, d *decoded) error {
	if d.err != nil {
		return d.err
	}
	if r.input.count += max(1, len(d.entries)); r.input.count > maxObjects {
		return p.place.fault("the input holds more than the limit of %d objects", maxObjects)
	}
	if r.bytesLeft -= int64(d.aliasCost); r.bytesLeft < 0 {
		return p.place.fault("with its aliases written out, %w", errInputTooLarge)
	}
	for _, remark := range d.remarks {
		r.input.notes.add(remark)
	}
	for _, e := range d.entries {
		if err := r.input.add(e); err != nil {
			return err
		}
	}
	if d.untyped {
		r.untyped = append(r.untyped, p)
	}
	if !p.envelope {
		return nil
	}
	items := r.untyped
	r.untyped = nil
	for i := range items {
		items[i].list = &d.head
	}
	return r.decodeAll(items)
}
