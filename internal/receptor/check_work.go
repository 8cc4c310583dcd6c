package receptor

import (
	"bufio"
	"cmp"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const defaultDataDir = "/tmp/receptor"

// checkWork looks for the faults that Receptor meets only when a job comes. A hop has no work, and none of these.
func (k *checker) checkWork() {
	work := slices.IndexFunc(k.entries, func(e entry) bool { return keysOf(e.kind)["worktype"].required })
	if work < 0 {
		return
	}
	at, dataDir := k.entries[work].node, defaultDataDir
	hasControl, verifies := false, false
	var publicKey fields
	for _, e := range k.entries {
		f := e.fields
		verifies = verifies || k.flag(f["verifysignature"])
		switch e.kind {
		case "node":
			at = e.at("datadir")
			dataDir = cmp.Or(k.path(f["datadir"]), dataDir)
		case "control-service":
			hasControl = hasControl || cmp.Or(k.text(f["service"]), "control") == "control"
		case "work-verification":
			publicKey = f
		case "work-command":
			k.checkCommand(e, f)
		}
	}
	if err := tryWrite(nearestExisting(filepath.Join(dataDir, k.NodeID))); err != nil {
		k.fail(takesNoJob, at, k.fixFile(err, "Make room there, or correct the path."), "the datadir cannot be written (%v)", err)
	}
	if !hasControl {
		k.fail(takesNoJob, k.entries[work].node, "Add a control-service entry, with service: control.",
			"there is work, but no control-service named control to send it to")
	}
	// A key file that is missing has been reported already.
	if file := publicKey["publickey"]; verifies && file != nil {
		if err := readPublicKeyAsReceptor(k.path(file)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			k.fail(takesNoJob, file, k.fixFile(err, "Copy work_public_key.pem from the node's install bundle again."),
				"the public key for signed work cannot be used (%v)", err)
		}
	}
	if k.running == nil {
		k.warn(k.entries[work].node, "Start Receptor, and run the doctor as its user or as root.",
			"there is work, but no Receptor is seen to run with this file, so it was checked with this shell's user and PATH")
	}
}

func (k *checker) checkCommand(e entry, f fields) {
	path := os.Getenv("PATH")
	if k.running != nil {
		path = k.running.path
	}
	at := e.at("command")
	if err := k.findProgram(k.text(f["command"]), path); err != nil {
		k.fail(takesNoJob, at, "Install it where Receptor's user can run it, or give its whole path as command.",
			"the work command cannot be run (%v)", err)
	} else if k.text(f["worktype"]) == "ansible-runner" && k.findProgram("podman", path) != nil {
		k.warn(at, "Install podman.", "the node takes AWX's jobs, which run in podman, but podman is not on its PATH")
	}
}

// findProgram looks on another process's PATH, and for a script's interpreter too.
func (k *checker) findProgram(name, path string) error {
	candidates := []string{k.locate(name)}
	err := fmt.Errorf("%.200q is not on the PATH %.300q", name, path)
	if filepath.Base(name) == name {
		candidates = nil
		for _, folder := range filepath.SplitList(path) {
			candidates = append(candidates, filepath.Join(folder, name))
		}
	}
	for _, candidate := range candidates {
		_, lookErr := exec.LookPath(candidate)
		if lookErr == nil {
			return findInterpreter(candidate)
		}
		if candidate == name || !errors.Is(lookErr, fs.ErrNotExist) {
			err = lookErr
		}
	}
	return err
}

// findInterpreter finds a script that outlived its Python.
func findInterpreter(program string) error {
	file, err := os.Open(program)
	if err != nil {
		return nil // A binary needs only to be executable.
	}
	defer file.Close()
	first, _, _ := bufio.NewReader(file).ReadLine()
	line, isScript := strings.CutPrefix(string(first), "#!")
	if words := strings.Fields(line); isScript && len(words) > 0 {
		if _, err := exec.LookPath(words[0]); err != nil {
			return fmt.Errorf("the interpreter of %s: %w", program, err)
		}
	}
	return nil
}

// nearestExisting returns the folder in which Receptor would begin to make a path.
func nearestExisting(path string) string {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return path
	}
	return nearestExisting(filepath.Dir(path))
}

func readPublicKeyAsReceptor(file string) error {
	text, err := readRegular(file)
	if err != nil {
		return err
	}
	if block, rest := pem.Decode(text); block != nil && block.Type == "PUBLIC KEY" && len(rest) == 0 {
		key, _ := x509.ParsePKIXPublicKey(block.Bytes) // What does not parse is no RSA key.
		if _, isRSA := key.(*rsa.PublicKey); isRSA {
			return nil
		}
	}
	return fmt.Errorf("%s must hold one RSA PUBLIC KEY in plain PEM, with not even a blank line after it", file)
}
