package main

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/nodes"
)

// maxMergeBytes leaves room for a hundred replicas of 10,000 nodes.
const maxMergeBytes = 1 << 30

func nodesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "nodes [FILE...]",
		Short:             "Show each node that is expected or has been seen, trouble first",
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		Long: `Show each node that is expected or has been seen, trouble first: its state and since
when, and why it was last lost. Passthrough cannot see a node's ID, so it goes by the
source address, or by the name that "nodes" in the config file gives to that address.
With --merge, read what 'meshgate nodes --json' printed on several gateways, from the
files or from standard input, and show them as one.`,
		Example: `
meshgate nodes --trouble
meshgate nodes --node 'exec-*' --state absent
for host in gw1 gw2; do ssh $host sudo meshgate nodes --json; done | meshgate nodes --merge`,
	}
	flags := cmd.Flags()
	var filter admin.Filter
	flags.StringVar(&filter.Node, "node", "", "only this name, or a `PATTERN` such as 'exec-*'")
	flags.StringVar(&filter.Peer, "peer", "", "only nodes at this `ADDR`: an IP or a CIDR range")
	flags.StringVar(&filter.Route, "route", "", "only nodes of the route with this `HOST`")
	flags.StringVar(&filter.State, "state", "", "only this `STATE`: connected, absent, failing, unknown or flapping")
	flags.StringVar(&filter.Activity, "activity", "", "only this `ACTIVITY`: idle, job or transfer")
	flags.StringVar(&filter.Search, "search", "", "only those with this `TEXT` in a name, an address, a cause, a note or AWX's state")
	flags.IntVar(&filter.Limit, "limit", 0, "list at most `N` nodes (default all)")
	trouble := flags.Bool("trouble", false, "only nodes that need attention")
	merge := flags.Bool("merge", false, "show several gateways' JSON as one view")
	asJSON := flags.Bool("json", false, "print JSON")
	client := bindControlClient(cmd)

	return define(cmd, func(ctx context.Context, files []string) error {
		if err := checkFilter(&filter); err != nil {
			return err
		}
		if len(files) > 0 && !*merge {
			return usagef("nodes reads files only with --merge; to find %.100q, use --node or --search", files[0])
		}
		var list nodes.List
		var err error
		if *merge {
			list, err = mergeLists(files)
		} else {
			list, err = client.Nodes(ctx)
		}
		if err != nil {
			return err
		}
		if *trouble {
			list = list.Narrow(func(node *nodes.Node) bool { return node.Trouble }, 0)
		}
		if list, err = filter.Nodes(list); err != nil {
			return err
		}
		if *asJSON {
			return admin.WriteJSON(os.Stdout, &list)
		}
		return admin.WriteNodes(os.Stdout, &list)
	})
}

func mergeLists(files []string) (nodes.List, error) {
	if len(files) == 0 {
		files = []string{"-"}
	}
	var lists []nodes.List
	for _, name := range files {
		file := os.Stdin
		if name != "-" {
			var err error
			if file, err = os.Open(name); err != nil {
				return nodes.List{}, usagef("--merge: %w", err)
			}
			defer file.Close()
		}
		// PowerShell saves a command's output as UTF-16.
		read, err := nodes.ReadLists(transform.NewReader(io.LimitReader(file, maxMergeBytes), unicode.BOMOverride(transform.Nop)))
		if err != nil {
			return nodes.List{}, usagef("--merge: %s: %w", file.Name(), err)
		}
		lists = append(lists, read...)
	}
	return nodes.Merge(lists), nil
}
