package kubeclient

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
)

type cutsKey struct{}

// WithCuts lets the answers to requests lack some fields. Such an object must never be written back.
func WithCuts(ctx context.Context, cuts Cuts) context.Context {
	return context.WithValue(ctx, cutsKey{}, cuts)
}

// Trim is for a client configuration's Wrap method. It makes the cuts that a request allows before
// the answer is decoded, since most of a pod or a node is otherwise decoded only to become garbage.
func Trim(next http.RoundTripper) http.RoundTripper {
	return wrapper{next, func(r *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		cuts, allowed := r.Context().Value(cutsKey{}).(Cuts)
		if err != nil || !allowed {
			return response, err
		}
		body := &trimmedBody{ReadCloser: response.Body, cuts: cuts}
		switch response.Header.Get("Content-Type") {
		case runtime.ContentTypeProtobuf:
			response.Body, response.ContentLength, body.fill = body, -1, body.readAll
		case runtime.ContentTypeProtobuf + ";stream=watch":
			response.Body, body.fill = body, body.readEvent
		}
		return response, nil
	}}
}

// trimmedBody passes on as it is whatever an error has cut short, and then the error.
type trimmedBody struct {
	io.ReadCloser
	cuts  Cuts
	fill  func() error
	ready bytes.Buffer
	err   error
}

func (b *trimmedBody) Read(p []byte) (int, error) {
	if b.ready.Len() == 0 && b.err == nil {
		b.ready.Reset()
		b.err = b.fill()
	}
	if b.ready.Len() == 0 {
		return 0, b.err
	}
	return b.ready.Read(p)
}

// pages are room for whole answers, of which a list has many in a row.
var pages = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (b *trimmedBody) readAll() error {
	page := pages.Get().(*bytes.Buffer)
	defer pages.Put(page)
	page.Reset()
	if _, err := page.ReadFrom(b.ReadCloser); err != nil {
		b.ready.Write(page.Bytes())
		return err
	}
	b.ready.Write(b.cuts.envelope(page.Bytes()))
	return io.EOF
}

// readEvent reads one, which comes after its length.
func (b *trimmedBody) readEvent() error {
	const header = 4
	if _, err := io.CopyN(&b.ready, b.ReadCloser, header); err != nil {
		return err
	}
	if _, err := io.CopyN(&b.ready, b.ReadCloser, int64(binary.BigEndian.Uint32(b.ready.Bytes()))); err != nil {
		return err
	}
	size := len(b.cuts.event(b.ready.Bytes()[header:]))
	binary.BigEndian.PutUint32(b.ready.Bytes(), uint32(size))
	b.ready.Truncate(header + size)
	return nil
}
