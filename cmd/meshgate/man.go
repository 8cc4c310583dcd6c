package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

const manFooter = `.SH ENVIRONMENT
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
`

// roffSection makes a section of a whole page's body, and escapes what roff would otherwise print as unfit for a shell.
var roffSection = strings.NewReplacer(
	".SH OPTIONS\n", ".TP\n", ".PP\n\\fB-", ".TP\n\\fB\\-", "\n\t", "\n", ".SH EXAMPLE", ".PP\nExamples:",
	"-", `\-`, "'", `\(aq`, "~", `\(ti`)

func manCommand(root *cobra.Command) *cobra.Command {
	return define(&cobra.Command{
		Use:     "man",
		Short:   "Print the man page's source",
		Example: "meshgate man | man -l -",
	}, func(context.Context, []string) error {
		fmt.Printf(".TH MESHGATE 1 \"\" \"meshgate %s\" \"User Commands\"\n.nh\n.ad l\n", buildVersion())
		fmt.Printf(".SH NAME\nmeshgate \\- %s\n.SH SYNOPSIS\n.B meshgate\n[command] [flags]\n.SH COMMANDS\n", root.Short)
		if err := describeCommands(root); err != nil {
			return err
		}
		_, err := fmt.Print(manFooter)
		return err
	})
}

// describeCommands prints a section for each command below parent, from the page that cobra makes for it.
func describeCommands(parent *cobra.Command) error {
	for _, cmd := range parent.Commands() {
		var own strings.Builder
		if err := doc.GenMan(cmd, nil, &own); err != nil {
			return err
		}
		_, body, _ := strings.Cut(own.String(), ".SH DESCRIPTION\n")
		body, _, _ = strings.Cut(body, ".SH SEE ALSO\n")
		fmt.Printf(".SS %s\n%s", roffSection.Replace(cmd.UseLine()), roffSection.Replace(body))
		if err := describeCommands(cmd); err != nil {
			return err
		}
	}
	return nil
}
