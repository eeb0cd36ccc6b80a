package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

var (
	errLineEnds = errors.New("has line ends other than LF or CRLF")
	errAliases  = fmt.Errorf("its aliases expand to more than the limit of %d MiB", maxExpandedBytes>>20)

	yamlMessage = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
)

// parseYAML returns the root of a piece. Lines in its error count from the start of the file.
func parseYAML(p piece) (*yaml.Node, *Error) {
	decoder := yaml.NewDecoder(bytes.NewReader(p.text))
	var document yaml.Node
	err := decoder.Decode(&document)
	if errors.Is(err, io.EOF) {
		return &yaml.Node{Kind: yaml.ScalarNode}, nil
	}
	if err == nil {
		// What follows the document must not be dropped unseen.
		if err = decoder.Decode(new(yaml.Node)); errors.Is(err, io.EOF) {
			return document.Content[0], nil
		}
	}
	if err == nil {
		return nil, p.place.fault("%w", errLineEnds)
	}
	return nil, yamlSyntaxError(p, err)
}

// slips are the usual causes of broken YAML, for which the parser has only obscure words.
var slips = []struct {
	sign *regexp.Regexp
	hint string
}{
	{regexp.MustCompile(`(?m)^ *\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile("(?m)^```"), "remove the Markdown fence"},
	{regexp.MustCompile(`(?m)^\s*(//|/\*)`), "comments start with #"},
	{regexp.MustCompile(`\x{a0}`), "the text has a no-break space"},
	{regexp.MustCompile(`\{\{`), chartHint},
}

const chartHint = "if this is a chart, pass it through helm template"

func yamlSyntaxError(p piece, err error) *Error {
	place, message := p.place, err.Error()
	if parts := yamlMessage.FindStringSubmatch(message); parts != nil {
		line, _ := strconv.Atoi(parts[1])
		place.Line, message = place.Line+max(line-1, 0), parts[2]
	}
	switch {
	case strings.Contains(message, "exceeded max depth"):
		return place.fault("%w", errTooDeep)
	case !utf8.Valid(p.text):
		return p.place.fault("is not text in UTF-8 or UTF-16")
	}
	for _, slip := range slips {
		if slip.sign.Match(p.text) {
			return place.fault("is not valid YAML: %s (%s)", message, slip.hint)
		}
	}
	return place.fault("is not valid YAML: %s", message)
}

// converter writes YAML as the JSON that kubectl would send, within the limits on size and depth.
type converter struct {
	out []byte
	// visited counts the keys looked at, as merges can take time without adding output.
	visited int
	aliased bool
	// repeated are keys that a mapping has twice.
	repeated []*yaml.Node
}

func (c *converter) check(depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	if len(c.out)+8*c.visited > maxExpandedBytes {
		return errAliases
	}
	return nil
}

func (c *converter) value(node *yaml.Node, depth int) error {
	if err := c.check(depth); err != nil {
		return err
	}
	switch node.Kind {
	case yaml.AliasNode:
		c.aliased = true
		return c.value(node.Alias, depth+1)
	case yaml.MappingNode:
		return c.mapping(node, depth)
	case yaml.SequenceNode:
		c.out = append(c.out, '[')
		for i, element := range node.Content {
			if i > 0 {
				c.out = append(c.out, ',')
			}
			if err := c.value(element, depth+1); err != nil {
				return err
			}
		}
		c.out = append(c.out, ']')
	default:
		c.scalar(node)
	}
	return nil
}

func (c *converter) mapping(node *yaml.Node, depth int) error {
	members, err := c.members(node, depth, map[string]bool{})
	if err != nil {
		return err
	}
	c.out = append(c.out, '{')
	for i, m := range slices.Backward(members) {
		c.out = append(appendString(c.out, m.name), ':')
		if err := c.value(m.value, depth+1); err != nil {
			return err
		}
		if i > 0 {
			c.out = append(c.out, ',')
		}
	}
	c.out = append(c.out, '}')
	return nil
}

type member struct {
	name  string
	value *yaml.Node
}

// members lists a mapping's keys that are not yet taken, last first, and then those that it merges.
func (c *converter) members(node *yaml.Node, depth int, taken map[string]bool) ([]member, error) {
	c.visited += 1 + len(node.Content)/2
	if err := c.check(depth); err != nil {
		return nil, err
	}
	members := make([]member, 0, len(node.Content)/2)
	var merged []*yaml.Node
	own := len(taken) == 0
	for i := len(node.Content) - 2; i >= 0; i -= 2 {
		key, value := target(node.Content[i]), node.Content[i+1]
		switch {
		case key.Kind != yaml.ScalarNode:
			return nil, errors.New("has a key that is not text (" + chartHint + ")")
		case key.Tag == "!!merge" && target(value).Kind == yaml.SequenceNode:
			merged = append(merged, target(value).Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case !taken[key.Value]:
			taken[key.Value] = true
			members = append(members, member{key.Value, value})
		case own:
			c.repeated = append(c.repeated, key)
		}
	}
	for _, source := range merged {
		c.aliased = true
		if target(source).Kind != yaml.MappingNode {
			return nil, errors.New("merges something that is not a mapping")
		}
		more, err := c.members(target(source), depth+1, taken)
		if err != nil {
			return nil, err
		}
		members = append(members, more...)
	}
	return members, nil
}

func target(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (c *converter) scalar(node *yaml.Node) {
	tag := node.ShortTag()
	if node.Style == 0 || tag == "!!bool" {
		// Kubernetes reads YAML 1.1, which has more words for true and false.
		switch node.Value {
		case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
			c.out = append(c.out, "true"...)
			return
		case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
			c.out = append(c.out, "false"...)
			return
		}
	}
	switch tag {
	case "!!null":
		c.out = append(c.out, "null"...)
		return
	case "!!int", "!!float":
		var number any
		if node.Decode(&number) == nil {
			if text, err := json.Marshal(number); err == nil {
				c.out = append(c.out, text...)
				return
			}
		}
	}
	c.out = appendString(c.out, node.Value)
}

func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c == '\n':
			out = append(out, `\n`...)
		case c < ' ':
			out = fmt.Appendf(out, `\u%04x`, c)
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}

// lineOf finds a field such as "spec.containers[0].name", or else the nearest one above it.
func lineOf(node *yaml.Node, path string) int {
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
	return lineOf(next, rest)
}
