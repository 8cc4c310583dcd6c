package receptor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/config"
)

// maxFindings is more than an operator mends at one go.
const maxFindings = 20

// What follows from a fault, as the start of a finding.
const (
	willNotStart = "Receptor will not start"
	willPassOver = "Receptor will pass over an entry"
	takesNoJob   = "The node can take no job"
)

// checker finds what would keep a node from starting, or from taking a job. This file checks the
// config's shape, check_start.go what its values refer to, and check_work.go what a job needs.
type checker struct {
	// Config is a copy, whose reading errors are not looked at: what cannot be read is reported, or passed over.
	Config
	release Release
	// running is nil unless a Receptor is seen to run with the file.
	running          *process
	faults, warnings []Finding
	// dialled holds the peers whose files the caller checks.
	dialled []Peer
	// taken holds, by what it is, the line of each thing that there can be only one of.
	taken map[string]int
	// usable holds the kind and name of each entry that Receptor can set up.
	usable map[[2]string]bool
}

// Finding is a fault in a node's config, in whole sentences.
type Finding struct {
	Detail, Fix string
	// Fatal is false for what does not stop the node, or may not.
	Fatal bool
}

// Check finds what would keep the node from starting, or from taking a job. If Receptor is running, it goes
// by that process's user and PATH. What is in the files of the dialled peers is the caller's to check.
func (c *Config) Check(release Release, dialled []Peer) []Finding {
	k := &checker{Config: *c, release: release, running: findProcess(c.File), dialled: dialled}
	k.taken, k.usable = map[string]int{}, map[[2]string]bool{}
	for _, e := range c.entries {
		k.usable[[2]string{e.kind, e.name}] = true
	}
	if k.isList {
		for _, item := range k.root.Content {
			k.checkItem(config.FollowAlias(item))
		}
	} else {
		k.checkVersion2()
	}
	if len(k.faults) == 0 {
		k.running.asItsUser(func() {
			k.checkStart()
			k.checkWork()
		})
	}
	all := slices.Concat(k.faults, k.warnings) // Faults first, so that the limit never hides them all.
	return all[:min(len(all), maxFindings)]
}

// refuse records a fault at which Receptor exits.
func (k *checker) refuse(at *yaml.Node, fix, format string, args ...any) {
	k.fail(willNotStart, at, fix, format, args...)
}

func (k *checker) fail(outcome string, at *yaml.Node, fix, format string, args ...any) {
	detail := fmt.Sprintf("%s: on line %d, %s.", outcome, at.Line, fmt.Sprintf(format, args...))
	k.faults = append(k.faults, Finding{Detail: detail, Fix: fix, Fatal: true})
}

// fixFile returns the fix for an error in using a file.
func (k *checker) fixFile(err error, otherwise string) string {
	if k.running != nil && errors.Is(err, fs.ErrPermission) {
		return fmt.Sprintf("Give Receptor's user, whose ID is %d, access to it.", k.running.uid)
	}
	return FixFile(err, otherwise)
}

func (k *checker) warn(at *yaml.Node, fix, format string, args ...any) {
	k.warnings = append(k.warnings, Finding{Detail: fmt.Sprintf("On line %d, %s.", at.Line, fmt.Sprintf(format, args...)), Fix: fix})
}

func (k *checker) unknown(at *yaml.Node, what string, known []string) {
	slices.Sort(known)
	fix := "Remove it, or correct its name. `receptor --help` lists the names."
	if at.Value == "wss-listener" || at.Value == "wss-peer" {
		fix = "Write ws-" + at.Value[len("wss-"):] + ", and give it tls."
	} else if near, ok := config.Suggest(at.Value, known); ok {
		fix = "Write " + near + " if that is what was meant."
	}
	if k.release.isKnown() {
		k.refuse(at, fix, "%.100q is not %s", at.Value, what)
	} else {
		k.warn(at, fix, "%.100q is not %s in Receptor %d.%d, which would not start; the receptor on PATH is newer, or missing",
			at.Value, what, newestKnown.major, newestKnown.minor)
	}
}

func (k *checker) checkItem(item *yaml.Node) {
	name, body := item, (*yaml.Node)(nil)
	if item.Kind == yaml.MappingNode {
		pairs := pairsOf(item)
		if len(pairs) != 1 {
			k.refuse(item, "Start each entry with a dash, and indent its keys by four spaces.",
				"an entry has %d names where it must have one", len(pairs))
			return
		}
		name, body = pairs[0].Key, pairs[0].Value
	}
	keys := keysOf(name.Value)
	switch {
	case name.Kind != yaml.ScalarNode || config.IsNull(name):
		k.refuse(item, "Remove the stray dash.", "an entry has no name")
	case oneOffActions.MatchString(name.Value):
		k.refuse(name, "Remove it.", "%s is a command of its own, not an entry", name.Value)
	case keys == nil && keysOf(strings.ToLower(name.Value)) != nil:
		k.refuse(name, "Write it in lower case.", "%q is not an entry", name.Value)
	case keys == nil:
		k.unknown(name, "an entry", slices.Collect(maps.Keys(knownEntries)))
	default:
		if slices.Contains(singleEntries, name.Value) {
			k.takeOnce(name, "the entry "+name.Value)
		}
		k.checkBody(name, body, keys)
	}
}

