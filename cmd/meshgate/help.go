package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

const helpWidth = 100

// commandNames lists the default command first, and the others by name.
func commandNames() []string {
	names := slices.Sorted(maps.Keys(commands))
	if i := slices.Index(names, defaultCommand); i > 0 {
		names = slices.Insert(slices.Delete(names, i, i+1), 0, defaultCommand)
	}
	return names
}

func printOverview(w io.Writer) {
	fmt.Fprint(w, "meshgate is a gateway into an Ansible Receptor mesh.\n\n")
	fmt.Fprint(w, "Usage:\n  meshgate [serve] [flags]\n  meshgate COMMAND [flags]\n\nCommands:\n")
	for _, name := range commandNames() {
		fmt.Fprintf(w, "  %-13s %s\n", name, commands[name].summary)
	}
	if serve, ok := commands[defaultCommand]; ok {
		serve.printExamplesAndFlags(w)
	}
	fmt.Fprint(w, "\n'meshgate COMMAND --help' describes a command.\n")
	fmt.Fprint(w, "Exit codes: 0 success, 1 failure at run time, 2 bad usage or configuration.\n")
}

func (c command) printHelp(w io.Writer) {
	fmt.Fprintf(w, "%s\n\n", strings.TrimSpace(cmp.Or(c.about, c.summary+".")))
	fmt.Fprintf(w, "Usage:\n  %s\n", strings.TrimSpace("meshgate "+c.name+" [flags] "+c.operands))
	c.printExamplesAndFlags(w)
}

func (c command) printExamplesAndFlags(w io.Writer) {
	if c.examples != "" {
		fmt.Fprint(w, "\nExamples:\n")
		for line := range strings.Lines(strings.Trim(c.examples, "\n")) {
			fmt.Fprintln(w, strings.TrimRight("  "+line, " \n"))
		}
	}
	if flags, _ := c.flags(); flags.HasAvailableFlags() {
		fmt.Fprintf(w, "\nFlags of %s:\n%s", c.name, flags.FlagUsagesWrapped(helpWidth))
		fmt.Fprint(w, "\nEvery flag can be set in the environment: --some-flag is MESHGATE_SOME_FLAG.\n")
	}
}
