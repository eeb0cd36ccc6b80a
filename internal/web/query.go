package web

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/davit/davit/internal/explain"
)

const (
	defaultLimit = 50
	maxLimit     = 5000
	// maxText is beyond any search or name, and bounds the work of matching.
	maxText  = 4096
	maxWords = 150
)

// query holds a request's parameters.
type query struct {
	// words must each be somewhere in a row's text, in any letter case.
	words         []string
	offset, limit int
	order         nodeOrder
	subject       string
}

func parseQuery(values url.Values) (query, error) {
	q := query{words: strings.Fields(strings.ToLower(values.Get("q"))), limit: defaultLimit,
		order: nodeOrder(values.Get("sort")), subject: values.Get("subject")}
	if len(values.Get("q")) > maxText || len(q.words) > maxWords || len(q.subject) > maxText {
		return q, fmt.Errorf("q and subject may have %d bytes at most, and q %d words", maxText, maxWords)
	}
	if !slices.Contains([]nodeOrder{"", byName, emptiestFirst, fullestFirst}, q.order) {
		return q, fmt.Errorf("sort must be %s, %s or %s", byName, emptiestFirst, fullestFirst)
	}
	for name, n := range map[string]*int{"offset": &q.offset, "limit": &q.limit} {
		if values.Has(name) {
			var err error
			*n, err = strconv.Atoi(values.Get(name))
			if err != nil || *n < 0 {
				return q, fmt.Errorf("%s must be a whole number that is not negative", name)
			}
		}
	}
	q.limit = min(q.limit, maxLimit)
	return q, nil
}

// List is one page of the rows that match a search.
type List[T any] struct {
	Total  int `json:"total"`
	Offset int `json:"offset"`
	Items  []T `json:"items"`
}

// searchable is a row. Its text has every word that the page shows of it.
type searchable interface{ text() string }

func list[T searchable](rows []T, q query) List[T] {
	if len(q.words) > 0 {
		rows = slices.DeleteFunc(rows, func(row T) bool { return len(missing(q.words, row.text())) > 0 })
	}
	return cut(rows, q)
}

// missing returns the words that are not in the text.
func missing(words []string, text string) []string {
	text = strings.ToLower(text)
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.Contains(text, word) })
}

func cut[T any](rows []T, q query) List[T] {
	from := min(q.offset, len(rows))
	return List[T]{len(rows), from, append([]T{}, rows[from:min(from+q.limit, len(rows))]...)}
}

func (s state) explain(q query) (any, error) {
	subject, err := explain.ParseSubject(q.subject)
	switch {
	case err != nil:
		return nil, err
	case subject.Kind == explain.NodeKind:
		v := s.view()
		v.History = s.past()
		return v.Node(subject.Name, s.settings)
	case subject.Kind == explain.GroupKind:
		return s.latest.Group(subject.Name)
	}
	return nil, errors.New("a waiting pod's reasons are in api/pods")
}
