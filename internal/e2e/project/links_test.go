package project

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor = regexp.MustCompile(`[^a-z0-9 _-]`)
)

func anchors(page []byte) (found []string) {
	for _, match := range heading.FindAllSubmatch(page, -1) {
		found = append(found, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(string(match[1])), ""), " ", "-"))
	}
	return found
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	readme, _ := fs.ReadFile(tree, "README.md")
	for _, name := range files(t, ".md") {
		if path.Dir(name) == "docs" && !strings.Contains(string(readme), "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
		page, _ := fs.ReadFile(tree, name)
		for _, match := range link.FindAllStringSubmatch(string(page), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			content, _ := fs.ReadFile(tree, target)
			if _, err := fs.Stat(tree, target); err != nil || match[2] != "" && !slices.Contains(anchors(content), match[2]) {
				t.Errorf("%s has a broken link: %s", name, match[0])
			}
		}
	}
}
