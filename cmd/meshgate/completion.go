package main

import (
	"context"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func completionCommand(root *cobra.Command) *cobra.Command {
	return define(&cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a shell's completion script",
		Long: `Print a script that completes commands, flags and their values. The packages install all three.
The one for bash needs the bash-completion package.`,
		Example: `
source <(meshgate completion bash)
meshgate completion zsh > "${fpath[1]}/_meshgate"
meshgate completion fish > ~/.config/fish/completions/meshgate.fish`,
		ValidArgs: []string{"bash", "zsh", "fish"},
	}, func(_ context.Context, operands []string) error {
		switch strings.Join(operands, " ") {
		case "bash":
			return root.GenBashCompletionV2(os.Stdout, true)
		case "zsh":
			return root.GenZshCompletion(os.Stdout)
		case "fish":
			return root.GenFishCompletion(os.Stdout, true)
		default:
			return usagef("completion takes one shell: bash, zsh or fish")
		}
	})
}

// completeFlagValues has the shell offer what each flag's usage names: files, folders or keywords.
func completeFlagValues(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			switch value, usage := pflag.UnquoteUsage(flag); value {
			case "FILE", "PATH":
				return nil, cobra.ShellCompDirectiveDefault
			case "DIR", "FOLDER":
				return nil, cobra.ShellCompDirectiveFilterDirs
			default:
				return keywordsIn(usage), cobra.ShellCompDirectiveNoFileComp
			}
		}) // It fails only for a flag that is absent, or registered already.
	})
}

// keywordsIn finds the keywords that a usage lists after a colon, as in "FORMAT: text or json".
func keywordsIn(usage string) (keywords []string) {
	withoutAsides := regexp.MustCompile(` \([^)]*\)`).ReplaceAllString(usage, "")
	_, list, _ := strings.Cut(withoutAsides, ": ")
	if !strings.Contains(list, " or ") {
		return nil
	}
	for _, item := range regexp.MustCompile(`,? or |, `).Split(list, -1) {
		word, _, _ := strings.Cut(item, " ")
		if word == "an" || word != strings.ToLower(word) { // The list describes values, as in "an IP or a range".
			return nil
		}
		keywords = append(keywords, word)
	}
	return keywords
}
