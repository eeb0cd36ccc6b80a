package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/davit/davit/internal/explain"
)

const (
	defaultLimit = 50
	maxLimit     = 5000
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

func statusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	if _, ok := errors.AsType[*explain.NotFound](err); ok {
		return http.StatusNotFound
	}
	return http.StatusBadRequest
}

// List is one page of the rows that match a search.
type List[T any] struct {
	Total  int `json:"total"`
	Offset int `json:"offset"`
	Items  []T `json:"items"`
}

type searchable interface{ text() string }

func list[T searchable](rows []T, q query) List[T] {
	if len(q.words) > 0 {
		rows = slices.DeleteFunc(rows, func(row T) bool {
			text := strings.ToLower(row.text())
			return slices.ContainsFunc(q.words, func(word string) bool { return !strings.Contains(text, word) })
		})
	}
	from := min(q.offset, len(rows))
	return List[T]{len(rows), from, append([]T{}, rows[from:min(from+q.limit, len(rows))]...)}
}

func (s state) explain(q query) (any, error) {
	subject, err := explain.ParseSubject(q.subject)
	switch {
	case err != nil:
		return nil, err
	case subject.Kind == explain.NodeKind:
		return s.full.Node(subject.Name)
	case subject.Kind == explain.GroupKind:
		return s.latest.Group(subject.Name)
	}
	return nil, errors.New("a waiting pod's reasons are in api/pods")
}