func (k *checker) takeOnce(at *yaml.Node, what string) {
	if first, taken := k.taken[what]; taken {
		k.refuse(at, "Remove or change one of the two.", "%s is there again, after line %d", what, first)
	}
	k.taken[what] = at.Line
}

func (k *checker) checkBody(name, body *yaml.Node, keys map[string]key) {
	var pairs []config.Pair
	switch bare := bareKeys[name.Value]; {
	case config.IsNull(body):
	case body.Kind == yaml.MappingNode:
		pairs = pairsOf(body)
	case bare != "" && tagOf(body) == "!!str":
		pairs = []config.Pair{{Key: &yaml.Node{Value: bare, Line: body.Line}, Value: body}}
	default:
		k.refuse(body, "Put its keys on the lines below it, with no dashes.", "%s must be followed by keys and values", name.Value)
		return
	}
	given := map[string]bool{}
	for _, pair := range pairs {
		field := strings.ToLower(pair.Key.Value)
		given[field] = true
		switch spec, known := keys[field]; {
		case !known:
			k.unknown(pair.Key, "a key of "+name.Value, slices.Collect(maps.Keys(keys)))
		case fits(pair.Value, spec.kind):
		case config.IsNull(pair.Value):
			k.refuse(pair.Key, "Give it a value, or remove the line.", "the key %s of %s has no value", field, name.Value)
		default:
			k.refuse(pair.Key, "Correct the value.", "the key %s of %s must be %s", field, name.Value, spec.kind)
		}
	}
	for _, field := range slices.Sorted(maps.Keys(keys)) {
		if keys[field].required && !given[field] {
			k.refuse(name, "Add it.", "%s lacks the key %s", name.Value, field)
		}
	}
}

// pairsOf returns the pairs that count: the last of each key, and those merged in that it lacks.
func pairsOf(node *yaml.Node) (kept []config.Pair) {
	seen := map[string]bool{}
	config.EachMapping(node, func(_ *yaml.Node, pairs []config.Pair) {
		for _, pair := range slices.Backward(pairs) {
			if !seen[pair.Key.Value] {
				seen[pair.Key.Value] = true
				kept = append(kept, pair)
			}
		}
	})
	slices.Reverse(kept)
	return kept
}

// fits reports whether Receptor can convert a value to a kind.
func fits(value *yaml.Node, kind valueKind) bool {
	var err error
	tag := tagOf(value)
	isNumber := tag == "!!int" || tag == "!!float"
	switch kind {
	case textValue:
		return tag == "!!str" || tag == "!!bool" || isNumber
	case boolValue:
		return tag == "!!bool" || tag == "!!str" && slices.Contains(boolWords, value.Value)
	case integerValue:
		_, err = strconv.ParseInt(value.Value, 0, 64)
		return isNumber || tag == "!!str" && err == nil
	case numberValue:
		_, err = strconv.ParseFloat(value.Value, 64)
		return isNumber || tag == "!!str" && err == nil
	case namesValue:
		notName := func(item *yaml.Node) bool { return tagOf(item) != "!!str" && tagOf(item) != "!!int" }
		return tag == "!!null" || tag == "!!seq" && !slices.ContainsFunc(value.Content, notName) ||
			tag == "!!str" && (!strings.HasPrefix(value.Value, "[") || json.Valid([]byte(value.Value)))
	case listValue:
		return tag == "!!null" || tag == "!!seq" || strings.HasPrefix(value.Value, "[") && json.Valid([]byte(value.Value))
	case mapValue:
		return tag == "!!null" || tag == "!!map" || strings.HasPrefix(value.Value, "{") && json.Valid([]byte(value.Value))
	default:
		return true
	}
}

var boolWords = strings.Fields("1 t T Y true TRUE True yes Yes YES 0 f F N false FALSE False no No NO")

// checkVersion2 has little to refuse: with --config-v2, Receptor passes over what it does not know.
func (k *checker) checkVersion2() {
	const fixList = "Start each entry with a dash, or end the file's name in .yaml and run Receptor with --config-v2."
	if !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(k.File)) {
		k.refuse(k.root, fixList, "the file is not a list of entries, and version 2 is read only from a .yaml, .yml or .json file")
		return
	}
	if k.text(k.fields(k.root, "")["version"]) != "2" {
		k.warn(k.root, fixList, "the file is not a list of entries, so Receptor reads it only with --config-v2")
	}
	for _, pair := range pairsOf(k.root) {
		switch name := strings.ToLower(pair.Key.Value); name {
		case "ws-peer", "tcp-peer", "tls-client":
			detail := fmt.Sprintf("Receptor passes over %s on line %d, in a file of version 2.", name, pair.Line)
			k.faults = append(k.faults, Finding{Detail: detail, Fix: "Write " + name + "s.", Fatal: true})
		}
	}
	for _, e := range k.entries {
		keys := keysOf(e.kind)
		if keys != nil && config.FollowAlias(e.node).Kind == yaml.MappingNode {
			for _, pair := range pairsOf(e.node) {
				if _, known := keys[strings.ToLower(pair.Key.Value)]; !known {
					k.warn(pair.Key, "Remove it, or correct its name.",
						"Receptor passes over %.100q, which is not a key of %s", pair.Key.Value, e.kind)
				}
			}
		} else if len(keys) > 0 && e.kind != "local-only" {
			k.refuse(e.node, "Write its keys out.", "%s must have keys and values in a file of version 2", e.kind)
		}
	}
}
