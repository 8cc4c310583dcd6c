package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
)

func init() {
	register(command{
		name:     "man",
		summary:  "Print the man page's source",
		examples: "meshgate man | man -l -",
		bind: func(*pflag.FlagSet) action {
			return func(context.Context, []string) error { return printWhole(writeManPage) }
		},
	})
}

var (
	roffSpecials = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, `"`, `\(dq`)
	roffRequest  = regexp.MustCompile(`(?m)^\.`)
)

// roff makes text print as it is, so that a reader can paste it into a shell.
func roff(text string) string {
	return roffRequest.ReplaceAllLiteralString(roffSpecials.Replace(strings.TrimSpace(text)), `\&.`)
}

func writeManPage(w io.Writer) {
	fmt.Fprintf(w, `.TH MESHGATE 1 "" "meshgate %s" "User Commands"
.nh
.ad l
.SH NAME
meshgate \- a gateway into an Ansible Receptor mesh
.SH SYNOPSIS
.B meshgate
.RI [ COMMAND "] [" FLAGS ]
.SH COMMANDS
`, roff(buildVersion()))
	described := map[string]string{}
	for _, name := range commandNames() {
		c := commands[name]
		fmt.Fprintf(w, ".SS %s\n", roff("meshgate "+name+" "+c.operands))
		fmt.Fprintln(w, strings.ReplaceAll(roff(cmp.Or(c.about, c.summary+".")), "\n\n", "\n.PP\n"))
		for _, o := range c.options() {
			// Check and probe say that they take the flags of serve, which comes first.
			if name == defaultCommand {
				described[o.name] = o.usage
			} else if described[o.name] == o.usage && strings.Contains(c.about, "flags of serve") {
				continue
			}
			if o.fallback != "" {
				o.usage += " (default " + o.fallback + ")"
			}
			fmt.Fprintf(w, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff("--"+o.name), roff(o.value), roff(o.usage))
		}
		if c.examples != "" {
			fmt.Fprintf(w, ".PP\nExamples:\n.RS 4\n.EX\n%s\n.EE\n.RE\n", roff(c.examples))
		}
	}
	fmt.Fprint(w, `.SH ENVIRONMENT
Every flag can be set in the environment: \fB\-\-some\-flag\fR is \fBMESHGATE_SOME_FLAG\fR.
.SH EXIT STATUS
0 for success, 1 for a failure at run time, 2 for bad usage or configuration, and 75 when the process ends for a restart.
.SH FILES
.TP
.I /etc/meshgate/meshgate.yaml
The configuration of meshgate.service.
.TP
.IR /etc/default/meshgate ", " /etc/default/meshgate\-connect
The variables of meshgate.service and meshgate\-connect.service.
.TP
.I /usr/share/doc/meshgate/docs
The manual.
`)
}
