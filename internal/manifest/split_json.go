package manifest

import (
	"bytes"

	"github.com/davit/davit/internal/document"
)

// jsonDocument reads one object or array. The elements of an array, or of an object's "items",
// are emitted one by one.
func (s *splitter) jsonDocument() error {
	document := piece{place: s.at, json: true}
	if err := s.jsonValue(&document); err != nil {
		return err
	}
	return s.emit(document)
}

// jsonValue reads up to the bracket that closes the first one. It drops indentation, which is
// most of what kubectl prints, and leaves the grammar to the decoder.
func (s *splitter) jsonValue(p *piece) error {
	var quoted, escaped, indenting bool
	for depth, size := 0, 0; size <= maxObjectBytes; size++ {
		c, err := s.in.ReadByte()
		if err != nil {
			return p.place.fault("the JSON that starts here never ends; the file may be cut short")
		}
		if indenting = indenting && c == ' '; indenting {
			continue
		}
		p.text = append(p.text, c)
		switch {
		case c == '\n' && quoted:
			return s.at.fault("a JSON string is not closed on this line")
		case c == '\n':
			s.at.Line++
			indenting = true
		case escaped:
			escaped = false
		case quoted:
			escaped, quoted = c == '\\', c != '"'
		case c == '"':
			quoted = true
		case c == '[' && p.place.Item == 0 && (depth == 0 || depth == 1 && opensItems(p.text)):
			p.envelope = true
			depth++
			if err := s.jsonItems(); err != nil {
				return err
			}
		case c == '{' || c == '[':
			if depth++; depth > document.MaxDepth {
				return p.place.fault("%w", document.ErrTooDeep)
			}
		case c == '}' || c == ']':
			if depth--; depth <= 0 {
				return nil
			}
		}
	}
	return p.place.tooLarge()
}

func opensItems(text []byte) bool {
	return bytes.HasSuffix(bytes.TrimRight(text[:len(text)-1], ": \t\r\n"), []byte(`"items"`))
}

// jsonItems emits the elements of an array, and stops before its closing bracket.
func (s *splitter) jsonItems() error {
	item, hint := 0, 0
	for gap := 0; gap <= maxObjectBytes; gap++ {
		ahead, _ := s.in.Peek(1)
		if len(ahead) == 0 || ahead[0] == ']' {
			return nil
		}
		switch ahead[0] {
		case '\n':
			s.at.Line++
			fallthrough
		case ' ', '\t', '\r', ',':
			_, _ = s.in.Discard(1)
			continue
		}
		item++
		p := piece{place: s.at, json: true, text: make([]byte, 0, hint)}
		p.place.Item = item
		if ahead[0] != '{' {
			return p.place.fault("%w", errNotAnObject)
		}
		if err := s.jsonValue(&p); err != nil {
			return err
		}
		if err := s.emit(p); err != nil {
			return err
		}
		gap, hint = 0, len(p.text)+len(p.text)/8
	}
	return s.at.tooLarge()
}
