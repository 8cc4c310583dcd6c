package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

var shells = map[string]func(io.Writer){"bash": writeBash, "zsh": writeZsh, "fish": writeFish}

func init() {
	register(command{
		name:     "completion",
		operands: "bash|zsh|fish",
		summary:  "Print a shell's completion script",
		about:    "Print a script that completes commands, flags and their values. The packages install all three.",
		examples: `
source <(meshgate completion bash)
meshgate completion zsh > "${fpath[1]}/_meshgate"
meshgate completion fish > ~/.config/fish/completions/meshgate.fish`,
		bind: func(*pflag.FlagSet) action {
			return func(_ context.Context, operands []string) error {
				if len(operands) != 1 || shells[operands[0]] == nil {
					return badUsage(errors.New("completion takes one shell: bash, zsh or fish"))
				}
				return printWhole(shells[operands[0]])
			}
		},
	})
}

// printWhole reports a failed write, so that a full disk leaves no half file unnoticed.
func printWhole(write func(io.Writer)) error {
	var text strings.Builder
	write(&text)
	_, err := os.Stdout.WriteString(text.String())
	return err
}

// option is a flag as the completion scripts and the man page need it.
type option struct {
	name, usage, fallback string
	// value names the flag's argument, such as FILE. A switch has none.
	value   string
	choices []string
}

func (o option) takesFile() bool   { return o.value == "FILE" || o.value == "PATH" }
func (o option) takesFolder() bool { return o.value == "DIR" }

func (c command) options() (options []option) {
	flags, _ := c.flags()
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		o := option{name: flag.Name}
		if o.value, o.usage = pflag.UnquoteUsage(flag); o.value != "" {
			o.choices = choicesIn(o.usage)
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
			o.fallback = flag.DefValue
		}
		options = append(options, o)
	})
	return options
}

var (
	aside       = regexp.MustCompile(` \([^)]*\)`)
	alternative = regexp.MustCompile(`,? or |, `)
	keyword     = regexp.MustCompile(`^[a-z]+$`)
)

// choicesIn finds the keywords that a usage lists after a colon, as in "FORMAT: text or json".
func choicesIn(usage string) (choices []string) {
	_, list, _ := strings.Cut(aside.ReplaceAllString(usage, ""), ": ")
	if !strings.Contains(list, " or ") {
		return nil
	}
	for _, item := range alternative.Split(list, -1) {
		word, _, _ := strings.Cut(item, " ")
		if !keyword.MatchString(word) {
			return nil
		}
		choices = append(choices, word)
	}
	return choices
}

// operandChoices lists the operands of a command that takes one of a few words.
func (c command) operandChoices() []string {
	if !strings.Contains(c.operands, "|") {
		return nil
	}
	return strings.Split(c.operands, "|")
}

func (c command) takesFiles() bool { return strings.Contains(c.operands, "FILE") }

// shellQuote suits all three shells, for a text without backslashes.
func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func writeBash(w io.Writer) {
	names := strings.Join(commandNames(), " ")
	fmt.Fprintf(w, `# Completion of meshgate for bash.
_meshgate() {
	local cur=${COMP_WORDS[COMP_CWORD]} prev=${COMP_WORDS[COMP_CWORD-1]} command=${COMP_WORDS[1]} words= kind=
	# Bash splits --flag=value at the equals sign.
	if [[ $cur == = ]]; then cur=; elif [[ $prev == = ]]; then prev=${COMP_WORDS[COMP_CWORD-2]}; fi
	[[ $command == -* ]] && command=%s
	[[ $COMP_CWORD == 1 && $cur != -* ]] && command=help
	case "$command $prev" in
	"help "*) words='%s help' ;;
`, defaultCommand, names)
	for _, name := range commandNames() {
		c := commands[name]
		words := append(c.operandChoices(), "--help")
		for _, o := range c.options() {
			words = append(words, "--"+o.name)
			switch {
			case o.takesFile():
				fmt.Fprintf(w, "\t'%s --%s') kind=file ;;\n", name, o.name)
			case o.takesFolder():
				fmt.Fprintf(w, "\t'%s --%s') kind=directory ;;\n", name, o.name)
			case o.value != "":
				fmt.Fprintf(w, "\t'%s --%s') words='%s' ;;\n", name, o.name, strings.Join(o.choices, " "))
			}
		}
		files := ""
		if c.takesFiles() {
			files = "; [[ $cur == -* ]] || kind=file"
		}
		fmt.Fprintf(w, "\t'%s '*) words='%s'%s ;;\n", name, strings.Join(words, " "), files)
	}
	fmt.Fprint(w, `	esac
	if [[ $kind ]]; then
		compopt -o filenames 2>/dev/null
		local IFS=$'\n'
		COMPREPLY=($(compgen -A "$kind" -- "$cur"))
	else
		COMPREPLY=($(compgen -W "$words" -- "$cur"))
	fi
}
complete -F _meshgate meshgate
`)
}

