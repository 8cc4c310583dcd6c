package compare

import (
	"cmp"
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

// The programs, as the table names them.
const (
	nginx    = "NGINX"
	haproxy  = "HAProxy"
	traefik  = "Traefik"
	receptor = "Receptor"
	meshgate = "meshgate"
)

// versionFlags has the programs that are looked for.
var versionFlags = map[string]string{nginx: "-V", haproxy: "-v", traefik: "version", receptor: "--version"}

// build is one executable of a program.
type build struct {
	path, version string
	// about is the words that it prints with its version, such as its options.
	about []string
}

// option returns what follows a prefix such as "--prefix=".
func (b build) option(prefix string) string {
	for _, word := range b.about {
		if value, found := strings.CutPrefix(word, prefix); found {
			return value
		}
	}
	return ""
}

// streamModule loads NGINX's stream module where it is not built in.
func (b build) streamModule() string {
	if !slices.Contains(b.about, "--with-stream=dynamic") {
		return ""
	}
	dir := cmp.Or(b.option("--modules-path="), cmp.Or(b.option("--prefix="), "/usr/local/nginx")+"/modules")
	return "load_module " + dir + "/ngx_stream_module.so;"
}

var versionNumber = regexp.MustCompile(`\d+\.\d+(\.\d+|-dev\d*)`)

// findBuilds returns each program's build: that named as PROGRAM=PATH, or else any on PATH.
func findBuilds(named []string) (map[string]build, error) {
	builds := map[string]build{}
	for program := range versionFlags {
		name := strings.ToLower(program)
		path, err := exec.LookPath(name)
		if err != nil {
			path = "/usr/sbin/" + name // It is often not on a user's PATH.
		}
		if b, err := inspect(program, path); err == nil {
			builds[program] = b
		} else {
			fmt.Fprintf(os.Stderr, "%s on PATH: left out, since %v\n", name, err)
		}
	}
	programs := map[string]string{"nginx": nginx, "haproxy": haproxy, "traefik": traefik}
	for _, setting := range named {
		name, path, _ := strings.Cut(setting, "=")
		program := programs[strings.ToLower(name)]
		if program == "" || path == "" {
			return nil, fmt.Errorf("%w %q is not nginx=PATH, haproxy=PATH or traefik=PATH", errBadPeer, setting)
		}
		b, err := inspect(program, path)
		if err != nil {
			return nil, fmt.Errorf("%w %q: %w", errBadPeer, setting, err)
		}
		builds[program] = b
	}
	return builds, nil
}

func inspect(program, path string) (build, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return build{}, err
	}
	output, err := exec.Command(path, versionFlags[program]).CombinedOutput()
	b := build{path: path, version: string(versionNumber.Find(output)), about: strings.Fields(string(output))}
	const routesBySNI = "--with-stream_ssl_preread_module"
	switch {
	case err != nil:
		return b, fmt.Errorf("it does not tell its version: %w", err)
	case program == nginx && !slices.Contains(b.about, routesBySNI):
		return b, errors.New("it was not built " + routesBySNI)
	}
	return b, nil
}
