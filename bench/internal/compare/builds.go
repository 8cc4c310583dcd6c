package compare

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var errBadPeer = errors.New("--peer")

// peerProgram is a product that meshgate is set beside.
type peerProgram struct {
	product, name, versionFlag string
	// needs is an option without which a build cannot route by SNI.
	needs string
}

var peerPrograms = []peerProgram{
	{nginx, "nginx", "-V", "--with-stream_ssl_preread_module"},
	{haproxy, "haproxy", "-v", ""},
	{traefik, "traefik", "version", ""},
}

// build is one executable of a product.
type build struct {
	// column is the product's name, with the version if there are several builds.
	column, path, version string
	// about is the words that it prints with its version, such as its options.
	about []string
}

func (b build) has(option string) bool { return slices.Contains(b.about, option) }

// option returns what follows a prefix such as "--prefix=".
func (b build) option(prefix string) string {
	for _, word := range b.about {
		if value, found := strings.CutPrefix(word, prefix); found {
			return value
		}
	}
	return ""
}

var versionNumber = regexp.MustCompile(`\d+\.\d+(\.\d+|-dev\d*)`)

// findPeers returns, by product, the builds on PATH and those named as PROGRAM=PATH.
func findPeers(named []string) (map[string][]build, error) {
	builds := map[string][]build{}
	for _, program := range peerPrograms {
		builds[program.product] = nil
		// /usr/sbin is often not on a user's PATH.
		for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin") {
			path := filepath.Join(dir, program.name)
			if _, err := exec.LookPath(path); err != nil || !filepath.IsAbs(path) {
				continue
			}
			if err := program.add(builds, path); err != nil {
				fmt.Fprintf(os.Stderr, "%s: left out, since %v\n", path, err)
			}
		}
	}
	for _, setting := range named {
		name, path, _ := strings.Cut(setting, "=")
		i := slices.IndexFunc(peerPrograms, func(p peerProgram) bool { return strings.EqualFold(p.name, name) })
		if i < 0 || path == "" {
			return nil, fmt.Errorf("%w %q is not nginx=PATH, haproxy=PATH or traefik=PATH", errBadPeer, setting)
		}
		if err := peerPrograms[i].add(builds, path); err != nil {
			return nil, fmt.Errorf("%w %q: %w", errBadPeer, setting, err)
		}
	}
	for product, found := range builds {
		nameColumns(product, found)
	}
	return builds, nil
}

// add leaves out an executable that is there already, under whatever name.
func (p peerProgram) add(builds map[string][]build, path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	file, err := os.Stat(path)
	if err != nil {
		return err
	}
	for _, b := range builds[p.product] {
		if known, err := os.Stat(b.path); err == nil && os.SameFile(known, file) {
			return nil
		}
	}
	output, err := exec.Command(path, p.versionFlag).CombinedOutput()
	b := build{path: path, version: string(versionNumber.Find(output)), about: strings.Fields(string(output))}
	switch {
	case err != nil:
		return fmt.Errorf("it does not tell its version: %w", err)
	case b.version == "":
		return errors.New("it does not tell its version")
	case p.needs != "" && !b.has(p.needs):
		return fmt.Errorf("it was not built %s", p.needs)
	}
	builds[p.product] = append(builds[p.product], b)
	return nil
}

func nameColumns(product string, builds []build) {
	seen := map[string]int{}
	for i, b := range builds {
		builds[i].column = product
		if len(builds) > 1 {
			builds[i].column += " " + b.version
		}
		if seen[b.version]++; seen[b.version] > 1 {
			builds[i].column += fmt.Sprint(" #", seen[b.version])
		}
	}
}

// buildsOf gives a product that is no program, such as noProxy, one empty build.
func (l *lab) buildsOf(product string) []build {
	if builds, isProgram := l.builds[product]; isProgram {
		return builds
	}
	return []build{{column: product}}
}

func (l *lab) versions() (found, notFound []string) {
	for _, product := range []string{nginx, haproxy, traefik, meshgate} {
		if len(l.builds[product]) == 0 {
			notFound = append(notFound, product)
		}
		for _, b := range l.builds[product] {
			found = append(found, product+" "+b.version)
		}
	}
	return found, notFound
}
