package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseDocument returns the root of the file's one document. JSON is YAML too.
func parseDocument(name, text string) (*yaml.Node, error) {
	input := &lineReader{text: text}
	roots, err := parseRoots(input)
	switch {
	case err != nil:
		line, key, cause := ExplainSyntax(text[:input.offset], err)
		return nil, position{name, line, key}.errorf("%w", cause)
	case len(roots) == 0:
		return nil, position{file: name}.errorf("the file is empty, or has only comments")
	case len(roots) > 1:
		return nil, position{file: name, line: roots[1].Line}.errorf(`a second YAML document starts here; remove the "---" and join the two`)
	}
	return roots[0], nil
}

// parseRoots returns the first two documents that are not empty.
func parseRoots(input io.Reader) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(input); len(roots) < 2; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !IsNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
	return roots, nil
}

// lineReader gives out a line at a time, so that offset shows how far the
// parser came.
type lineReader struct {
	text   string
	offset int
}

func (r *lineReader) Read(buffer []byte) (int, error) {
	next := r.text[r.offset:min(len(r.text), r.offset+len(buffer))]
	if next == "" {
		return 0, io.EOF
	}
	if end := strings.IndexByte(next, '\n'); end >= 0 {
		next = next[:end+1]
	}
	r.offset += len(next)
	return copy(buffer, next), nil
}

var parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// ExplainSyntax finds the place and the cause of err, which the YAML parser met by the end of read. The key may be empty.
func ExplainSyntax(read string, err error) (line int, key string, cause error) {
	parts := parserMessage.FindStringSubmatch(err.Error())
	problem := parts[2]
	if strings.Contains(problem, "unexpected end of stream") {
		opened, _ := strconv.Atoi(parts[1])
		return max(opened, 1), "", errors.New("not valid YAML or JSON: a quote is never closed")
	}
	// The parser takes such a comment for a value, and stumbles only later.
	if found := foreignComment.FindStringIndex(read); found != nil {
		return strings.Count(read[:found[0]], "\n") + 1, "", errors.New("not valid YAML or JSON: a comment starts with #")
	}
	read = shortestFailing(strings.TrimRight(read, "\n"), err)
	last := read[strings.LastIndexByte(read, '\n')+1:]
	if found := leadingKey.FindStringSubmatch(last); found != nil {
		key = found[1]
	}
	return strings.Count(read, "\n") + 1, key, fmt.Errorf("not valid YAML or JSON: %.200s%s", problem, syntaxHint(last, problem))
}

// shortestFailing drops lines from the end of text for as long as it fails in
// the same way. That finds the line at fault: the parser's own message names
// the start of the enclosing block, or no line at all.
func shortestFailing(text string, failure error) string {
	const reparseBudget = 2 << 20
	for spent := len(text); spent < reparseBudget; spent += len(text) {
		end := strings.LastIndexByte(text, '\n')
		if end < 0 {
			break
		}
		if _, err := parseRoots(strings.NewReader(text[:end+1])); err == nil || err.Error() != failure.Error() {
			break
		}
		text = text[:end]
	}
	return text
}

var (
	leadingKey     = regexp.MustCompile(`^[\s-]*"?(\w{1,64})"?:\s`)
	foreignComment = regexp.MustCompile(`(?m)^[^#\n]*[,{\[] +//|^ *(//|/\*|;)`)
)

// syntaxHints holds patterns for the line at fault, or for the parser's message. The first that matches gives the hint.
var syntaxHints = []struct{ line, problem, hint string }{
	{line: "^\\s*```", hint: "remove the Markdown code fence"},
	{line: `^ *\t`, hint: "indent with spaces, not tabs"},
	{line: `[\s\[,]\*([.\s,\]}]|$)`, hint: `put a value that starts with * in quotes, as in "*.example.com"`},
	{line: `[\s\[,](\[[0-9a-fA-F:.]+\]:|:[:\d])`, hint: `put an address that starts with [ or : in quotes, as in "[::1]:443"`},
	{line: `\{\{`, hint: "this looks like a template that was not filled in"},
	{line: `^(<{7}|={7}|>{7})`, hint: "this is the mark of a merge conflict"},
	{line: `^[\s-]*\w+:[^\s:]`, hint: "put a space after the colon"},
	{problem: "expected ','", hint: "a comma or a closing bracket is missing"},
	{problem: "expected key|'-' indicator|in this context", hint: "check the indentation of this line and the one before"},
}

func syntaxHint(line, problem string) string {
	for _, candidate := range syntaxHints {
		if regexp.MustCompile(candidate.line).MatchString(line) && regexp.MustCompile(candidate.problem).MatchString(problem) {
			return "; " + candidate.hint
		}
	}
	return ""
}
