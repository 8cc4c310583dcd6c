package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/resource"
)

const (
	waitPoll = 250 * time.Millisecond
	// restartTime is how long a gateway may be gone while systemd keeps its links, uploads included.
	restartTime = 10 * time.Second
	// mostNamed bounds the links that a timeout lists.
	mostNamed = 50
)

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until no link is transferring",
		Long: `Wait until no link is transferring, which is when a cut would fail no job.
At the timeout it names the links that still are, and the exit code is 1.
It does not keep a new job from starting afterwards.`,
		Example: `
meshgate wait --timeout 10m && reboot
meshgate wait --timeout 0   # look once`,
	}
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "give up after `DURATION`; 0 looks once")
	client := bindControlClient(cmd)
	return define(cmd, func(ctx context.Context, _ []string) error {
		if *timeout < 0 {
			return usagef("--timeout cannot be negative")
		}
		deadline := time.Now().Add(*timeout)
		var answeredAt time.Time
		for {
			busy, err := client.Status(ctx, admin.Filter{Activity: activity.Transfer, Limit: mostNamed})
			if err == nil {
				answeredAt = time.Now()
			}
			stopped := errors.Is(err, admin.ErrNoGateway) && (time.Since(answeredAt) > restartTime || time.Now().After(deadline))
			switch {
			case answeredAt.IsZero():
				return err
			case stopped, err == nil && len(busy.Connections) == 0 && !busy.OldProcessDraining:
				_, err := fmt.Println("no link is transferring")
				return err
			case time.Now().Before(deadline): // An upgrade can cut one request short.
			case err != nil:
				return err
			default:
				return stillTransferring(busy, *timeout)
			}
			if !resource.Sleep(ctx, min(waitPoll, time.Until(deadline))) {
				return errors.New("interrupted while a link was transferring")
			}
		}
	})
}

func stillTransferring(busy *admin.Status, waited time.Duration) error {
	lines := []string{fmt.Sprintf("still transferring after %s:", waited)}
	for _, conn := range busy.Connections {
		who := conn.Peer.String()
		if name := cmp.Or(conn.Node, conn.Site); name != "" {
			who = logging.Printable(name) + " at " + who
		}
		lines = append(lines, fmt.Sprintf("  connection %d, %s, route %s: %s to the peer, %s to the hop",
			conn.ID, who, logging.Printable(conn.Route), admin.Rate(conn.RateToPeer), admin.Rate(conn.RateToBackend)))
	}
	if busy.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more; see 'meshgate status --activity transfer'", busy.Omitted))
	}
	if busy.OldProcessDraining {
		lines = append(lines, "  the process that the last upgrade replaced still has links, which may be transferring")
	}
	return errors.New(strings.Join(lines, "\n"))
}