func writeZsh(w io.Writer) {
	escape := strings.NewReplacer("[", `\[`, "]", `\]`, ":", `\:`).Replace
	fmt.Fprint(w, "#compdef meshgate\n\n_meshgate() {\n\tlocal -a subcommands=(\n\t\t'help:Describe a command'\n")
	for _, name := range commandNames() {
		fmt.Fprintf(w, "\t\t%s\n", shellQuote(name+":"+commands[name].summary))
	}
	fmt.Fprintf(w, `	)
	local name=%s
	if [[ $words[2] != -* ]]; then
		name=$words[2]
		(( CURRENT == 2 )) && name=help
		shift words
		(( CURRENT-- ))
	fi
	case $name in
	help) _describe command subcommands ;;
`, defaultCommand)
	for _, name := range commandNames() {
		c := commands[name]
		fmt.Fprintf(w, "\t%s) _arguments '--help[describe this command]'", name)
		for _, o := range c.options() {
			spec := "--" + o.name + "[" + escape(o.usage) + "]"
			if o.value != "" {
				action := " "
				switch {
				case o.takesFile():
					action = "_files"
				case o.takesFolder():
					action = "_files -/"
				case o.choices != nil:
					action = "(" + strings.Join(o.choices, " ") + ")"
				}
				spec = "*--" + o.name + "=[" + escape(o.usage) + "]:" + escape(o.value) + ":" + action
			}
			fmt.Fprintf(w, " \\\n\t\t%s", shellQuote(spec))
		}
		if choices := c.operandChoices(); choices != nil {
			fmt.Fprintf(w, " '1:operand:(%s)'", strings.Join(choices, " "))
		} else if c.takesFiles() {
			fmt.Fprint(w, " '*:FILE:_files'")
		} else if c.operands != "" {
			fmt.Fprintf(w, " %s", shellQuote("*:"+escape(c.operands)+": "))
		}
		fmt.Fprint(w, " ;;\n")
	}
	fmt.Fprint(w, `	esac
}

# From a file in fpath this is the completion itself. Sourced, it registers one.
if [[ $funcstack[1] == _meshgate ]]; then _meshgate "$@"; else compdef _meshgate meshgate; fi
`)
}

func writeFish(w io.Writer) {
	fmt.Fprintf(w, `# Completion of meshgate for fish.
function __meshgate_runs
	set -l words (commandline -opc)
	string match -qr -- '^[^-]' "$words[2]"; or set words[2] %s
	test "$words[2]" = $argv[1]
end
complete -c meshgate -f -l help -d 'Describe this command'
complete -c meshgate -f
`, defaultCommand)
	const wantsCommand = `'test (count (commandline -opc)) = 1; or __meshgate_runs help'`
	fmt.Fprintf(w, "complete -c meshgate -n %s -a help -d 'Describe a command'\n", wantsCommand)
	for _, name := range commandNames() {
		c, prefix := commands[name], "complete -c meshgate -n '__meshgate_runs "+name+"'"
		fmt.Fprintf(w, "complete -c meshgate -n %s -a %s -d %s\n", wantsCommand, name, shellQuote(c.summary))
		if choices := c.operandChoices(); choices != nil {
			fmt.Fprintf(w, "%s -a '%s'\n", prefix, strings.Join(choices, " "))
		} else if c.takesFiles() {
			fmt.Fprintf(w, "%s -F\n", prefix)
		}
		for _, o := range c.options() {
			value := ""
			switch {
			case o.takesFile():
				value = " -rF"
			case o.takesFolder():
				value = " -xa '(__fish_complete_directories)'"
			case o.value != "":
				value = " -xa '" + strings.Join(o.choices, " ") + "'"
			}
			fmt.Fprintf(w, "%s -l %s%s -d %s\n", prefix, o.name, value, shellQuote(o.usage))
		}
	}
}
