package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// A release sets these with -ldflags "-X main.version=... -X main.commit=...".
var version, commit string

func versionCommand() *cobra.Command {
	return define(&cobra.Command{
		Use:     "version",
		Short:   "Print the version, the commit and the Go version",
		Example: "meshgate version",
	}, func(context.Context, []string) error {
		_, err := fmt.Println(describeBuild())
		return err
	})
}

func describeBuild() string {
	return fmt.Sprintf("meshgate %s (commit %s, %s, %s/%s)", buildVersion(), buildCommit(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(version, "devel")
}

func buildCommit() string {
	if info, ok := debug.ReadBuildInfo(); ok && commit == "" {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return setting.Value
			}
		}
	}
	return cmp.Or(commit, "unknown")
}
