package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// value is one place in the document. Its methods report each mistake to the
// reader and go on, so that the operator hears of several at once.
type value struct {
	position
	reader *fileReader
	// node is never an alias, and is nil for a key that is not in the file.
	node *yaml.Node
}

func (v value) given() bool { return v.node != nil }

func (v value) failf(format string, args ...any) {
	if !v.reader.gaveUp() {
		v.reader.errs = append(v.reader.errs, v.errorf(format, args...))
	}
}

func (v value) warnf(format string, args ...any) {
	v.reader.settings.warnf("%s: %s", v.position, fmt.Sprintf(format, args...))
}

// describe names what was found where something else was expected.
func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "a block of keys"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case IsNull(node):
		return "nothing"
	default:
		return quote(node.Value)
	}
}

// block is a mapping whose keys were checked against a schema.
type block struct {
	value
	schema *schema
	// values is in the order of the schema's keys.
	values []value
	// priorErrors is the reader's count when the block was opened.
	priorErrors int
}

// block reads v as a mapping. One that is absent or has no value is empty.
func (v value) block(s *schema) block {
	b := block{v, s, make([]value, len(s.keys)), len(v.reader.errs)}
	if !IsNull(v.node) {
		EachMapping(v.node, b.collect)
	}
	return b
}

// collect adds the keys of node that b lacks.
func (b block) collect(node *yaml.Node, pairs []Pair) {
	if node.Kind != yaml.MappingNode {
		b.failf("expected keys such as \"%s: ...\", but found %s", b.schema.keys[0], describe(node))
		return
	}
	lines := make([]int, len(b.schema.keys))
	for _, pair := range pairs {
		key, content := pair.Key, pair.Value
		name, here := strings.ToLower(strings.TrimSpace(key.Value)), b.value
		here.line = pair.Line
		switch i := slices.Index(b.schema.keys, name); {
		case b.reader.gaveUp():
			return
		case key.Kind != yaml.ScalarNode:
			here.failf("expected a key, but found %s", describe(key))
		case i < 0:
			if b.schema != topSchema || !b.reader.holdsAnchors(name, content) {
				here.failf("%s", b.schema.explainUnknown(key.Value))
			}
		case lines[i] != 0:
			here.failf("the key %q is given twice, first on line %d", name, lines[i])
		default:
			lines[i] = here.line
			if !b.values[i].given() {
				b.values[i] = value{position{b.file, here.line, strings.TrimPrefix(b.key+"."+name, ".")}, b.reader, content}
			}
		}
	}
}

func (b block) get(key string) value {
	if v := b.values[slices.Index(b.schema.keys, key)]; v.given() {
		return v
	}
	return value{position: b.position, reader: b.reader}
}

// sound reports whether the block has had no mistake so far. Rules that span
// keys wait for that, or a misspelt key would also be reported as missing.
func (b block) sound() bool { return len(b.reader.errs) == b.priorErrors }

func (b block) require(keys ...string) {
	if !b.sound() {
		return
	}
	for _, key := range keys {
		if !b.get(key).given() {
			b.failf("the key %q is missing", key)
		}
	}
}

// items reads v as a list. A single value is a list of one, and a list inside
// it is spliced in, which lets aliases join lists.
func (v value) items() []value {
	if IsNull(v.node) {
		return nil
	}
	return v.appendItems(make([]value, 0, len(v.node.Content)))
}

func (v value) appendItems(items []value) []value {
	if v.node.Kind == yaml.SequenceNode {
		for _, node := range v.node.Content {
			items = value{position{v.file, node.Line, v.key}, v.reader, FollowAlias(node)}.appendItems(items)
		}
	} else if len(items) <= maxRoutes { // One more than the longest list allowed.
		items = append(items, v)
	}
	return items
}

// entries reads v as a list of at most limit blocks, and numbers them.
func (v value) entries(limit int) []value {
	items := v.items()
	if len(items) > limit {
		v.failf("the list is longer than the limit of %d", limit)
		return nil
	}
	for i := range items {
		items[i].key = fmt.Sprintf("%s[%d]", v.key, i)
	}
	return items
}

// text reads v as one value that is not empty.
func (v value) text() (string, bool) {
	text := strings.TrimSpace(v.node.Value)
	switch {
	case v.node.Kind != yaml.ScalarNode:
		v.failf("expected a single value, but found %s", describe(v.node))
	case !strings.HasPrefix(v.node.Tag, "!!"):
		v.failf("the tag %s is not supported; if it is part of the value, put the value in quotes", quote(v.node.Tag))
	case text == "" || IsNull(v.node):
		v.failf("the value is missing")
	case strings.Contains(text, "-----BEGIN"):
		v.failf("this is PEM data; put it in a file, and give that file's path")
	case len(text) > maxValueSize:
		v.failf("the value is longer than the limit of %d bytes", maxValueSize)
	case strings.ContainsRune(text, unicode.ReplacementChar):
		v.failf("%s is not valid UTF-8; save the file as UTF-8", quote(text))
	case strings.IndexAny(text, "“”„‘’«") == 0:
		v.failf("%s has typographic quotes; use straight ones", quote(text))
	default:
		return text, true
	}
	return "", false
}

// read parses a single value into target, which stays as it is if the key is
// absent or its value is wrong. It reports whether it set target.
func read[T any](v value, target *T, parse func(string) (T, error)) bool {
	if !v.given() {
		return false
	}
	text, ok := v.text()
	if !ok {
		return false
	}
	parsed, err := parse(text)
	if err != nil {
		v.failf("%w", err)
		return false
	}
	*target = parsed
	return true
}

// readList parses a list of at most limit words. One value may hold several,
// as in "backends: hop-a, hop-b".
func readList[T any](v value, limit int, parse func(string) (T, error)) (list []T) {
	for _, item := range v.items() {
		text, _ := item.text()
		for _, word := range splitList(text) {
			parsed, err := parse(word)
			if err != nil {
				item.failf("%w", err)
			}
			list = append(list, parsed)
			if len(list) > limit {
				v.failf("the list is longer than the limit of %d", limit)
				return nil
			}
		}
	}
	return list
}

// position is a place in the config file. The line and the key are optional.
type position struct {
	file string
	line int
	key  string
}

func (p position) String() string {
	text := p.file
	if p.line > 0 {
		text += fmt.Sprintf(":%d", p.line)
	}
	if p.key != "" {
		text += ": " + p.key
	}
	return text
}

func (p position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}
