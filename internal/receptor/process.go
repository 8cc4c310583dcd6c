package receptor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/meshgate/meshgate/internal/systemd"
)

// process is a running Receptor. Its user and PATH are a service's, and seldom those of a shell.
type process struct {
	uid, gid int
	groups   []int
	path     string
}

// findProcess looks in /proc for the Receptor that runs with a config file. It sees this user's, or as root any.
func findProcess(configFile string) *process {
	config, _ := os.Stat(configFile) // Without it, nothing matches.
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		read := func(name string) string {
			text, _ := os.ReadFile(filepath.Join(folder, name)) // The process may have gone, or be another user's.
			return string(text)
		}
		args := strings.FieldsFunc(read("cmdline"), func(r rune) bool { return r == 0 || r == '=' })
		flag := slices.IndexFunc(args, func(arg string) bool { return arg == "-c" || arg == "--config" })
		if flag < 1 || flag == len(args)-1 || !strings.HasPrefix(filepath.Base(args[0]), "receptor") {
			continue
		}
		start := "/cwd/"
		if filepath.IsAbs(args[flag+1]) {
			start = "/root"
		}
		if theirs, err := os.Stat(folder + start + args[flag+1]); err != nil || !os.SameFile(config, theirs) {
			continue
		}
		if ids := identity.FindStringSubmatch(read("status")); ids != nil {
			_, path, _ := strings.Cut("\x00"+read("environ"), "\x00PATH=")
			path, _, _ = strings.Cut(path, "\x00")
			return &process{numbers(ids[1])[0], numbers(ids[2])[0], numbers(ids[3]), path}
		}
	}
	return nil
}

var identity = regexp.MustCompile(`(?s)\nUid:\s*(\d+).*\nGid:\s*(\d+).*\nGroups:([^\n]*)`)

func numbers(text string) (list []int) {
	for word := range strings.FieldsSeq(text) {
		number, _ := strconv.Atoi(word) // The kernel wrote it.
		list = append(list, number)
	}
	return list
}

// asItsUser calls do with the process's rights to files, or with our own where we may not change them.
func (p *process) asItsUser(do func()) {
	if p == nil || systemd.AsUser(p.uid, p.gid, p.groups, do) != nil {
		do()
	}
}
