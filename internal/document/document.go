// Package document reads one YAML document as Kubernetes does, and finds the field and the line
// of a fault in it.
package document

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

const (
	// MaxDepth is the limit on nesting.
	MaxDepth         = 200
	maxExpandedBytes = 32 << 20
	// leastNodeBytes keeps millions of tiny values from filling the memory within that limit.
	leastNodeBytes = 64
)

// ChartHint is for text that may be a template.
const ChartHint = "if this is a chart, pass it through helm template"

var (
	// ErrTooDeep is for a document past [MaxDepth].
	ErrTooDeep = fmt.Errorf("is nested deeper than the limit of %d levels", MaxDepth)
	errAliases = fmt.Errorf("its aliases expand to more than the limit of %d MiB", maxExpandedBytes>>20)

	notFinite = regexp.MustCompile(`(?i)^[-+]?\.(inf|nan)$`)
)

// Converted is a document as JSON.
type Converted struct {
	JSON     []byte
	Repeated []Repeat
	// AliasBytes is about how much its aliases add once they are written out.
	AliasBytes int
}

// Repeat is a key that a mapping has twice, with its two lines. The last counts.
type Repeat struct {
	Key         string
	First, Last int
}

// Convert takes a document's parsed root, and changes nothing of it. The line is that of the error,
// or 1 for a fault of the whole.
func Convert(root *yaml.Node) (c Converted, line int, err error) {
	if line, err := c.survey(root, 1, false); err != nil {
		return c, line, err
	}
	text, err := yaml.Marshal(spelledOut(root, map[*yaml.Node]*yaml.Node{}))
	if err == nil {
		c.JSON, err = kubeyaml.YAMLToJSON(text)
	}
	if err != nil {
		return c, 1, fmt.Errorf("is not valid YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return c, 0, nil
}

// spelledOut returns a tree that the converter cannot misread. It would respell a key such as "on"
// or "1.30", let a merge override the keys before it, and refuse aliases far below our limit.
func spelledOut(node *yaml.Node, done map[*yaml.Node]*yaml.Node) *yaml.Node {
	node = target(node)
	if done[node] != nil {
		return done[node]
	}
	plain := &yaml.Node{Kind: node.Kind, Tag: node.Tag, Value: node.Value, Style: node.Style&yaml.TaggedStyle | yaml.FlowStyle}
	switch {
	case node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null":
		plain.Value = "null"
	case node.Kind == yaml.ScalarNode && (node.Style&^yaml.TaggedStyle != 0 || strings.Contains(node.Value, "\n")):
		plain.Style |= yaml.DoubleQuotedStyle
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			plain.Content = append(plain.Content, spelledOut(item, done))
		}
	case node.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			key, value := target(pair[0]), spelledOut(pair[1], done)
			if key.Tag == "!!merge" {
				plain.Content = slices.Insert(plain.Content, 0, &yaml.Node{Kind: yaml.ScalarNode, Value: "<<"}, value)
			} else {
				plain.Content = append(plain.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key.Value, Style: yaml.DoubleQuotedStyle}, value)
			}
		}
	}
	done[node] = plain
	return plain
}

// survey enforces the limits before any alias is written out, and finds what the converter has no line for.
func (c *Converted) survey(node *yaml.Node, depth int, aliased bool) (line int, err error) {
	if aliased {
		c.AliasBytes += max(len(node.Value)+len(`"",`), leastNodeBytes)
	}
	switch {
	case depth > MaxDepth:
		return 1, ErrTooDeep
	case c.AliasBytes > maxExpandedBytes:
		return 1, errAliases
	case node.Kind == yaml.AliasNode:
		return c.survey(node.Alias, depth+1, true)
	case node.Tag == "!!float" && notFinite.MatchString(node.Value):
		return node.Line, fmt.Errorf("%s is not a finite number (if it is text, put it in quotes)", node.Value)
	case node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle != 0 && node.Decode(new(string)) != nil:
		return node.Line, fmt.Errorf("%q is no %s", node.Value, node.Tag)
	case node.Kind == yaml.MappingNode && !aliased:
		if err := c.surveyKeys(node); err != nil {
			return 1, err
		}
	}
	for _, child := range node.Content {
		if line, err := c.survey(child, depth+1, aliased); err != nil {
			return line, err
		}
	}
	return 0, nil
}

func (c *Converted) surveyKeys(mapping *yaml.Node) error {
	later := map[string]int{}
	for i := len(mapping.Content) - 2; i >= 0; i -= 2 {
		key := target(mapping.Content[i])
		switch {
		case key.Kind != yaml.ScalarNode:
			return errors.New("has a key that is not text (" + ChartHint + ")")
		case key.Tag != "!!merge" && later[key.Value] > 0:
			c.Repeated = append(c.Repeated, Repeat{key.Value, key.Line, later[key.Value]})
		}
		later[key.Value] = key.Line
	}
	return nil
}

func target(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// Line finds a field such as "spec.containers[0].name", or else the nearest one above it.
func Line(node *yaml.Node, path string) int {
	line, rest := node.Line, ""
	var next *yaml.Node
	for i, child := range node.Content {
		name, value := strconv.Itoa(i), child
		if node.Kind == yaml.MappingNode {
			if i%2 == 1 {
				continue
			}
			name, value = child.Value, node.Content[i+1]
		}
		after, ok := strings.CutPrefix(path, "["+name+"]")
		if !ok {
			after, ok = strings.CutPrefix(strings.TrimPrefix(path, "."), name)
		}
		// Keys may hold dots, so the longest match wins.
		if ok && (after == "" || after[0] == '.' || after[0] == '[') && (next == nil || len(after) <= len(rest)) {
			line, rest, next = child.Line, after, value
		}
	}
	if rest == "" || len(next.Content) == 0 {
		return line
	}
	return Line(next, rest)
}
